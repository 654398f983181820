"""Keeps edited copies of a script away from the user's files, with Linux's Landlock.

Without its line `out = out / "tmp"`, a script's `shutil.rmtree(out)` would remove something else.
The kernel's refusal also holds for native code and for child processes.
"""

import ctypes
import functools
import glob
import os
import struct
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch._inductor import config as inductor_config
from torch._inductor.runtime import cache_dir_utils

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _NO_NEW_PRIVILEGES = 444, 445, 446, 38
# Rights over files: to write and truncate one; also to make, remove and move one.
_WRITE = 1 << 1 | 1 << 14
_CHANGE = _WRITE | sum(1 << bit for bit in range(4, 14))
_CONNECT, _SIGNAL = 1 << 1, 1 << 1  # by TCP; to another process
# CUDA names its threads through /proc.
_DEVICES = "/dev/null", "/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg", "/proc"

_free_thread = ThreadPoolExecutor(1)  # Landlock binds one thread, and those that it starts later


def unconfined(function: Callable[[], None]) -> None:
    _free_thread.submit(function).result()


@functools.cache
def confine(scratch: Path) -> bool:
    """From now on this thread changes files only in `scratch` and in the compiler's caches, and
    opens no TCP connection. False if the system cannot see to that."""
    libc = ctypes.CDLL(None)
    version = libc.syscall(_CREATE_RULESET, None, 0, 1) if sys.platform == "linux" else 0
    if version < 3:  # which cannot forbid truncation
        return False
    folders = [str(scratch), cache_dir_utils.cache_dir(), cache_dir_utils.default_cache_dir()]
    folders += filter(None, [os.environ.get("TRITON_CACHE_DIR")])
    for folder in folders:
        os.makedirs(folder, exist_ok=True)
    allowed = {path: _WRITE for pattern in _DEVICES for path in glob.glob(pattern)}
    handled = struct.pack("QQQ", _CHANGE, _CONNECT * (version >= 4), _SIGNAL * (version >= 6))
    rules = libc.syscall(_CREATE_RULESET, handled, len(handled), 0)
    for path, rights in (allowed | dict.fromkeys(folders, _CHANGE)).items():
        handle = os.open(path, os.O_PATH)
        libc.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", rights, handle), 0)
        os.close(handle)
    unconfined(lambda: None)
    if libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0) or libc.syscall(_RESTRICT_SELF, rules, 0):
        return False
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    inductor_config.compile_threads = 1  # its pool of processes would write to /dev/shm
    return True
