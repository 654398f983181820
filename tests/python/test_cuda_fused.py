"""Fused graphs' stubs, run against the stand-in runtime and compared with eager PyTorch."""

import ctypes
import gzip
import importlib.util
import json
import os
import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE / "cuda"), str(HERE.parents[1] / "tools" / "bench" / "cuda")]
triton = pytest.importorskip("triton", "3.7", "older interpreters cannot take a bool")

import no_gpu  # noqa: E402
import simulate  # noqa: E402
import stubs  # noqa: E402
import torch  # noqa: E402
import torch.nn.functional as F  # noqa: E402
import triton.language as tl  # noqa: E402

from graphopt.aot import CompileError  # noqa: E402
from graphopt.aot.__main__ import main as aot  # noqa: E402
from graphopt.aot.fuse import attention_kernels, fuse, small_kernels  # noqa: E402
from graphopt.kernels import interpreted  # noqa: E402

pytestmark = pytest.mark.skipif(not stubs.toolkit(), reason="the CUDA toolkit is not installed")
slow = pytest.mark.skipif(not os.getenv("GRAPHOPT_SLOW"), reason="set GRAPHOPT_SLOW=1")
GPT = HERE.parents[1] / "testdata/models/gpt-fused.json.gz"


class Stubs:
    """A fused module's stubs, linked with driver.c and the stand-in."""

    def __init__(self, module, folder, *options):
        self.module, self.folder = module, folder
        (folder / "fused.json").write_text(json.dumps(module))
        emit = [os.environ["GRAPHOPT"], "--emit=cuda", f"--report={folder}/report.json", *options]
        stubs.call(*emit, folder / "fused.json", "-o", folder)
        self.figures = json.loads((folder / "report.json").read_text())["cuda"]
        self.simulator = simulate.Simulator(folder, module)

    def arguments(self, config):
        return list(map(str, [self.folder, config, *self.sizes]))

    def write(self, named, sizes):
        self.sizes, self.positions = sizes, {}
        graphs = [graph for graph in self.module["graphs"] if graph["slot"] != "subgraph"]
        for half, graph in enumerate(graphs[-2:]):
            for position, node in enumerate(n for n in graph["nodes"] if n["op"] == "input"):
                name = node.get("target", node["name"])
                if name in named and name not in self.positions:
                    named[name].detach().numpy().tofile(self.folder / f"in-{half}-{position}")
                    self.positions[name] = position

    def run(self, named, *sizes):
        self.write(named, sizes)
        return self.simulator.run(self)

    def check(self, file, expected):
        got = stubs.read_tensor(self.folder / file, expected)
        torch.testing.assert_close(got, expected.detach(), rtol=1e-3, atol=2e-6, msg=file)

    def check_step(self, loss, named):
        self.check("out-0-0", loss)
        weights = {name: tensor for name, tensor in named.items() if tensor.requires_grad}
        for name, gradient in zip(
            weights, torch.autograd.grad(loss, weights.values()), strict=True
        ):
            self.check(f"out-1-{self.positions[name]}", gradient)


@triton.jit
def uniform(out, seed, COUNT: tl.constexpr):
    tl.store(out + tl.arange(0, COUNT), tl.rand(tl.load(seed), tl.arange(0, COUNT)))


def inductors_dropout(seed, count):
    """F.dropout with the masks that Inductor's kernels draw, for each of `count` calls."""
    seeds = torch.empty(count, dtype=torch.int64)
    with interpreted():
        small_kernels.draw_seeds[(1,)](seeds, seed, 0, count, 128)
    remaining = list(seeds.split(1))

    def dropout(x, p):
        draws = torch.empty(x.shape)
        with interpreted():
            uniform[(1,)](draws, remaining.pop(0), x.numel())
        return x * (draws > p) / (1 - p)

    return dropout


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    return Stubs(stubs.read_module(GPT), tmp_path_factory.mktemp("gpt"), "--cuda-workspace-outputs")


def gpt_inputs(batch):
    spec = importlib.util.spec_from_file_location("example", stubs.EXAMPLES / "gpt.py")
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    torch.manual_seed(0)
    model = example.Gpt()
    named = {f"model.{name}": weight for name, weight in model.named_parameters()}
    named["text"] = torch.randint(example.VOCABULARY, (batch, example.CONTEXT + 1))
    named |= {"seed": torch.tensor([7]), "tangents_1": torch.ones(())}
    return lambda: example.loss_of(model, named["text"]), named


@slow
def test_the_gpt_has_eagers_loss_and_gradients(gpt):
    loss, named = gpt_inputs(2)
    gpt.run(named, 2)
    with mock.patch.object(F, "dropout", inductors_dropout(named["seed"], 2)):
        gpt.check_step(loss(), named)


def test_the_gpt_runs_with_no_callbacks(gpt):
    """The kernels are not interpreted, but each argument is checked."""
    with mock.patch.object(gpt.simulator, "interpret") as interpret:
        calls = gpt.run(gpt_inputs(3)[1], 3)
    assert interpret.call_count == gpt.figures["launches"] > 40
    assert gpt.figures["callbacks"] == 0
    assert sum(call.startswith("matmul") for call in calls) == gpt.figures["library_calls"] == 27
    assert sorted(path.name for path in gpt.folder.glob("*.c")) == ["graph.c", "graph_cublas.c"]


@pytest.mark.parametrize(
    ("arch", "batch", "message"),
    [
        (90, 1, "fused for sizes with s"),
        (80, 2, "compiled for sm_90, but the device is sm_80"),
        (100, 2, "compiled for sm_90, but the device is sm_100"),
    ],
)
def test_another_size_or_device_is_refused(gpt, capfd, arch, batch, message):
    gpt.write(gpt_inputs(batch)[1], [batch])
    device = ctypes.c_int.in_dll(gpt.simulator.library, "stand_in_arch")
    device.value = arch
    with pytest.raises(AssertionError):
        gpt.simulator.run(gpt)
    device.value = 90
    assert message in capfd.readouterr().err
    assert (
        b"launch" not in (ctypes.c_char * 65536).in_dll(gpt.simulator.library, "stand_in_log").value
    )


def test_the_example_trains_and_exchanges_weights(graphopt, tmp_path):
    """The stand-in runs no kernel here, so the weights come back as they went in."""
    safetensors = pytest.importorskip("safetensors.torch")
    for name in ("gpt", "adamw"):
        graph = GPT.with_name(f"{name}-fused.json.gz")
        graphopt("--emit=cuda", f"--cuda-name={name}", graph, "-o", tmp_path / name)
    sources = [stubs.EXAMPLES / "train_gpt.c", *tmp_path.glob("*/*.c"), simulate.stand_in()]
    folders = [f"-I{tmp_path}/gpt", f"-I{tmp_path}/adamw", f"-isystem{stubs.toolkit()}/include"]
    stubs.call(
        "cc", *stubs.WARNINGS, *folders, *sources, "-o", tmp_path / "train", "-lcjson", "-lm"
    )
    if shutil.which("clang-tidy"):  # scripts/lint has no stubs to check it with
        stubs.call("clang-tidy", "--quiet", sources[0], "--", *folders)
    named = gpt_inputs(2)[1]
    weights = {k.removeprefix("model."): w.detach() for k, w in named.items() if w.requires_grad}
    initial, trained = tmp_path / "initial", tmp_path / "trained"

    def train(weights, cut=0):
        data = safetensors.save(weights, {"format": "pt"})
        initial.write_bytes(data[: len(data) - cut])
        return stubs.call(tmp_path / "train", __file__, initial, trained, 1, 2)

    assert train(weights).startswith("step 0: loss")
    torch.testing.assert_close(safetensors.load_file(trained), weights, rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="cut short"):
        train(weights, cut=4)
    with pytest.raises(RuntimeError, match="positions: its dtype or size"):
        train(weights | {"positions": weights["positions"].int()})
    with pytest.raises(RuntimeError, match="lacks some"):
        train({"positions": weights["positions"]})


def test_what_a_fused_file_cannot_do_is_named(graphopt, tmp_path, capsys):
    def refusal(*options, status=2):
        return graphopt(*options, GPT, "-o", tmp_path / "out", status=status).stderr

    assert "no kernel has been compiled for sm_80" in refusal("--emit=cuda", "--cuda-arch=sm_80")
    assert "run the passes before" in refusal("--passes=partition")
    assert "overwrites a saved value" in refusal("--emit=cuda", "--cuda-retain-saved", status=1)
    assert not list(tmp_path.glob("out/*.c"))
    assert aot(["--arch=sm_80", str(GPT), "-o", str(tmp_path / "a.json")]) == 2
    assert "run --fuse on the other" in capsys.readouterr().err
    with mock.patch.object(torch.cuda, "is_available", lambda: False):
        assert aot(["--fuse", str(GPT), "-o", str(tmp_path / "a.json")]) == 2
    assert "--fuse needs the GPU" in capsys.readouterr().err


def test_a_limit_is_checked_to_the_byte(graphopt, gpt, tmp_path):
    job = ["--emit=cuda", "--cuda-workspace-outputs", GPT, "-o", tmp_path]
    needed = gpt.figures["workspace_bytes"]
    assert "1 B over --max-peak" in graphopt(*job, f"--max-peak={needed - 1}B", status=1).stderr
    assert "warning" not in graphopt(*job, f"--max-peak={needed}B").stderr


def test_a_fused_file_survives_a_round_trip(graphopt, tmp_path):
    graphopt(GPT, "-o", tmp_path)
    again = json.loads((tmp_path / "graph.json").read_text())
    assert (
        again["fused"]
        and again["unfused"] == json.loads(gzip.decompress(GPT.read_bytes()))["unfused"]
    )


def fused(function, inputs, folder, *passes, dynamic=False):
    graph = stubs.capture(function, inputs, dynamic, folder)
    if passes:
        stubs.call(os.environ["GRAPHOPT"], *passes, graph, "-o", folder)
        graph = folder / "graph.json"
    with no_gpu.pretending():
        return fuse(json.loads(graph.read_text()), jobs=1)


@torch.library.custom_op("fused_test::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2


halve.register_fake(torch.empty_like)


def test_odd_products_a_write_a_constant_and_a_callback(tmp_path, capfd):
    def function(x, w, total):
        total += torch.tensor([1.0, 2.0, 3.0] * 2) if len(x) % 2 == 1 else 0
        product = torch.addmm(w[:, :1], w[:, ::2], w[::2], beta=2)
        return halve(torch.baddbmm(product, x, x.mT, beta=0.5, alpha=3))

    named = {"x": torch.randn(3, 6, 4), "w": torch.randn(6, 6), "total": torch.randn(6)}
    built = Stubs(fused(function, stubs.placed(named, "cpu"), tmp_path, dynamic=True), tmp_path)
    assert built.figures["callback_ops"] == ["fused_test.halve.default"]
    named["x"] = torch.randn(5, 6, 4)
    built.run(named, 5)
    built.check("out-0-0", function(**named))
    built.check(f"after-0-{built.positions['total']}", named["total"])
    with pytest.raises(AssertionError):
        built.run(named | {"x": torch.randn(4, 6, 4)}, 4)
    assert re.search(r"fused for sizes with Eq.Mod.s\d+, 2., 1", capfd.readouterr().err)


def test_a_custom_op_need_not_be_defined_where_it_is_fused(tmp_path):
    @torch.library.custom_op("fused_test::count", mutates_args=["calls"])
    def count(x: torch.Tensor, calls: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return x.sum(0), x * 2

    count.register_fake(lambda x, calls: (x.sum(0), x * 2))
    named = {"x": torch.randn(3, 4), "calls": torch.zeros(1)}
    graph = stubs.capture(lambda x, calls: count(x, calls), named, False, tmp_path)
    with no_gpu.pretending():
        module = fuse(json.loads(graph.read_text().replace("fused_test", "elsewhere")), jobs=1)
    (tmp_path / "fused.json").write_text(json.dumps(module))
    stubs.call(os.environ["GRAPHOPT"], "--emit=cuda", tmp_path / "fused.json", "-o", tmp_path)
    header = (tmp_path / "graph.h").read_text()
    assert "graphopt_callback elsewhere_count;" in header
    assert re.search(r"calls;.*overwritten.*output_0;.*f32.4.*output_1;.*f32.3, 4", header, re.S)


@slow
def test_a_plan_that_recomputes_needs_less_workspace(tmp_path):
    def function(x, w):
        for _ in range(8):
            x = (x @ w).sin()
        return x.square().mean()

    named = {"x": torch.randn(512, 16), "w": (torch.randn(16, 16) / 4).requires_grad_()}
    sizes = []
    for limit in ([], ["--max-peak=350KiB"]):
        folder = tmp_path / str(len(limit))
        built = Stubs(fused(function, named, folder, "--passes=partition", *limit), folder)
        built.run(named | {"tangents_1": torch.ones(())})
        built.check_step(function(**named), named)
        sizes.append((built.figures["workspace_bytes"], built.figures["library_calls"]))
    assert sizes[1][0] < sizes[0][0] and sizes[1][1] > sizes[0][1]


@slow
def test_a_users_kernel_is_fused_with_the_rest(tmp_path):
    import functions

    program = functions.PROGRAMS["gated_mlp"]
    named = program.inputs(program.batches[0])
    module = fused(program.function, named, tmp_path, "--passes=narrow-writes,reinplace,partition")
    with interpreted():
        case = stubs.Case(program.function, named, module, tmp_path / "case")
    built = Stubs(module, tmp_path)
    built.simulator.run(case)
    case.check(1e-3)
    assert built.figures["callbacks"] == 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x]), "runs a subgraph"),
        (lambda x: x[x > 0], "depends on data"),
    ],
)
def test_what_cannot_be_fused_is_named(tmp_path, function, message):
    with pytest.raises(CompileError, match=message):
        fused(function, {"x": torch.randn(4)}, tmp_path)


@pytest.mark.parametrize("name", ["cublas", "cudnn"])
def test_library_files_build_as_c99_and_cpp(graphopt, tmp_path, name):
    def tensor(*sizes):
        strides = list(torch.empty(sizes).stride())
        return {"dtype": "float32", "sizes": list(sizes), "strides": strides, "offset": 0}

    options = [None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1]
    call = {"op": "aten.convolution.default", "args": ["%x", "%x", *options], "type": 1}
    types = [tensor(2, 2, 3, 3), tensor(2, 2, 1, 1)]
    if name == "cublas":
        call = {"op": "aten.mm.out", "args": ["%x", "%x"], "kwargs": {"out": "%y"}, "type": 1}
        types = [tensor(2, 2)] * 2
    nodes = [{"name": n, "op": "input", "type": i} for i, n in enumerate("xy")]
    nodes += [{"name": "z", **call}, {"name": "output", "op": "output", "args": ["%z"]}]
    graph = {"slot": "main", "kind": "plain", "name": "G", "nodes": nodes}
    module = {"format": "graphopt", "version": 1, "fused": True, "types": types, "graphs": [graph]}
    graphopt("--emit=cuda", "--cuda-name=net", "-", "-o", tmp_path, input=json.dumps(module))
    sources = sorted(tmp_path.glob("*.c"))
    assert [path.name for path in sources] == ["net.c", f"net_{name}.c"]
    flags = [*stubs.WARNINGS, f"-isystem{stubs.toolkit()}/include", *stubs.pip_headers()]
    stubs.call("cc", "-std=c99", *flags, "-fsyntax-only", *sources)
    stubs.call("c++", "-std=c++11", "-xc++", *flags, "-fsyntax-only", *sources)


def attend(q, k, v, bias, causal, dropout=0.0, seed=None, blocks=(16, 32)):
    """Our three kernels, in Triton's interpreter. Returns the output and a backward."""
    batch, heads, length, width = q.shape
    values = {"q": q, "k": k, "v": v, "bias": bias, "seed": seed}
    values |= {"out": q.new_empty(*q.shape[:3], v.shape[3])}
    values |= {"lse": torch.empty(q.shape[:3]), "delta": torch.empty(q.shape[:3])}
    values |= {"heads": heads, "n_queries": length, "n_keys": k.shape[2], "diagonal": causal or 0}
    values |= {"GROUP": heads // k.shape[1], "WIDTH": width, "VALUE_WIDTH": v.shape[3]}
    values |= {"SCALE": 0.3, "CAUSAL": causal is not None, "DROPOUT": dropout}
    values |= {"QUERIES": blocks[0], "KEYS": blocks[1]}

    def launch(kernel, programs):
        given = {name: values.get(name) for name in kernel.arg_names}
        for name in given:
            if (
                tensor := values.get(name.removesuffix("_strides"))
            ) is not None and name not in values:
                given[name] = tensor.stride()
        with interpreted():
            kernel[(programs,)](**given)

    def backward(dout):
        made = {
            f"d{n}": torch.zeros(values[n].shape)
            for n in ("q", "k", "v", "bias")
            if values[n] is not None
        }
        values.update(made, dout=dout)
        launch(
            attention_kernels.attention_queries_backward,
            batch * heads * triton.cdiv(length, blocks[0]),
        )
        launch(
            attention_kernels.attention_keys_backward,
            batch * k.shape[1] * triton.cdiv(k.shape[2], blocks[1]),
        )
        return list(made.values())

    launch(attention_kernels.attention_forward, batch * heads * triton.cdiv(length, blocks[0]))
    return values["out"], backward


@pytest.mark.parametrize(
    ("causal", "biased", "dropout", "blocks"),
    [
        (0, False, 0.0, (32, 16)),
        (None, True, 0.0, (16, 32)),
        (7, False, 0.25, (16, 32)),
        (-20, True, 0.0, (16, 16)),
    ],
)
def test_attention_kernels(causal, biased, dropout, blocks):
    torch.manual_seed(0)
    n_queries, n_keys, seed = 37, 44, torch.tensor([5])
    q, k = torch.randn(1, n_queries, 2, 12).transpose(1, 2), torch.randn(1, 1, n_keys, 12)
    inputs = [q, k, torch.randn(1, 1, n_keys, 20), *[torch.randn(1, 2, n_queries, n_keys)][:biased]]
    bias = inputs[3] if biased else None
    if biased:
        bias[:, :, 30, :] = bias[:, :, 31, :32] = -torch.inf
        bias[:, :, 32, :32] = torch.finfo().min if causal is None else 0
    out, backward = attend(*inputs[:3], bias, causal, dropout, seed, blocks)
    kept = torch.ones(())
    if dropout:  # values that are the identity show the weights
        kept = attend(q, k, torch.eye(n_keys)[None, None], None, None, dropout, seed)[0] > 0
        assert abs(kept.float().mean() - (1 - dropout)) < 0.03 and not kept[0, 0].equal(kept[0, 1])
    q, k, v, *added = (x.requires_grad_() for x in inputs)
    scores = q @ k.mT * 0.3 + sum(added)
    if causal is not None:
        scores = scores.masked_fill(~torch.ones(n_queries, n_keys).tril(causal).bool(), -torch.inf)
    expected = torch._safe_softmax(scores, -1) * kept / (1 - dropout) @ v
    dout = torch.randn_like(expected)
    torch.testing.assert_close(out, expected, rtol=1e-4, atol=1e-5)
    gradients = list(torch.autograd.grad(expected, inputs, dout))
    torch.testing.assert_close(backward(dout), gradients, rtol=1e-4, atol=1e-5)
