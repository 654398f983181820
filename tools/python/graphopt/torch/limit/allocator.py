"""Reads how much memory is in use, and how much is free. It never resets a counter of PyTorch's."""

import contextlib
import ctypes
import gc
import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

import torch
from torch._dynamo.eval_frame import skip_code
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import is_traceable_wrapper_subclass as is_subclass

from graphopt.fx import chunked

# How the names of the modules begin whose lines each run one op: Inductor's, and the chunks' loop.
_FOLLOWED = ("torch._inductor.runtime.compile_tasks.", chunked.__name__)
# Reading a fragmented heap takes milliseconds, and a loop's later chunks only repeat these.
_SAMPLED_CHUNKS = 3


class _MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`. PyTorch keeps no figures for the CPU."""

    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("arena", "ordblks", "smblks", "hblks", "hblkhd")),
        *((name, ctypes.c_size_t) for name in ("usmblks", "fsmblks", "uordblks", "ford", "keep")),
    )


def _malloc_bytes() -> int:
    info = _mallinfo()
    return int(info.hblkhd + info.uordblks)


_mallinfo: Any = getattr(ctypes.CDLL(None), "mallinfo2", _MallocInfo)  # before glibc 2.33: zeros
_mallinfo.restype = _MallocInfo


def _backend(device: torch.device) -> Any:
    module = getattr(torch, device.type, None)
    return module if hasattr(module, "memory_stats_as_nested_dict") else None


def free_bytes(device: torch.device) -> int:
    """What this process could still allocate."""
    if not (backend := _backend(device)):
        return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    free, total = backend.mem_get_info(device)
    share = getattr(backend, "get_per_process_memory_fraction", lambda _: 1)(device)
    ours = min(free + backend.memory_reserved(device), share * total)
    return int(ours - backend.memory_allocated(device))


def _storages(values: Iterable[Any]) -> dict[StorageWeakRef, tuple[torch.device, int]]:
    plain = (v for v in values if isinstance(v, torch.Tensor) and not is_subclass(v))
    found = (tensor.untyped_storage() for tensor in plain if tensor.layout is torch.strided)
    return {StorageWeakRef(storage): (storage.device, storage.nbytes()) for storage in found}


class Storages:
    """Those of some tensors. It does not keep them alive."""

    def __init__(self) -> None:
        self._known = _storages(())

    def add(self, values: Iterable[Any], unless_in: Iterable[Any] = ()) -> None:
        others = _storages(unless_in)
        self._known |= {key: item for key, item in _storages(values).items() if key not in others}

    def bytes(self, device: torch.device, freed: bool) -> int:
        found = (item for storage, item in self._known.items() if storage.expired() == freed)
        return sum(size for place, size in found if place == device)


class Meter:
    """The most bytes in use between one `take` and the next, from samples."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._backend = device, _backend(device)
        self._tracers: list[Any] = []
        self._chunks = 0  # that the running loop has begun
        if not self._backend:
            gc.collect()  # or a compile's garbage would be freed in the middle of the step
        self.now, self._total, self._record = self._read()
        self._most = self.now

    def _read(self) -> tuple[int, int, int]:
        """The bytes in use, all that were ever allocated, and the allocator's high-water mark."""
        if not self._backend:
            return _malloc_bytes(), 0, 0
        stats = self._backend.memory_stats_as_nested_dict(self.device)["allocated_bytes"]["all"]
        return stats["current"], stats["allocated"], stats["peak"]

    def sample(self, one_op: bool = True) -> None:
        """With `one_op`, all that was allocated since the last sample was alive together. That
        counts a library's workspace."""
        now, total, record = self._read()
        during = self.now + total - self._total if one_op else 0
        self._most = max(self._most, now, during, record if record != self._record else 0)
        self.now, self._total, self._record = now, total, record

    def take(self) -> int:
        self.sample(one_op=False)
        most, self._most = self._most, self.now
        return most

    def follow(self) -> None:
        """Samples after each line of compiled code's Python on this thread, until `leave`."""
        self._tracers.append(sys.gettrace())
        sys.settrace(self._enter)

    def leave(self) -> None:
        if self._tracers:
            sys.settrace(self._tracers.pop())

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        self.follow()
        try:
            yield
        finally:
            self.leave()

    def _enter(self, frame: FrameType, _event: str, _argument: object) -> Any:
        if not self._tracers:  # a backward raised before it could leave
            sys.settrace(None)
        self._chunks += frame.f_code is chunked._chunks.__code__
        return self._line if frame.f_globals.get("__name__", "").startswith(_FOLLOWED) else None

    def _line(self, frame: FrameType, event: str, _argument: object) -> Any:
        if event == "return" and frame.f_code.co_name == chunked.run_chunks.__name__:
            self._chunks = 0
        if self._backend or self._chunks <= _SAMPLED_CHUNKS:
            self.sample()
        return self._line


skip_code(Meter._enter.__code__)
