"""Names and writes the files that capture and the bridge leave."""

import os
from pathlib import Path

import torch


def rank() -> int | None:
    """This process's rank, if it is one of a distributed job."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_rank())
    text = os.environ.get("RANK", "")
    return int(text) if text.isdigit() else None


def ranked(name: str) -> str:
    """A file name that no other rank uses."""
    number = rank()
    return name if number is None else f"rank{number}-{name}"


def write_whole(path: Path, text: str) -> None:
    """Writes all of the text or nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
