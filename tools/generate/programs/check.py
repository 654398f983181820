"""Puts one program after another through graphopt, and keeps count."""

import collections
import itertools
import os
import random
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx

import graphopt

from . import ROOT, calls, execute
from .breakage import break_rewrite
from .halves import make_joint, run_halves
from .program import Program, generate
from .trace import trace

PIPELINES = ["remove-clones,reinplace"] * 4 + ["reinplace,remove-clones", "reinplace"]
PIPELINES += ["remove-clones"]
SPLITS = ["remove-clones,reinplace,partition", "partition,remove-clones,reinplace"]
BREAKS_PER_PROGRAM = 2


@dataclass
class Case:
    program: Program
    graph: str  # JSON
    functional: bool
    results: list[Tensor]  # eager's values, with the graph's strides and aliasing
    attempts: int


def make_case(seed: int) -> Case:
    """The seed's first program whose traced graph computes what eager does.

    Functionalization itself gets some programs wrong, mostly those with as_strided or with inputs
    that overlap, and refuses others.
    """
    for attempt in itertools.count():
        program = generate(seed, attempt)
        rng = random.Random(f"trace {seed}")
        functional, v2, keep_dead = rng.random() < 0.8, rng.random() < 0.6, rng.random() < 0.1
        inputs = program.make_inputs()
        eager = program.function()(calls.Eager(), *inputs) + inputs
        try:
            graph, results = trace(program, functional, v2, keep_dead)
        except RuntimeError:
            continue
        if execute.same_values(eager, results):
            return Case(program, graph, functional, results, attempt + 1)
    raise AssertionError("unreachable")


def transform(graph: str, passes: str, **options: bool | str) -> tuple[str, str]:
    """The result as JSON, and lowered as FX text."""
    with graphopt.Module(options) as module:
        module.read(graph, "program.json")
        if passes:
            module.run(passes)
        return module.emit("json")["graph.json"], module.emit("fx")["graph.py"]


def observe(case: Case, text: str) -> str | None:
    """How running the text differs from the program, if it does."""
    try:
        return execute.difference(case.results, execute.run(text, case.program.make_inputs()))
    except (RuntimeError, IndexError) as error:
        return f"raises {str(error).splitlines()[0]}"


def fits_a_dump(case: Case) -> bool:
    """Text holds neither the offsets nor the overlaps of inputs."""
    inputs = case.program.inputs
    return not any(i.offset for i in inputs) and len({i.storage for i in inputs}) == len(inputs)


def copied_bytes(case: Case, text: str) -> int:
    inputs = case.program.make_inputs()
    with execute.CopyMeter() as meter:
        execute.run(text, inputs)
    return meter.bytes


@dataclass
class Checker:
    scratch: Path
    counts: collections.Counter[str] = field(default_factory=collections.Counter)
    failures: list[str] = field(default_factory=list)

    def fail(self, case: Case, kind: str, detail: str, **files: str) -> None:
        self.counts[kind] += 1
        self.failures.append(f"seed {case.program.seed}: {kind}: {detail}")
        files |= {"program.py": case.program.source, "before.json": case.graph}
        for name, text in files.items():
            (self.scratch / f"{case.program.seed}-{name}").write_text(text)

    def equiv(self, before: str, after: str) -> int:
        paths = [self.scratch / "before", self.scratch / "after"]
        for path, text in zip(paths, (before, after), strict=True):
            path.write_text(text)
        command = os.environ.get("GRAPHOPT", str(ROOT / "build" / "graphopt"))
        return subprocess.run([command, "equiv", *paths], capture_output=True).returncode

    def check_rewrite(self, case: Case, rng: random.Random) -> str | None:
        """Returns the rewritten graph."""
        passes, options = rng.choice(PIPELINES), {"for_inductor": rng.random() < 0.15}
        label = passes + (" --for-inductor" if options["for_inductor"] else "")
        verdict = None
        try:
            graph, text = transform(case.graph, passes, **options)
        except graphopt.Error as error:
            verdict = error
            try:
                graph, text = transform(case.graph, passes, **options, check="false")
            except graphopt.Error:
                self.fail(case, "failed", f"{label}: {error}")
                return None
        if difference := observe(case, text):
            caught = "equiv saw it" if verdict else "equiv accepted it"
            self.fail(case, "differs", f"{label}: {difference}; {caught}", **{"after.json": graph})
        elif verdict:
            kind = "undecided" if verdict.status == graphopt.Status.UNDECIDED else "falsely refuted"
            self.fail(case, kind, f"{label}: {verdict}", **{"after.json": graph})
        return graph

    def check_halves(self, case: Case, rng: random.Random) -> None:
        joint = make_joint(case.graph) if case.functional else None
        if not joint:
            return
        self.counts["programs also partitioned"] += 1
        passes = rng.choice(SPLITS)
        options = {
            "overwrite_saved": rng.choice(["program", "always"]),
            "memory_budget": rng.choice(["0", "1"]),
        }
        label, files = f"{passes} {options}", {"joint.json": joint.graph}
        try:
            with graphopt.Module(options) as module:
                module.read(joint.graph, "joint.json")
                module.run(passes)
                texts = module.emit("fx")
            halves = texts["forward.py"], texts["backward.py"]
            got = run_halves(joint, *halves, case.program.make_inputs())
        except (graphopt.Error, RuntimeError) as error:
            self.fail(case, "halves failed", f"{label}: {error}", **files)
            return
        if difference := execute.difference(case.results, got):
            self.fail(case, "halves differ", f"{label}: {difference}", **files)

    def check_broken(self, case: Case, graph: str, rng: random.Random) -> None:
        broken = break_rewrite(graph, rng)
        try:
            difference = broken and observe(case, transform(broken, "")[1])
        except graphopt.Error:
            return  # a mark on an operand that the op does not write
        if not broken or not difference or difference.startswith("raises"):
            return
        self.counts["broken"] += 1
        status = self.equiv(case.graph, broken)
        if status == graphopt.Status.FINDING:
            self.counts["broken and refuted"] += 1
        elif status == graphopt.Status.UNDECIDED:
            self.counts["broken and undecided"] += 1
        else:
            kind = "broken and accepted" if status == graphopt.Status.OK else "failed"
            self.fail(case, kind, f"{difference}; equiv gave {status}", **{"after.json": broken})

    def check(self, seed: int) -> Case:
        case = make_case(seed)
        rng = random.Random(f"check {seed}")
        self.counts["programs"] += 1
        self.counts["programs that tracing got wrong or refused"] += case.attempts - 1
        if graph := self.check_rewrite(case, rng):
            for _ in range(BREAKS_PER_PROGRAM):
                self.check_broken(case, graph, rng)
        self.check_halves(case, rng)
        return case

    def check_symbolic(self, case: Case) -> None:
        """Rewrites PyTorch's dump of the program with dynamic shapes."""
        if not fits_a_dump(case):
            return
        forward = execute.forward_of(transform(case.graph, "")[1], stand_ins=False)
        trace_it = make_fx(lambda *inputs: forward(None, *inputs), tracing_mode="symbolic")
        try:
            with enable_python_dispatcher():
                traced = trace_it(*case.program.make_inputs())
        except Exception:
            return
        dump = traced.print_readable(print_output=False, include_stride=True, include_device=True)
        self.counts["programs also with dynamic shapes"] += 1
        try:
            with graphopt.Module() as module:
                for schema in calls.SCHEMAS:
                    module.set_option("schema", schema)
                module.read(dump, "dump.py")
                module.run("remove-clones,reinplace")
                difference = observe(case, module.emit("fx")["graph.py"])
        except graphopt.Error as error:
            self.fail(case, "dynamic: unproved", str(error), **{"dump.py": dump})
            return
        if difference and not observe(case, dump):
            self.fail(case, "dynamic: differs", difference, **{"dump.py": dump})
