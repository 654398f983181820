"""From a script that torch.compile gets wrong to the stage, the cause and a reproducer.

`worker` runs the script. `calls` compares an eager run with a traced one, which shows Dynamo's
faults, and `watch` checks each graph that Dynamo hands on. A fault becomes a `program`, which is a
graph with its inputs, or else a `script`. `ladder` finds its stage and pass, `shrink` reduces it,
and `report` writes it. `journal` carries the work past a crash.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

from graphopt.triage import journal


@dataclass(frozen=True)
class Job:
    argv: list[str]
    directory: Path
    seconds: float
    scratch: Path

    @property
    def notes(self) -> Path:
        return self.scratch / "notes"

    @property
    def journal(self) -> Path:
        return self.scratch / "journal"


def say(message: str) -> None:
    if not journal.is_replaying():
        print(f"graphopt.triage: {message}", file=sys.__stderr__, flush=True)
