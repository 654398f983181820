"""Pinned host memory for offloaded tensors: how much may be taken, and a pool that pins it once.

PyTorch's own allocator rounds each tensor up to a power of two, keeps blocks of every size that it
has seen, and pins more whenever Python runs ahead of the device. No cap could hold with that.
"""

import collections
import functools
import mmap
import os
import threading
import weakref
from pathlib import Path
from typing import Any

import torch

from graphopt.library import Error

SHARE = 0.5  # of the host's free memory, for all its ranks together

# In cgroup v2 and v1: the limit, the statistics, and their entry for what cannot be evicted.
_CGROUPS = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def _entry(path: Path, key: str) -> int:
    words = path.read_text().split()
    return int(words[words.index(key) + 1]) if key in words else 0


def _free_bytes(root: Path) -> int:
    free = 1024 * _entry(root / "proc/meminfo", "MemAvailable:")
    for limit, statistics, key in _CGROUPS:
        path = root / "sys/fs/cgroup" / limit
        if path.exists() and (text := path.read_text().strip()).isdigit():
            used = root / "sys/fs/cgroup" / statistics
            free = min(free, int(text) - (_entry(used, key) if used.exists() else 0))
    return max(0, free)


def _local_ranks() -> int:
    if ranks := os.environ.get("LOCAL_WORLD_SIZE"):
        return int(ranks)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return min(torch.distributed.get_world_size(), max(1, torch.cuda.device_count()))
    return 1


def safe_share(root: Path = Path("/")) -> int:
    """What this rank may pin. It is rounded down coarsely, as it goes into the keys of caches."""
    share = int(SHARE * _free_bytes(root) / _local_ranks())
    dropped = max(0, share.bit_length() - 2)
    return share >> dropped << dropped


@functools.cache
def copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _register(block: torch.Tensor, device: torch.device) -> None:
    runtime: Any = torch.cuda.cudart()
    with torch.cuda.device(device):
        torch.cuda.check_error(runtime.cudaHostRegister(block.data_ptr(), block.nbytes, 0))


def _unregister(block: torch.Tensor, device: torch.device) -> None:
    runtime: Any = torch.cuda.cudart()
    copy_stream(device).synchronize()
    torch.cuda.check_error(runtime.cudaHostUnregister(block.data_ptr()))


class _Block:
    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.device = size, device
        try:
            self.memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
            self.memory.madvise(mmap.MADV_DONTFORK)  # or each worker of a DataLoader would copy it
            _register(self.tensor(), device)
        except (OSError, RuntimeError) as error:
            message = f"cannot pin {size:,} more bytes of host memory ({error}): lower max_offload"
            raise Error(message) from error

    def tensor(self) -> torch.Tensor:
        return torch.frombuffer(self.memory, dtype=torch.uint8)


class Pool:
    """A block is free again once its tensor is gone, even if a copy still uses it: all the copies
    of a device run in order, on one stream."""

    def __init__(self) -> None:
        self.max_offload: int | None = None  # the user's
        self.bytes = 0  # that are pinned
        self._free: list[_Block] = []
        self._returned: collections.deque[_Block] = collections.deque()  # by any thread, any time
        self._captured: list[_Block] = []  # a CUDA graph may replay their copies at any time
        self._lock = threading.RLock()

    @functools.cached_property
    def _share(self) -> int:
        return safe_share()

    @property
    def cap(self) -> int:
        return self._share if self.max_offload is None else self.max_offload

    def empty_like(self, source: torch.Tensor) -> torch.Tensor:
        """Beyond the cap the tensor is not pinned, and its copies are slow."""
        layout = torch.empty_like(source, device="meta")
        with self._lock:
            block = self._take(source.nbytes, source.device) if source.nbytes else None
        if not block:
            return torch.empty_like(source, device="cpu")
        lease = memoryview(block.memory)[: source.nbytes]  # the tensor's storage keeps it alive
        weakref.finalize(lease, (self._captured if _capturing() else self._returned).append, block)
        storage = torch.frombuffer(lease, dtype=torch.uint8).untyped_storage()
        host = torch.empty(0, dtype=source.dtype, device="cpu")
        return host.set_(storage, 0, layout.shape, layout.stride())

    def _take(self, size: int, device: torch.device) -> _Block | None:
        self._collect()
        size += -size % mmap.PAGESIZE
        fitting = [block for block in self._free if block.device == device and block.size >= size]
        best = min(fitting, key=lambda block: block.size, default=None)
        if best and (best.size < 2 * size or self.bytes + size > self.cap):
            self._free.remove(best)
            return best
        # As sizes grow, a new block takes the place of one that has become a little too small.
        if outgrown := [block for block in self._free if size / 2 < block.size < size]:
            self._release(outgrown[0])
        while self._free and self.bytes + size > self.cap:
            self._release(self._free[0])  # the one that has been idle longest
        if self.bytes + size > self.cap:
            return None
        block = _Block(size, device)
        self.bytes += size
        return block

    def _collect(self) -> None:
        while self._returned:
            self._free.append(self._returned.popleft())

    def _release(self, block: _Block) -> None:
        self._free.remove(block)
        self.bytes -= block.size
        _unregister(block.tensor(), block.device)

    def trim(self) -> None:
        """Gives back the blocks that no tensor uses."""
        with self._lock:
            self._collect()
            while self._free:
                self._release(self._free[0])


pool = Pool()
