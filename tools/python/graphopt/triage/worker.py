"""The runs of the script, each in a process of its own: in eager, under watch, and as it is.

python -m graphopt.triage.worker NOTES SCRIPT [ARGS] repeats the eager one.
"""

import contextlib
import json
import logging
import os
import pickle
import runpy
import subprocess
import sys
import tokenize
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from graphopt.triage import Job, calls, journal, say
from graphopt.triage.compare import Fault, raised
from graphopt.triage.diagnose import Diagnosis
from graphopt.triage.report import Report
from graphopt.triage.script import seed_everything
from graphopt.triage.watch import Found, Watcher, plain_checkpoints


class _Exit(Exception):
    pass


def _run_script(argv: list[str], report: Callable[[calls.Entry], None], eager: bool) -> None:
    sys.argv = list(argv)
    sys.path[0] = os.path.dirname(os.path.realpath(argv[0]))
    seed_everything()
    with calls.noting(report, eager):
        try:
            scope = runpy.run_path(argv[0], run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise _Exit(f"the script exits with {stop.code!r}") from None
            return
    variables = {name: value for name, value in scope.items() if isinstance(value, torch.nn.Module)}
    variables |= {n: v for n, v in scope.items() if isinstance(v, torch.Tensor) and v.requires_grad}
    report(("the script's end", calls.take_notes(variables, numbers=False)))


def run_eager(argv: list[str], notes: Path) -> int:
    entries: list[calls.Entry] = []
    try:
        _run_script(argv, entries.append, eager=True)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != argv[0]:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 2
    notes.write_bytes(pickle.dumps(entries))
    return 0


class _Comparison:
    """Holds each call of the watched run against the eager run's."""

    def __init__(self, notes: Path, command: list[str], unchecked: set[str]) -> None:
        self._entries: list[calls.Entry] = pickle.loads(notes.read_bytes())
        self._notes, self._command, self._unchecked = notes, command, unchecked
        self._second: list[calls.Entry] | None = None
        self._count, self._active = 0, True

    def _unsteady(self, want: calls.Entry) -> set[str]:
        """What differs between two eager runs, as a time or an address does."""
        if self._second is None:
            say("running the script in eager again, to see whether it repeats itself")
            subprocess.run(self._command, capture_output=True, check=False)
            self._second = pickle.loads(self._notes.read_bytes())
        if len(self._second) < self._count:
            return set(want[1])
        return set(calls.distances(want, self._second[self._count - 1]))

    def __call__(self, got: calls.Entry) -> None:
        self._count += 1
        if not self._active or self._count > len(self._entries):
            return
        want = self._entries[self._count - 1]
        distances = calls.distances(want, got) if want[0] == got[0] else None
        if distances == {}:
            return
        unsteady = self._unsteady(want) if distances and max(distances.values()) > 1 else set()
        steady = {path: d for path, d in (distances or {}).items() if path not in unsteady}
        tensors_vary = any(isinstance(want[1].get(path), tuple) for path in unsteady)
        if wrong := [
            path for path, distance in steady.items() if distance > 1 and not tensors_vary
        ]:
            kind = "aliasing" if "share memory" in wrong[0] else "values"
            fault = Fault(kind, calls.describe(want, got, wrong[0]))
            raise Found(fault, None, got[0], graphs_are_eager=True)
        rounded = any(isinstance(want[1].get(path), tuple) for path in steady)
        if rounded or tensors_vary or distances is None:  # from here on, the runs drift apart
            self._active = False
            self._unchecked.add(
                f"Dynamo was not checked after {got[0]}, where the runs part by rounding or chance"
            )


def _hush() -> None:
    torch.set_grad_enabled(True)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)


def _watch(job: Job, report: Report) -> Found | None:
    """Checks each graph, and Dynamo."""
    watcher = Watcher(say)
    again = [sys.executable, "-m", __spec__.name, str(job.notes), *job.argv]
    comparison = _Comparison(job.notes, again, watcher.unchecked)
    with contextlib.suppress(Found):
        try:
            with watcher.watching():
                _run_script(job.argv, comparison, eager=False)
        except Exception as error:  # which eager did not raise
            raise Found(raised(error), None, "the script's run", graphs_are_eager=True) from None
        finally:
            _hush()
        if not Found.first:
            watcher.check_again()
    report.graphs, report.calls = watcher.graphs, watcher.calls
    report.unchecked = sorted(watcher.unchecked)
    return Found.first


def _run_unwatched(job: Job, report: Report) -> Found | None:
    """Under watch the script got eager's results. What it does with compiled ones may still raise,
    as a second backward does, or a view that needs eager's strides."""
    so_far = json.loads((job.directory / "triage.json").read_text())
    report.graphs, report.calls = so_far["graphs"], so_far["calls"]
    report.unchecked = so_far["unchecked"]
    try:
        journal.check(lambda: _run_script(job.argv, lambda _entry: None, eager=False), again=True)
    except (AssertionError, _Exit) as error:
        report.unchecked.append(
            "a check of the script's own fails, though each call is right up to rounding and "
            f"random draws: {raised(error).words}"
        )
    except Exception as error:
        return Found(raised(error), None, "the script's run")
    finally:
        _hush()
    return None


def run_compiled(job: Job, watched: bool) -> int:
    journal.resume(job.journal)
    with tokenize.open(job.argv[0]) as file:
        text = file.read()
    report, start = Report(job.directory), os.getcwd()
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere), plain_checkpoints():
        if found := (_watch if watched else _run_unwatched)(job, report):
            os.chdir(start)
            report.first, report.where = found.fault, found.where
            report.save()
            say(f"{found.where}: {found.fault.words}" if found.program else found.fault.words)
            Diagnosis(report, text, job.argv, job.seconds, job.scratch / "files").run(found)
    report.finished = True
    report.save()
    return 0


if __name__ == "__main__":
    sys.exit(run_eager(sys.argv[2:], Path(sys.argv[1])))
