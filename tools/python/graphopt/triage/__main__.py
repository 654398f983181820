"""Finds where torch.compile goes wrong on an unmodified script, and writes a small reproducer.

The script runs a few times. The status is 1 if its compiled form differs from eager or fails to
compile, 0 if not, and 2 if it cannot run. DIR gets triage.json, repro.py and report.md.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from graphopt import files
from graphopt.triage import Job, journal, say

OUTPUTS = "triage.json", "repro.py", "report.md", "inputs.pt"


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m graphopt.triage",
        usage="%(prog)s -o DIR [--seconds N] SCRIPT [ARGS ...]",
        description=__doc__,
    )
    parser.add_argument("-o", dest="directory", metavar="DIR", required=True, type=Path)
    parser.add_argument(
        "--seconds", type=float, default=600, metavar="N", help="how long to shrink (default: 600)"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the script and its arguments")
    options = parser.parse_args()
    if options.command[:1] == ["--"]:
        del options.command[0]
    if not options.command:
        parser.error("name a script")
    script = Path(options.command[0])
    if not script.is_file():
        parser.error(f"there is no script {script}")
    if any((path := options.directory / n).exists() and path.samefile(script) for n in OUTPUTS):
        parser.error(f"the results would replace {script}; give another folder")
    if (
        os.environ.get("TORCHDYNAMO_DISABLE") == "1"
        or os.environ.get("TORCH_COMPILE_DISABLE") == "1"
    ):
        parser.error("the environment switches torch.compile off")
    try:
        options.directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.directory).close()
    except OSError as error:
        parser.error(f"cannot write to {options.directory}: {error.strerror}")
    return options


def _run(function: str, *arguments: Any) -> int:
    """One of `worker`'s, in a process of its own. The status is negative if a signal ended that."""

    def work() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Importing Inductor may wake CUDA, which no process forked later could then use.
        from graphopt.triage import worker

        sys.exit(getattr(worker, function)(*arguments))

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    try:
        child.join()
    finally:
        child.kill()
    return child.exitcode or 0


def _run_past_crashes(job: Job, watched: bool) -> None:
    job.journal.write_bytes(b"")
    size = None
    while (status := _run("run_compiled", job, watched)) == journal.RESTART or (
        -status in journal.CRASHES
    ):
        journal.note_crash(job.journal, status)
        if size == (size := job.journal.stat().st_size):  # it crashes outside any check
            break
        say("compiled code has crashed; going on in a new process")


def _result(directory: Path) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError):
        return dict(json.loads((directory / "triage.json").read_text()))
    return {}


def _summarize(result: dict[str, Any], directory: Path) -> int:
    for reason in result["unchecked"]:
        say(f"warning: {reason}")
    if not result["kind"]:
        if not result["graphs"]:
            say("warning: no graph was compiled; the script must call what torch.compile returns")
        say(f"no fault in {result['calls']} calls of {result['graphs']} graphs")
        return 0
    facts = {
        "stage": result["stage"] or "not found",
        "appears with": result["pass"],
        "ops": ", ".join(result["ops"]) if len(result["ops"]) <= 20 else len(result["ops"]),
        "source": "\n    ".join(result["source"][:5]),
        "graphopt cures it": {True: "yes", False: "no", None: None}[result["cured_by_graphopt"]],
        "wrote": ", ".join(str(directory / n) for n in OUTPUTS if files.is_ours(directory / n)),
    }
    say("\n  ".join([result["symptom"], *(f"{k}: {v}" for k, v in facts.items() if v)]))
    if result["reproduces"] is False:
        say("warning: repro.py does not show the fault by itself")
    if not result["finished"]:
        say("stopped early; this is the best result so far")
    return 1


def _triage(options: argparse.Namespace) -> int:
    directory = options.directory
    (directory / "triage.json").unlink(missing_ok=True)
    for path in (directory / name for name in OUTPUTS):
        if files.is_ours(path):
            path.unlink()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="graphopt-triage-") as scratch:
            job = Job(options.command, directory.absolute(), options.seconds, Path(scratch))
            say("running the script in eager")
            if _run("run_eager", job.argv, job.notes):
                say("error: the script fails without torch.compile too")
                return 2
            say("running it compiled, with each call checked")
            _run_past_crashes(job, watched=True)
            if (result := _result(directory)) and result["graphs"] and not result["kind"]:
                say("running it compiled, as it is")
                _run_past_crashes(job, watched=False)
    except KeyboardInterrupt:
        if not _result(directory).get("kind"):
            say("stopped before any fault was found")
            return 130
    if result := _result(directory):
        return _summarize(result, directory)
    say("error: the compiled run ended without a result")
    return 2


def main() -> int:
    options = _parse()
    try:
        with files.locked(options.directory / ".triage.lock"):
            return _triage(options)
    except BlockingIOError:
        say(f"error: another triage is writing to {options.directory}")
        return 2


if __name__ == "__main__":
    sys.exit(main())
