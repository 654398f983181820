"""Lets a triage outlive compiled code that crashes the process.

Each check and its outcome go to a file. After a crash a new process takes the same steps, and is
given their outcomes without running them. A fork for each check would not do: neither autograd nor
CUDA works after one.
"""

import collections
import contextlib
import os
import pickle
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import torch

T = TypeVar("T")
RESTART = 75  # the status of a process whose GPU has become unusable
CRASHES = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}

_past: collections.deque[tuple[str, Any]] = collections.deque()
_file: BinaryIO | None = None
_checks, _busy = 0, False  # of this process


class Crash(Exception):
    """The check ended an earlier process."""


def _read(path: Path) -> list[tuple[str, Any]]:
    records = []
    with contextlib.suppress(EOFError, FileNotFoundError), path.open("rb") as file:
        while True:
            records.append(pickle.load(file))
    return records


def _write(kind: str, value: Any) -> None:
    if _file:
        _file.write(pickle.dumps((kind, value)))


def resume(path: Path) -> None:
    global _file
    _past.extend(record for record in _read(path) if record[0] != "began")
    _file = path.open("ab", buffering=0)


def note_crash(path: Path, status: int) -> None:
    """Blames the open check if it was its process's first. An earlier one may spoil the heap."""
    if status < 0 and _read(path)[-1:] == [("began", 0)]:
        with path.open("ab") as file:
            pickle.dump(("crashed", signal.Signals(-status).name), file)


def is_replaying() -> bool:
    return bool(_past)


def remembered(value: T) -> T:
    """What an earlier process had here, for a value that depends on the clock."""
    if _past:
        value = _past.popleft()[1]
    else:
        _write("gave", value)
    return value


def check(function: Callable[[], T], again: bool = False) -> T:
    """Calls it, or raises Crash. With `again`, its result is not kept, so each process calls it."""
    global _checks, _busy
    if _busy:
        return function()
    replayed = bool(_past)
    if replayed:
        kind, value = _past.popleft()
        if kind == "crashed":
            raise Crash(f"the process dies of {value}")
        if not again and kind == "raised":
            raise RuntimeError(value)
        if not again:
            kept: T = value
            return kept
    else:
        _write("began", _checks)
        _checks += not again
    _busy, outcome = True, ("raised", None)
    try:
        result = function()
        outcome = "gave", None if again else result  # type: ignore[assignment]
        return result
    finally:
        _busy = False
        if not replayed:
            _write(*outcome)
            _leave_if_the_gpu_is_lost()


def _leave_if_the_gpu_is_lost() -> None:
    if _file and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os._exit(RESTART)
