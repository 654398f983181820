"""One set of options: runs passes under them, and says what happened."""

import contextlib
import functools
import gc
import hashlib
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.fx import GraphModule

from graphopt import files, pinned
from graphopt.fx import Encoded, encode
from graphopt.fx.answer import Answer
from graphopt.library import Error, Module, OptionValue, Status, library_path
from graphopt.torch.limit.control import Limit
from graphopt.torch.limit.plans import Job, parse_size

TESTED = ("2.11", "2.16")
LIMITS = ("max-saved", "memory-budget")
_REMARKS = ',\n  "remarks":'  # a report's last member, and nearly all its text

T = TypeVar("T")


class GraphoptWarning(UserWarning):
    """Anything that graphopt has to say during a compile."""


class FallbackWarning(GraphoptWarning):
    """PyTorch's own pass took over a graph."""


def warn(message: str, category: type[Warning] = GraphoptWarning) -> None:
    warnings.warn(f"graphopt: {message}", category, stacklevel=2)


@functools.cache
def _code_digest() -> bytes:
    digest = hashlib.sha256()
    for path in (library_path(), *sorted(Path(files.__file__).parent.rglob("*.py"))):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.digest()


def _check_version() -> None:
    if ".".join(torch.__version__.split(".")[:2]) not in TESTED:
        warn(
            f"PyTorch {torch.__version__} is untested (tested: {' and '.join(TESTED)}). The bridge "
            "uses private parts of PyTorch: compare a training step with eager before relying on it"
        )


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Translating makes many objects and no garbage, so the collector would only walk the heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Session:
    """What `enable` returns.

    reports: the report of each graph partitioned in this process, as --report writes it.
    step: the totals of the last step that was counted or measured.
    """

    def __init__(
        self,
        options: Mapping[str, OptionValue],
        strict: bool = False,
        report_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        _check_version()
        self.options = {
            name.replace("_", "-"): value for name, value in options.items() if value is not None
        }
        self._settings = repr((self.options, strict))  # in order: of two that clash, the last wins
        self.limit: Limit | None = None
        self.job: Job | None = None  # the compile that is running, under `max_peak`
        if "max-peak" in self.options:
            self.limit = Limit(self, self.options.pop("max-peak"), self.options.pop("reserved", 0))
        Module(self.options).close()  # a bad option fails here, not in the middle of a compile
        size = self.options.get("max-offload")
        pinned.pool.max_offload = self.max_offload = None if size is None else parse_size(size)
        if self.limit and self.max_offload:  # the limit shares it among the graphs
            del self.options["max-offload"]
        self.strict = strict
        self.report_dir = None if report_dir is None else Path(report_dir).absolute()
        self._reports: list[dict[str, Any]] = []
        self._unread: list[str] = []
        self.last: dict[str, Any] | None = None  # the latest of `reports`, without its remarks
        self.step: dict[str, Any] | None = None
        self._runs = 0
        self._fallen_back: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """PyTorch pickles its settings into the keys of its caches, which must not hold history."""
        history: dict[str, Any] = {
            "limit": None,
            "job": None,
            "_reports": [],
            "_unread": [],
            "last": None,
            "step": None,
            "_runs": 0,
        }
        return self.__dict__ | history | {"_settings": self.uuid()}

    @property
    def reports(self) -> list[dict[str, Any]]:
        self._reports += map(json.loads, self._unread)
        self._unread.clear()
        return self._reports

    @property
    def has_limit(self) -> bool:
        return bool(self.limit) or any(name in self.options for name in LIMITS)

    def uuid(self) -> str:
        """Changes with the library, the bridge, the options and the plan that is asked for."""
        settings = self._settings + repr(self.job and self.job.request)
        return hashlib.sha256(_code_digest() + settings.encode()).hexdigest()

    def run(
        self,
        stage: str,
        graph: GraphModule,
        passes: str,
        apply: Callable[[Answer], T],
        fallback: Callable[[], T],
        options: Callable[[Encoded], Mapping[str, OptionValue]],
        **details: Any,
    ) -> T:
        """Gives `apply` the result of the passes; if anything fails, calls `fallback` instead.

        `details` go to `encode`.
        """
        self._runs += 1
        name = files.ranked(f"{self._runs:03}-{stage}")
        try:
            with _without_collections():
                encoded = encode(graph, with_data=self.report_dir is not None, **details)
                asked = encoded.text()
                with Module(options(encoded)) as module:
                    module.read(asked, name)
                    module.run(passes)
                    whole = module.emit("json")["graph.json"] if self.report_dir else ""
                    module.set_option("delta", True)
                    answer = Answer(encoded, module.emit("json")["graph.json"])
                    report, summary = module.report_text(), module.summary()
                    sys.stderr.write(module.log())  # what print_after and its like ask for
                result = apply(answer)
                del encoded, answer  # before the collector could look at them
        except Exception as error:  # any fault of ours leaves PyTorch's pass able to go on
            self._give_up(name, stage, graph, details, error)
            return fallback()
        figures = json.loads(report[: report.index(_REMARKS)] + "}")
        if stage == "partition":
            self._unread.append(report)
            self.last = figures
        if self.report_dir:
            contents = {
                "input.json": asked,
                "graph.json": whole,
                "report.json": report,
                "summary.txt": summary,
            }
            for file, content in contents.items():
                self.write_report(f"{name}/{file}", content)
        for diagnostic in figures["diagnostics"]:
            is_limits = (
                self.job and diagnostic["code"] == "limit-out-of-reach"
            )  # `Limit` tells that
            if diagnostic["severity"] == "warning" and not is_limits:
                warn(f"{diagnostic['message']} [{diagnostic['code']}]")
        return result

    def note_step(self, figures: dict[str, Any]) -> None:
        self.step = figures
        self.write_report(files.ranked("step.json"), json.dumps(figures, indent=1) + "\n")

    def miss(self, message: str) -> None:
        if self.strict:
            raise Error(message, Status.FINDING)
        warn(message)

    def write_report(self, name: str, text: str) -> None:
        """Writes a file into `report_dir`. One that cannot be written ends the reports."""
        try:
            if self.report_dir:
                files.write_whole(self.report_dir / name, text)
        except OSError as error:
            self.report_dir = None
            warn(f"no more reports are written: {error} [report-dir]")

    def _give_up(
        self, name: str, stage: str, graph: GraphModule, details: Any, error: Exception
    ) -> None:
        compile_id = str(torch._guards.CompileContext.current_compile_id() or name)
        if compile_id in self._fallen_back:
            return
        reason = str(error) if isinstance(error, Error) else repr(error)
        message = (
            f"{stage} failed on graph {compile_id}: {reason}\n{self._keep(name, graph, details)}"
        )
        if self.strict:
            raise Error(message, getattr(error, "status", Status.BAD_INPUT)) from error
        self._fallen_back.add(compile_id)
        warn(f"{message} PyTorch's pass takes over.", FallbackWarning)

    def _keep(self, name: str, graph: GraphModule, details: Any) -> str:
        try:
            text = encode(graph, **details).text()
            path = (self.report_dir or Path(tempfile.mkdtemp(prefix="graphopt-"))) / f"{name}.json"
            files.write_whole(path, text)
        except Exception as error:
            return f"Its JSON could not be kept ({error!r})."
        return f"Its JSON is in {path}."
