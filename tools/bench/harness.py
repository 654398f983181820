"""What the benchmarks share: running the command, timing it, and printing tables."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Finished(NamedTuple):
    output: bytes
    seconds: float
    cpu_seconds: float


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(None, None, description)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--graphopt", type=Path, default=ROOT / "build" / "graphopt")
    parser.add_argument("--runs", type=int, default=3, help="how often each time is taken")
    return parser


def run(*command: object) -> Finished:
    """Ends the benchmark if the command fails."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(list(map(str, command)), capture_output=True, check=False)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(done.stderr.decode())
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Finished(done.stdout, seconds, cpu_seconds)


def report(*command: object) -> dict[str, Any]:
    """What --report says of the command."""
    with tempfile.NamedTemporaryFile() as file:
        run(*command, f"--report={file.name}")
        return dict(json.loads(Path(file.name).read_text()))


def name_of(graph: Path) -> str:
    return graph.name.split(".")[0]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str, title: str = "") -> None:
    print(f"\n{title}\n" if title else "")
    row(*cells)
    print("|---|" + "---:|" * (len(cells) - 1))
