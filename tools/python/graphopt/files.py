"""Names and writes the files that capture and the bridge leave."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

import torch

_STAMP = "user.graphopt"  # the extended attribute that tells our files from the user's


def rank() -> int | None:
    """This process's rank, if it is one of a distributed job."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_rank())
    text = os.environ.get("RANK", "")
    return int(text) if text.isdigit() else None


def world_size() -> int | None:
    """How many ranks the job has, if that is known."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_world_size())
    text = os.environ.get("WORLD_SIZE", "")
    return int(text) if text.isdigit() else None


def ranked(name: str) -> str:
    """A file name that no other rank uses."""
    number = rank()
    return name if number is None else f"rank{number}-{name}"


def _stamp(path: Path) -> bytes:
    status = path.lstat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()


def is_ours(path: Path) -> bool:
    """Whether graphopt wrote the file and nothing has changed it since."""
    try:
        return os.getxattr(path, _STAMP, follow_symlinks=False) == _stamp(path)
    except OSError:
        return False


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds a lock file meanwhile. Raises BlockingIOError if another process holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:  # some cluster file systems have no locks
            pass
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def write_whole(path: Path, text: str | bytes) -> None:
    """Writes all of the text or nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(text.encode() if isinstance(text, str) else text)
        with contextlib.suppress(OSError):  # no extended attributes: never removed as stale
            os.setxattr(partial, _STAMP, _stamp(partial))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
