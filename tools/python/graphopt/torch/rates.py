"""The options that price recomputation on the device that a graph runs on. No kernel is run."""

from typing import Any

import torch
from torch.fx import GraphModule

from graphopt.library import OptionValue

# By compute capability: the dense FLOPs of a multiprocessor in a cycle, on 16-bit and on float32
# operands. A later version is taken for the nearest earlier one.
_PER_CYCLE = {
    (0, 0): (256, 256),
    (7, 0): (1024, 128),
    (8, 0): (2048, 128),
    (8, 6): (1024, 256),
    (9, 0): (4096, 256),
    (10, 0): (8192, 256),
    (12, 0): (1024, 256),
}
# The shares of a data sheet's figures that large kernels sustain.
_ARITHMETIC, _BANDWIDTH = 0.6, 0.8


def gpu_rates(properties: Any) -> str:
    """The value of --device-rates, from `torch.cuda.get_device_properties`."""
    version = (properties.major, properties.minor)
    half, single = _PER_CYCLE[max(known for known in _PER_CYCLE if known <= version)]
    if version < (9, 0) or version >= (12, 0):
        half //= 2 if "GeForce" in properties.name else 1  # when accumulating in float32
    tf32 = half / 2 if version >= (8, 0) else single
    fp8 = half * 2 if version >= (8, 9) else half
    cycles = properties.multi_processor_count * properties.clock_rate * 1e3
    tflops = [_ARITHMETIC * rate * cycles / 1e12 for rate in (half, single, tf32, fp8)]
    transfers = 2 * properties.memory_clock_rate * 1e3
    gigabytes = _BANDWIDTH * transfers * properties.memory_bus_width / 8 / 1e9
    return ",".join(f"{rate:.1f}" for rate in (*tflops, gigabytes))


def link(properties: Any) -> str:
    """What a GPU of its generation copies to pinned memory in a second, over PCIe 5, 4 or 3."""
    return "48GB" if properties.major >= 9 else "24GB" if properties.major == 8 else "12GB"


def accelerator_of(graph: GraphModule) -> torch.device | None:
    values = (node.meta.get("val") for node in graph.graph.find_nodes(op="placeholder"))
    devices = (value.device for value in values if isinstance(value, torch.Tensor))
    return next((device for device in devices if device.type != "cpu"), None)


def device_options(graph: GraphModule) -> dict[str, OptionValue]:
    device = accelerator_of(graph)
    if device is None:
        return {"device": "cpu"}
    if device.type != "cuda" or not torch.cuda.is_available():
        return {}
    settings: dict[str, Any] = {
        "matmul": torch.backends.cuda.matmul,
        "convolution": getattr(torch.backends.cudnn, "conv"),  # noqa: B009
    }
    tf32 = [name for name, setting in settings.items() if setting.fp32_precision == "tf32"]
    if torch.version.hip:
        return {"device": "mi300x", "tf32": tf32}
    properties = torch.cuda.get_device_properties(device)
    if not (properties.clock_rate and properties.memory_clock_rate and properties.memory_bus_width):
        return {"tf32": tf32}
    return {"device-rates": gpu_rates(properties), "tf32": tf32, "link-bandwidth": link(properties)}
