"""From a fault that the script has shown to its stage, a small case, and the pass at fault."""

import contextlib
import dataclasses
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import graphopt.torch
from graphopt.triage import journal, ladder, say
from graphopt.triage.compare import Fault
from graphopt.triage.confine import confine
from graphopt.triage.ladder import RUNGS, Rung
from graphopt.triage.program import Program, op_name
from graphopt.triage.report import Report
from graphopt.triage.reproducer import write_program
from graphopt.triage.script import Script, shrink_script
from graphopt.triage.shrink import shrink_program
from graphopt.triage.watch import Found


class _OutOfTime(Exception):
    pass


def _source_lines(program: Program) -> list[str]:
    """For each node, the innermost line outside PyTorch."""
    lines = []
    for node in program.steps():
        frames = re.findall(
            r'File "(.*)", line (\d+), in .*\n\s*(.*)', node.meta.get("stack_trace") or ""
        )
        for file, number, code in [f for f in frames if f"{os.sep}torch{os.sep}" not in f[0]][-1:]:
            lines.append(f"{os.path.basename(file)}:{number}: {code}")
    return list(dict.fromkeys(lines))


@dataclasses.dataclass
class Diagnosis:
    report: Report
    text: str  # of the script
    argv: list[str]
    seconds: float
    scratch: Path  # where edited copies of it may write
    case: Any = None  # a Program or a Script
    rung: Rung = RUNGS[0]
    fault: Fault = dataclasses.field(init=False)

    def _replays(self, program: Program) -> Iterator[Program]:
        """With fixed sizes first, which is plainer."""
        with contextlib.suppress(Exception):
            yield program.specialized()
        if any(isinstance(item, int) for item in program.inputs):
            settings = dataclasses.replace(program.settings, dynamic=True)
            yield dataclasses.replace(program, settings=settings).with_sizes_of_tensors()

    def _locate(self, cases: Iterator[Any], like: Fault, rungs: list[Rung]) -> bool:
        for case in cases:
            if case.is_runnable() and (found := ladder.find_rung(case, like, rungs)):
                self.case, (self.rung, self.fault) = case, found
                say(f"the stage is {self.rung.stage}")
                self._record()
                return True
        return False

    def _clock(self) -> Callable[[], None]:
        """A function that raises _OutOfTime once a step has had its time."""
        deadline = journal.remembered(time.time() + self.seconds)

        def look() -> None:
            if journal.remembered(time.time()) > deadline:
                raise _OutOfTime

        return look

    def _locate_in_script(self, like: Fault, rungs: list[Rung]) -> bool:
        def shows(script: Script) -> bool:
            look_at_clock()
            return script.is_runnable() and ladder.check(script, rungs[-1], like) is not None

        self.scratch.mkdir(exist_ok=True)
        script, look_at_clock = Script.read(self.text, self.argv, self.scratch), self._clock()
        if not confine(self.scratch) and not script.is_self_contained():
            self.report.unchecked.append(
                "the script was not reduced: edited copies could change files, and this system "
                "has no Landlock (Linux 6.2) to stop them"
            )
            return False
        like = like if like.kind == "raises" else Fault("values", "")
        with contextlib.suppress(Exception):
            script = script.without_failures()
            scripts = [script] if like.kind == "raises" else script.noting_one_value()
            return self._locate(filter(shows, scripts), like, rungs)
        return False

    def _record(self) -> None:
        report, backend = self.report, self.rung.backend
        report.stage, report.fault = self.rung.stage, self.fault
        if isinstance(self.case, Script):
            report.reproducer, report.data = self.case.write(self.fault, backend), {}
        else:
            written = write_program(self.case, self.fault, backend, self.text)
            report.reproducer, report.data = written or (None, {})
            report.ops, report.lines = (
                [op_name(n) for n in self.case.steps()],
                _source_lines(self.case),
            )
        report.save()

    def _size(self) -> str:
        if isinstance(self.case, Script):
            return f"{len(self.case.statements())} statements"
        return f"{len(self.case.all_steps())} ops"

    def _shrink(self) -> None:
        look_at_clock, trials = self._clock(), 0
        earlier = [r for r in RUNGS[: RUNGS.index(self.rung)] if r.stage != self.rung.stage][-1:]

        def attempt(make: Callable[[], Any]) -> bool:
            nonlocal trials
            look_at_clock()
            try:
                case = make()
                if not case.is_runnable() or (
                    isinstance(case, Program) and case.oracle.want.switched > switched
                ):
                    return False
                trials += 1
                fault = ladder.check(case, self.rung, self.fault)
                # Were it wrong a stage earlier too, it would be another bug.
                if not fault or (earlier and ladder.check(case, earlier[0], self.fault)):
                    return False
                # A reproducer cannot run Inductor's graph op by op.
                if self.rung.op_by_op and not ladder.check(case, RUNGS[-1], self.fault):
                    return False
            except Exception:
                return False
            before, self.case, self.fault = self._size(), case, fault
            self._record()
            if self._size() != before:
                say(f"{self._size()} after {trials} trials")
            return True

        switched = isinstance(self.case, Program) and self.case.oracle.want.switched
        say(f"shrinking {self._size()}")
        try:
            if isinstance(self.case, Script):
                shrink_script(lambda: self.case, attempt)
            else:
                shrink_program(lambda: self.case, attempt, lambda: self.fault)
        except _OutOfTime:
            say(f"stopped shrinking after {self.seconds:g} s; --seconds gives it longer")

    def _is_cured(self) -> bool | None:
        try:
            with graphopt.torch.enabled():
                return ladder.check(self.case, RUNGS[-1], None) is None
        except graphopt.Error:  # there is no library
            return None

    def _reproduces(self) -> bool:
        """Whether repro.py fails by itself, and with the error that it should."""
        env = {
            **os.environ,
            "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
            "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
        }
        command, folder = [sys.executable, "repro.py"], self.report.directory
        done = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, check=False
        )
        error = (
            self.fault.words.partition(":")[0] if self.fault.kind == "raises" else "AssertionError"
        )
        return done.returncode < 0 or (done.returncode == 1 and error in done.stderr)

    def run(self, found: Found) -> None:
        report, like = self.report, found.fault
        say("looking for the stage")
        rungs = RUNGS[:1] if found.graphs_are_eager else RUNGS
        in_graph = found.program and self._locate(self._replays(found.program), like, rungs)
        if not in_graph and not self._locate_in_script(like, rungs):
            report.stage = rungs[0].stage if len(rungs) == 1 else None
            say("the fault does not show again outside the script's own run")
            return
        self._shrink()
        if isinstance(self.case, Script):
            report.ops = self.case.ops()
        say("looking for the pass")
        report.step = ladder.find_step(self.case, self.rung, self.fault)
        report.save()
        say("trying graphopt's passes")
        report.cured = self._is_cured()
        if not report.reproducer and self._locate_in_script(like, [self.rung]):
            self._shrink()  # the graph holds something that only the script can spell
        if report.reproducer:
            say("running repro.py")
            report.reproduces = self._reproduces()
