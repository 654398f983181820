"""The files of a triage. Each step writes them again, so a stopped run leaves its best."""

import io
import itertools
import json
import os
import platform
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from graphopt import files
from graphopt.triage import journal, say
from graphopt.triage.compare import Fault
from graphopt.triage.confine import unconfined
from graphopt.triage.reproducer import DATA_FILE

_STAGES = {
    "dynamo": 'Dynamo: it goes wrong with `backend="eager"`',
    "aot": 'AOTAutograd: `backend="eager"` is right, and `"aot_eager_default_partitioner"` is not',
    "partition": "The decompositions or the min-cut partitioner: it is right with "
    '`backend="aot_eager_default_partitioner"`',
    "post-grad": "Inductor's graph passes: the graph is right before them, and wrong after them "
    "when run op by op",
    "codegen": "Inductor's lowering or code generation: the post-grad graph is right when run "
    "op by op",
}


def _code(text: str) -> str:
    """Markdown that shows the text as it is."""
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


@dataclass
class Report:
    directory: Path
    graphs: int = 0
    calls: int = 0
    unchecked: list[str] = field(default_factory=list)
    first: Fault | None = None  # as the script showed it
    where: str | None = None
    fault: Fault | None = None  # as the reproducer shows it
    stage: str | None = None
    step: str | None = None
    ops: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    reproducer: str | None = None
    data: dict[str, Tensor] = field(default_factory=dict)
    reproduces: bool | None = None
    cured: bool | None = None
    finished: bool = False
    _written: set[str] = field(default_factory=set)

    def _json(self) -> dict[str, Any]:
        return {
            "stage": self.stage,
            "ops": self.ops,
            "kind": self.first and self.first.kind,
            "symptom": self.first and self.first.words,
            "where": self.where,
            "pass": self.step,
            "source": self.lines,
            "reproduces": self.reproduces,
            "cured_by_graphopt": self.cured,
            "graphs": self.graphs,
            "calls": self.calls,
            "unchecked": self.unchecked,
            "finished": self.finished,
            "torch": str(torch.__version__),
        }

    def _markdown(self, fault: Fault) -> str:
        problem = {"raises": "raises", "aliasing": "changes aliasing"}.get(fault.kind)
        ops = ", ".join(map(_code, dict.fromkeys(self.ops[:10])))
        facts = {
            "Symptom": _code(fault.words),
            "Stage": _STAGES.get(self.stage or ""),
            "Appears with": self.step and _code(self.step),
            "From": ", ".join(map(_code, self.lines[:5])),
            "With graphopt's passes": {True: "right", False: "wrong too", None: None}[self.cured],
        }
        device = torch.cuda.get_device_name() if torch.cuda.is_initialized() else platform.machine()
        text = [
            f"# torch.compile {problem or f'gives wrong {fault.kind}'}{ops and f': {ops}'}",
            "\n".join(f"- **{name}:** {fact}" for name, fact in facts.items() if fact),
        ]
        if self.reproducer:
            fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", self.reproducer)))
            text.append(f"{fence}python\n{self.reproducer}{fence}")
        if self.data:
            text.append(f"It loads its inputs from `{DATA_FILE}`.")
        if self.reproduces is False:
            text.append(
                "Run by itself, this does not show the fault, which needs more of the script."
            )
        text.append(f"PyTorch {torch.__version__}, Python {platform.python_version()}, {device}.")
        return "\n\n".join(text) + "\n"

    def _write(self, name: str, content: str | bytes) -> None:
        path = self.directory / name
        if os.path.lexists(path) and name not in self._written and not files.is_ours(path):
            backups = (path.with_name(f"{name}.~{n}~") for n in itertools.count(1))
            backup = next(backup for backup in backups if not os.path.lexists(backup))
            say(f"warning: {path} is not as triage wrote it, and is kept as {backup.name}")
            path.rename(backup)
        self._written.add(name)
        files.write_whole(path, content)

    def _save(self) -> None:
        if self.data:
            buffer = io.BytesIO()
            torch.save(self.data, buffer)
            self._write(DATA_FILE, buffer.getvalue())
        if self.reproducer:
            self._write("repro.py", self.reproducer)
        for name, needed in (DATA_FILE, self.data), ("repro.py", self.reproducer):
            if not needed and files.is_ours(self.directory / name):
                (self.directory / name).unlink()
        if fault := self.fault or self.first:
            self._write("report.md", self._markdown(fault))
        files.write_whole(self.directory / "triage.json", json.dumps(self._json(), indent=2) + "\n")

    def save(self) -> None:
        if not journal.is_replaying():
            unconfined(self._save)
