"""Where a node came from: the user's line and the module's path, with no path of the machine."""

import functools
import os
import re
import sys
from pathlib import Path
from typing import Any

import torch

_FRAME = re.compile(r'File "([^"]*)", line (\d+), in (.*)(?:\n {3,}(?!File ")(\S.*))?')
_TORCH = os.path.dirname(torch.__file__) + os.sep
_ROOT = re.compile(r"^[LG]\['([^']*)'\]")
_STEP = re.compile(r"(?:\._modules|\._parameters|\._buffers)?\['?([^'\]]*)'?\]")


def _relative(file: str) -> str:
    """From the working directory, else from the folder that it is imported from, else its name."""
    path = Path(os.path.abspath(file))
    imported = sorted((Path(os.path.abspath(entry)) for entry in sys.path), reverse=True)
    for root in (Path.cwd(), *imported):
        if root.name and path.is_relative_to(root):
            return str(path.relative_to(root))
    return path.name


def _portable(file: str) -> str:
    if file.startswith("<"):  # generated code: "<eval_with_key>.0 from /src/model.py:3 in f"
        return re.sub(r"(?<=[ <:])/[^:>]*", lambda found: _portable(found[0]), file)
    return file.rpartition("-packages/")[2] if "-packages/" in file else _relative(file)


@functools.lru_cache(maxsize=4096)  # each stage of a compile asks again
def _innermost(stack_trace: str) -> Any:
    frames = _FRAME.findall(stack_trace)
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH)] or frames
    return frames[-1] if frames else None


def source_of(stack_trace: str) -> dict[str, Any] | None:
    """The innermost frame outside PyTorch, else the innermost."""
    if not (frame := _innermost(stack_trace)):
        return None
    file, line, function, code = frame
    source = {"file": _portable(file), "line": int(line), "function": function.strip()}
    return {**source, "code": code.strip()} if code else source


@functools.lru_cache(maxsize=16384)
def dotted(access: str, keep_root: bool = False) -> str:
    """Dynamo's "L['self']._modules['layers']._modules['0'].mlp" as "layers.0.mlp"."""
    root = _ROOT.match(access)
    rest = _STEP.sub(r".\1", access[root.end() :] if root else access).lstrip(".")
    if root and root[1] != "self" and (keep_root or not rest):
        return f"{root[1]}.{rest}".rstrip(".")
    return rest
