"""The ops with which a plan parks a saved tensor in host memory. Importing this registers them.

    forward:   out = offload(x)                backward:  back = fetch(x_host, device)
               x_host = offload_wait(out, x)              x = fetch_wait(back, x_host, device)

The first of a pair starts a copy on a second stream, and returns a handle that holds it. The second
makes the current stream wait, and returns the copy. Nothing is kept elsewhere, so a graph may run
any number of times before its backward, or without one. PyTorch's own offload ops are not in 2.11,
and free what a second backward would need.
"""

from typing import Any

import torch

from graphopt import pinned

_COPY = "graphopt_copy"  # on a handle's storage, which outlasts any one Python object of the tensor


class _Copy:
    def __init__(self, source: torch.Tensor, target: torch.Tensor) -> None:
        self.source, self.target = source, target
        self.device = source.device if source.is_cuda else target.device
        self.done: Any = None
        if self.device.type != "cuda":
            target.copy_(source)
            return
        stream = pinned.copy_stream(self.device)
        stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(stream):
            target.copy_(source, non_blocking=True)
        self.done = stream.record_event()

    def wait(self) -> torch.Tensor:
        if self.done is not None:
            torch.cuda.current_stream(self.device).wait_event(self.done)
            # The host may read the copy next: a hook on saved tensors, or a compiler that wants
            # other strides.
            if self.target.is_cpu and not torch.cuda.is_current_stream_capturing():
                self.done.synchronize()
            self.done = None
        return self.target

    def __del__(self) -> None:
        """An exception has skipped the wait, and the memory is about to be reused."""
        if getattr(self, "done", None) is not None:
            self.done.synchronize()


def _handle() -> torch.Tensor:
    return torch.empty(1, dtype=torch.uint8, device="cpu")


def _start(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    handle = _handle()
    setattr(handle.untyped_storage(), _COPY, _Copy(source.detach(), target))
    return handle


def _offload(source: torch.Tensor) -> torch.Tensor:
    if source.is_cuda:
        return _start(source, pinned.pool.empty_like(source))
    return _start(source, torch.empty_like(source, device="cpu"))


def _fetch(source: torch.Tensor, device: torch.device) -> torch.Tensor:
    return _start(source, torch.empty_like(source, device=device))


def _wait(handle: torch.Tensor, *_: Any) -> torch.Tensor:
    copy: _Copy = vars(handle.untyped_storage()).pop(_COPY)
    return copy.wait()


def copies_out(graph: torch.fx.Graph) -> Any:
    return graph.find_nodes(op="call_function", target=torch.ops.graphopt.offload.default)


def has_copies(graph: torch.fx.Graph) -> bool:
    copies_back = graph.find_nodes(op="call_function", target=torch.ops.graphopt.fetch.default)
    return bool(copies_out(graph) or copies_back)


def _fake_start(*_: Any) -> torch.Tensor:
    return _handle()


def _fake_offload_wait(_handle: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(source, device="cpu")


def _fake_fetch_wait(_handle: Any, source: torch.Tensor, device: torch.device) -> torch.Tensor:
    return torch.empty_like(source, device=device)


_OPS: dict[str, tuple[Any, Any]] = {
    "offload(Tensor source)": (_offload, _fake_start),
    "offload_wait(Tensor handle, Tensor source)": (_wait, _fake_offload_wait),
    "fetch(Tensor source, Device device)": (_fetch, _fake_start),
    "fetch_wait(Tensor handle, Tensor source, Device device)": (_wait, _fake_fetch_wait),
}
_library: Any = torch.library.Library("graphopt", "FRAGMENT")
for _signature, (_real, _fake) in _OPS.items():
    # Any strides will do, so Inductor need not copy a tensor to hand it over.
    _name = _library.define(f"{_signature} -> Tensor", tags=[torch.Tag.flexible_layout])
    _library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"graphopt::{_name}", _fake, lib=_library)
