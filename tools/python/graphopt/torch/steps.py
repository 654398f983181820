"""Totals for a step that runs several graphs, since `max_saved` applies to each by itself.

Calls are counted as they run: blocks that are compiled one by one share one graph, and a recompile
replaces a graph rather than adding one. Counting stops at the first backward after a compile.
"""

import functools
import hashlib
import json
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch.fx import GraphModule

from graphopt import files
from graphopt.torch.limit.words import size
from graphopt.torch.session import Session, warn


def _figures(report: dict[str, Any]) -> dict[str, int]:
    return {key: report["partition"][key] for key in ("saved_bytes", "peak_bytes")}


class _Call:
    """A forward whose backward has not run. It lives as long as its autograd node does."""

    def __init__(self, figures: dict[str, int], on_backward: Callable[[], None]) -> None:
        self.figures, self._on_backward = figures, on_backward

    def __call__(self, _gradients: object) -> None:
        self._on_backward()


class StepCounter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._calls: list[weakref.ref[_Call]] = []
        self._counting = False

    def compile(self, compiler: Any, module: GraphModule, inputs: Any, **kwargs: Any) -> Any:
        """Compiles a graph, and counts its calls if there is a limit or a report to write."""
        session = self._session
        if not (session.has_limit or session.report_dir):
            return compiler(module, inputs, **kwargs)
        note = self._note_path(module, inputs)
        earlier = session.last
        compiled = compiler(module, inputs, **kwargs)
        if session.last and session.last is not earlier:
            figures = _figures(session.last)
            files.write_whole(note, json.dumps(figures))
        elif note.exists():
            figures = json.loads(note.read_text())
        else:
            return compiled
        self._counting = True

        @functools.wraps(compiled)
        def counted(*args: Any) -> Any:
            outputs = compiled(*args)
            if self._counting:
                self._count(outputs, figures)
            return outputs

        return counted

    def _note_path(self, module: Any, inputs: Any) -> Path:
        """Where a graph's figures wait for a process that finds it in PyTorch's cache."""
        types = [(x.shape, x.dtype, x.requires_grad) for x in inputs if isinstance(x, torch.Tensor)]
        code = getattr(module, "gm", module).code
        key = (self._session.uuid(), code, types, torch.is_grad_enabled())
        return Path(
            cache_dir(), "graphopt", f"{hashlib.sha256(repr(key).encode()).hexdigest()}.json"
        )

    def _count(self, outputs: Any, figures: dict[str, int]) -> None:
        nodes = [node for out in outputs if (node := getattr(out, "grad_fn", None))]
        call = _Call(figures, self._finish)
        for node in nodes:
            node.register_prehook(call)
        self._calls = [*(earlier for earlier in self._calls if earlier()), weakref.ref(call)]

    def _finish(self) -> None:
        calls = [call.figures for reference in self._calls if (call := reference())]
        self._calls, self._counting = [], False
        if not calls:
            return
        saved = peak = 0
        for figures in calls:
            peak = max(peak, saved + figures["peak_bytes"])
            saved += figures["saved_bytes"]
        session = self._session
        session.note_step({"saved_bytes": saved, "peak_bytes": peak, "graphs": calls})
        if session.has_limit and len(calls) > 1:
            warn(
                f"this limit applies to one graph, and this step runs {len(calls)}. Together they "
                f"save {size(saved)} and peak at {size(peak)} or more [several-graphs]"
            )
