"""Puts graphopt's passes into torch.compile.

    import graphopt.torch
    graphopt.torch.enable(max_peak="20GiB")
    model = torch.compile(model)

docs/pytorch.md has the options, and what stands in for what.
"""

import contextlib
import os
from collections.abc import Iterator

from graphopt.library import OptionValue
from graphopt.torch.hooks import installed
from graphopt.torch.huggingface import drop_logits
from graphopt.torch.session import FallbackWarning, GraphoptWarning, Session

__all__ = [
    "FallbackWarning",
    "GraphoptWarning",
    "Session",
    "disable",
    "drop_logits",
    "enable",
    "enabled",
]

_lasting = contextlib.ExitStack()


@contextlib.contextmanager
def enabled(
    *,
    strict: bool = False,
    report_dir: str | os.PathLike[str] | None = None,
    **options: OptionValue,
) -> Iterator[Session]:
    """Uses graphopt for what Inductor compiles meanwhile, and then restores every setting.

    strict: raise graphopt.Error where PyTorch's pass would take over, with a warning.
    report_dir: where to write each graph, its report and its summary.
    options: the command's, with _ for -, such as max_peak="20GiB".
    """
    session = Session(options, strict, report_dir)
    with installed(session):
        yield session


def enable(
    *,
    strict: bool = False,
    report_dir: str | os.PathLike[str] | None = None,
    **options: OptionValue,
) -> Session:
    """As `enabled`, until `disable` or the next `enable`."""
    session = Session(options, strict, report_dir)
    disable()
    _lasting.enter_context(installed(session))
    return session


def disable() -> None:
    """Undoes `enable`. What is already compiled stays so."""
    _lasting.close()
