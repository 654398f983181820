"""Writes one PyTorch version's dumps of a few small models, in every form that graphopt reads.

python testdata/dumps/generate.py testdata/dumps/torch-2.16
"""

from __future__ import annotations

import logging
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

SCRATCH = Path(tempfile.mkdtemp())
os.environ["TORCH_TRACE"] = str(SCRATCH / "trace")
os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(SCRATCH / "cache")
os.environ["TORCHINDUCTOR_FORCE_DISABLE_CACHES"] = "1"

import torch  # noqa: E402
import torch.nn.functional as F  # noqa: E402
from torch._dynamo.backends.common import aot_autograd  # noqa: E402
from torch._functorch.partitioners import min_cut_rematerialization_partition  # noqa: E402
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op  # noqa: E402
from torch._inductor.decomposition import select_decomp_table  # noqa: E402
from torch.export.experimental import _export_forward_backward  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

Tensor = torch.Tensor


@torch.library.custom_op("demo::scale_", mutates_args=["x"])
def scale_(x: Tensor, by: float) -> None:
    x.mul_(by)


@torch.library.custom_op("demo::trace", mutates_args=[])
def trace(x: Tensor, label: str) -> Tensor:
    return x.clone()


trace.register_fake(lambda x, label: torch.empty_like(x))
trace.register_autograd(lambda ctx, grad: (trace(grad, "back, ward"), None))
_register_effectful_op(torch.ops.demo.trace.default, _EffectType.ORDERED)


class Gate(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = torch.nn.Linear(4, 6)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.up(x).chunk(2, -1)
        return (value * gate.sigmoid()).sum()


class Vision(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3, padding=1)
        self.norm = torch.nn.BatchNorm2d(4)
        self.table = torch.nn.Embedding(5, 4)

    def forward(self, image: Tensor, words: Tensor) -> Tensor:
        x = F.max_pool2d(self.norm(self.conv(image)).relu(), 2).flatten(2).transpose(1, 2)
        x = torch.cat([x, self.table(words)], 1)[:, None]
        x = F.scaled_dot_product_attention(x, x, x).masked_fill(x > 3, float("-inf"))
        return F.cross_entropy(F.dropout(x, 0.1)[:, 0, -1], words[:, 0])


class Branch(torch.nn.Module):
    def forward(self, x: Tensor) -> Any:
        rows = x.shape[0]
        y = torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos() * 2, (x,))
        largest, where = y.reshape(rows * 2, 2).max(1)
        return largest.to(torch.float16), where[1:], x.clamp(max=float("inf"))


def dynamic(x: Tensor, w: Tensor) -> Tensor:
    rows = x.shape[0]
    return (x @ w).reshape(rows * 2, -1)[: rows // 2 + 1].tanh() / rows


def effects(x: Tensor, count: Tensor) -> Tensor:
    scale_(count, 0.5)
    return checkpoint(lambda t: t.sin().cos(), trace(x, "it's x"), use_reentrant=False)


def python_level(x: Tensor, w: Tensor) -> Tensor:
    y = F.gelu(x @ w.T, approximate="tanh")
    y += 1
    y[..., 0] = -1e-05
    return torch.einsum("ij,ik->jk", -y[1:, ::2], y[1:].float()) * (1 + 2j)


def operators(x: Tensor, image: Tensor, index: Tensor, weight: Tensor) -> Any:
    """Calls many ops on a transposed matrix and a channels-last image."""
    aten, half, plain = torch.ops.aten, x.to(torch.bfloat16), x.contiguous()
    return [
        *(x + plain, plain * x, x[:1] - x[:, :1], half * 2.5, half + x.sum(), index / 2),
        *(index * 1.5, index > 1, torch.where(x > 0, half, 1), x.abs(), index.sin(), x**2),
        *(x.sum(0), index.int().sum(), x.amax(1, True), x.argmax(), x.any(0)),
        *(*torch.var_mean(x, 1), *x.max(0), *x.topk(2), *x.sort(), x.cumsum(1), x.softmax(0)),
        *(x[1:, ::2], x[2], x.diagonal(1), x.unfold(1, 2, 2), x[None].expand(3, -1, -1)),
        *(*x.split(3), *x.unbind(1), plain.view(-1, 3), plain.view(torch.int16), x.flip(0)),
        *(plain[index], plain[:, index], x.gather(0, index[None]), x.index_select(1, index)),
        *(x.index_put((index,), x[0]), F.embedding(index, x), x.repeat(2, 1, 2), x.tril()),
        *(torch.cat([x, half]), torch.stack([x, x], 1), torch.cat([image, image], 1)),
        *(F.pad(image, (1, 2)), x.slice_scatter(x[:1], 0, 0, 1), aten.copy(x, plain)),
        *(torch.zeros_like(x), x.new_ones(2), torch.arange(1, 9, 3), torch.arange(0.5, 2)),
        *(torch.full((2,), True), torch.empty_strided((2, 3), (1, 2)), torch.eye(2), x @ x.T),
        *(F.conv2d(image, weight, stride=2, dilation=2), F.conv_transpose2d(image, weight)),
        *(*F.max_pool2d(image, 2, ceil_mode=True, return_indices=True), F.avg_pool2d(image, 3)),
        *(F.layer_norm(plain, (6,)), torch.view_as_real(torch.complex(plain, plain))),
    ]


def scrub(text: str) -> str:
    """Removes this machine's paths."""
    text = re.sub(r"[\w/.-]*/site-packages/", "site-packages/", text)
    text = text.replace(str(Path(__file__).resolve()), "generate.py")
    return text.replace(str(SCRATCH), "scratch")


def write(out: Path, name: str, text: str) -> None:
    (out / name).write_text(scrub(text))


def readable(gm: Any, **options: bool) -> str:
    return str(gm.print_readable(False, include_stride=True, include_device=True, **options))


def write_joint(
    out: Path, name: str, model: Callable[..., Any], *inputs: Tensor, is_dynamic: bool = False
) -> None:
    def partition(gm: Any, arguments: Any, **options: Any) -> Any:
        write(out, f"{name}.joint.txt", readable(gm))
        if name != "vision":
            write(out, f"{name}.code.txt", gm.code)
            write(out, f"{name}.nodes.txt", str(gm.graph))
        return min_cut_rematerialization_partition(gm, arguments, **options)

    backend = aot_autograd(
        fw_compiler=lambda gm, _: gm,
        partition_fn=partition,
        decompositions=select_decomp_table(),
        keep_inference_input_mutations=True,
    )
    torch.compile(model, backend=backend, dynamic=is_dynamic)(*inputs)


def write_dynamo(out: Path) -> None:
    def backend(gm: Any, _: Any) -> Any:
        write(out, "dynamo.txt", readable(gm))
        write(out, "dynamo.nodes.txt", str(gm.graph))
        return gm

    torch.compile(python_level, backend=backend)(torch.randn(3, 4), torch.randn(6, 4))


def write_logs(out: Path) -> None:
    """Compiles with Inductor, and keeps TORCH_LOGS, the graphs of TORCH_TRACE and a script."""
    log = SCRATCH / "log"
    os.environ["TORCH_LOGS_OUT"] = str(log)
    torch._logging.set_logs(
        graph_code=True, aot_joint_graph=True, aot_graphs=True, post_grad_graphs=True
    )
    torch.compile(Gate())(torch.randn(2, 4)).backward()
    logging.shutdown()
    lines = log.read_text().splitlines(keepends=True)
    write(out, "gate.log", "".join(line for line in lines if "fw_metadata=" not in line))
    torch._logging.set_logs()
    records = re.split(r"(?m)^(?=V\d{4} )", next((SCRATCH / "trace").iterdir()).read_text())
    graphs = [record for record in records if "def forward(self" in record or "\tclass " in record]
    graphs = [re.sub(r"(?m)^\t(os\.environ|# ).*\n", "", g) for g in graphs if "_graph" in g[:300]]
    graphs = [g for g in graphs if "fx_graph_cache" not in g[:300]]
    write(out, "gate.trace.log", "".join(graphs))
    script = next(g for g in graphs if "fx_graph_runnable" in g[:300])
    write(out, "gate.runnable.txt", re.sub(r"(?m)^\t", "", script.split("\n", 1)[1]))


def write_export(out: Path, name: str, program: Any) -> None:
    saved = SCRATCH / f"{name}.pt2"
    torch.export.save(program, saved)
    write(out, f"{name}.export.txt", readable(program.graph_module))
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(out / f"{name}.pt2", "w") as archive:
        for member in source.namelist():
            if "/models/" in member:
                text = scrub(source.read(member).decode())
                archive.writestr(zipfile.ZipInfo(member), text, zipfile.ZIP_DEFLATED)
            elif "/sample_inputs/" not in member:
                archive.writestr(zipfile.ZipInfo(member), source.read(member))


def main() -> None:
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    write_logs(out)
    x, w = torch.randn(6, 4, requires_grad=True), torch.randn(4, 8, requires_grad=True)
    image = torch.randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    write_joint(out, "gate", Gate(), torch.randn(2, 4))
    write_joint(out, "vision", Vision(), image, torch.zeros(2, 3, dtype=torch.long))
    write_joint(out, "dynamic", dynamic, x, w, is_dynamic=True)
    write_joint(out, "effects", effects, x, torch.ones(1))
    write_joint(out, "branch", Branch(), x)
    write_dynamo(out)
    image = torch.randn(2, 3, 7, 5).contiguous(memory_format=torch.channels_last)
    inputs = (torch.randn(6, 4).T, image, torch.tensor([0, 2]), torch.randn(3, 3, 2, 2))
    write(out, "operators.txt", readable(make_fx(operators, tracing_mode="fake")(*inputs)))
    gate = torch.export.export(Gate(), (torch.randn(2, 4),))
    write(out, "gate.program.txt", str(gate))
    write_export(out, "gate", _export_forward_backward(gate))
    shapes = {"x": {0: torch.export.Dim.AUTO}}
    write_export(out, "branch", torch.export.export(Branch(), (x.detach(),), dynamic_shapes=shapes))


if __name__ == "__main__":
    main()
