"""CUDA stubs, built with the toolkit's headers and run against a stand-in for its runtime."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE / "cuda"), str(HERE.parents[1] / "tools" / "bench" / "cuda")]
pytest.importorskip("triton", "3.7", "older interpreters cannot take a bool")

import functions  # noqa: E402
import simulate  # noqa: E402
import stubs  # noqa: E402
import torch  # noqa: E402

from graphopt.kernels import interpreted  # noqa: E402

pytestmark = pytest.mark.skipif(not stubs.toolkit(), reason="the CUDA toolkit is not installed")
INCLUDE = f"-isystem{stubs.toolkit()}/include"


class Built:
    def __init__(self, program, folder, passes=stubs.PASSES):
        self.program, self.folder, self.runs = program, folder, 0
        inputs = program.inputs(program.batches[0])
        self.graph = stubs.capture(program.function, inputs, len(program.batches) > 1, folder)
        self.module = stubs.write_stubs(os.environ["GRAPHOPT"], self.graph, "sm_90", folder, passes)
        self.simulator = simulate.Simulator(folder, self.module)
        self.figures = json.loads((folder / "report.json").read_text())["cuda"]

    def run(self, batch, config=0):
        """Compares with eager PyTorch, and returns the runtime calls."""
        self.runs += 1
        folder = self.folder / f"run-{self.runs}"
        with interpreted():
            case = stubs.Case(
                self.program.function, self.program.inputs(batch), self.module, folder
            )
        calls = self.simulator.run(case, config)
        case.check(self.program.tolerance)
        return calls


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    made = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        torch.manual_seed(0)

        def get(name):
            if name not in made:
                made[name] = Built(functions.PROGRAMS[name], tmp_path_factory.mktemp(name))
            return made[name]

        yield get


def run_c(folder, body):
    """Builds and runs statements beside the stubs. EXPECT checks a status and its message."""
    source = folder / "main.c"
    source.write_text(
        '#include "graph.h"\n#include <stdio.h>\n#include <string.h>\n'
        "extern char stand_in_log[]; extern int stand_in_arch;\n"
        '#define CHECK(ok) if (!(ok)) return printf("%s: %s", #ok, ctx.error), 1\n'
        "#define EXPECT(call, status, text) "
        "CHECK((call) == GRAPHOPT_STUB_##status && strstr(ctx.error, text))\n"
        "int main(void) {\n graph_context ctx; void *memory; cudaMalloc(&memory, 1 << 20);\n"
        f" float *p = memory; CHECK(!graph_load(&ctx)); stand_in_log[0] = 0;\n{body}\n"
        " graph_unload(&ctx); (void)p; return 0;\n}\n"
    )
    stubs.call(stubs.build(folder, "main", [source, simulate.stand_in()], []))


def test_softmax_is_two_launches_at_any_batch_size(built):
    softmax = built("softmax")
    for batch in (8, 3, 1):
        assert softmax.run(batch) == [
            f"launch softmax_{half} grid={batch},1,1 threads=128 cluster=1 shared=16 stream=1"
            for half in ("forward", "backward")
        ]
    assert softmax.figures["workspace_bytes"] == 0


def test_gated_mlp_puts_kernels_between_cublas_products(built):
    calls = [call.split()[call.startswith("launch")] for call in built("gated_mlp").run(48)]
    assert calls[:3] == ["gemm", "gate_forward", "gemm"]
    assert sorted(calls[3:]) == ["gate_backward", *["gemm"] * 4]


def test_each_config_has_its_grid_and_shared_memory(built):
    first, second = (built("large_tiles").run(384, config)[0] for config in (0, 1))
    assert "grid=3,1,1 threads=256" in first and "grid=6,2,1 threads=128" in second
    assert int(re.search(r"shared=(\d+)", first)[1]) > 48 * 1024


def test_copies_fills_constants_and_unaligned_views(built):
    moves = built("moves")
    for batch in (6, 11):
        assert {call.split()[0] for call in moves.run(batch)} == {"launch", "memcpy", "memset"}
    assert moves.figures["callbacks"] == 0


def test_scratch_memory_and_clusters(built):
    first, second = built("hopper").run(128)
    assert "double_tiles grid=4,1,1" in first
    assert "increment grid=8,1,1 threads=128 cluster=2" in second


def block(x, w, gain):
    h = torch.nn.functional.layer_norm(x, (8,), gain) @ w
    q, k, v = h.view(x.size(0), 3, 8).unbind(1)
    mixed = torch.cat([(q @ k.t()).softmax(-1) @ v, x[:, 2:6].sin()], 1)
    return mixed.sum(1) * 0.5, mixed.max(0).values


def test_callbacks_get_their_arguments_in_a_shared_workspace(built, tmp_path):
    def inputs(batch):
        shapes = {"x": (batch, 8), "w": (8, 24), "gain": (8,)}
        return {name: torch.randn(shape, requires_grad=True) for name, shape in shapes.items()}

    model = Built(functions.Program(block, inputs, (5, 0), 1e-3), tmp_path)
    for batch in (5, 2, 90):
        model.run(batch)
    assert model.figures["workspace_bytes"] < 256 * model.figures["buffers"]


def test_bad_arguments_are_refused_before_any_launch(built):
    run_c(
        built("softmax").folder,
        """
        graph_sizes sizes = {4}, zero = {0}, vast = {INT64_MAX};
        graph_forward_inputs in = {p}, odd = {p + 1}, missing = {NULL};
        graph_forward_outputs out = {p + 1024};
        graph_backward_inputs dy = {p + 2048};
        graph_backward_outputs dx = {p + 3072};
        graph_saved saved;
        int64_t grid[3] = {1, 70000, 1}, empty[3] = {0, 1, 1};
        #define FORWARD(sizes, in) graph_forward(&ctx, sizes, in, &out, &saved, NULL, 0, NULL)
        EXPECT(FORWARD(&sizes, &odd), BAD_ARGUMENT, "must be aligned to 16 bytes");
        EXPECT(FORWARD(&sizes, &missing), BAD_ARGUMENT, "is NULL");
        EXPECT(FORWARD(&zero, &in), BAD_ARGUMENT, "sizes");
        EXPECT(FORWARD(&vast, &in), BAD_ARGUMENT, "sizes");
        CHECK(graph_workspace_bytes(NULL) == SIZE_MAX);
        EXPECT(graph_backward(&ctx, &saved, &dy, &dx, NULL), BAD_ARGUMENT, "saved");
        #define LAUNCH(n, grid, y) graph_launch_softmax_forward(&ctx, n, grid, p, y, 9, NULL)
        EXPECT(LAUNCH(0, empty, p + 1), BAD_ARGUMENT, "y_ptr");
        EXPECT(LAUNCH(1, empty, p), BAD_ARGUMENT, "config 1");
        EXPECT(LAUNCH(0, grid, p), BAD_ARGUMENT, "grid");
        CHECK(!LAUNCH(0, empty, p));
        CHECK(!stand_in_log[0]);
        CHECK(!FORWARD(&sizes, &in) && !graph_backward(&ctx, &saved, &dy, &dx, NULL));
        EXPECT(graph_backward(&ctx, &saved, &dy, &dx, NULL), BAD_ARGUMENT, "used them up");
        graph_unload(&ctx);
        EXPECT(FORWARD(&sizes, &in), BAD_ARGUMENT, "not loaded");
        stand_in_arch = 80;
        EXPECT(graph_load(&ctx), BAD_ARGUMENT, "compiled for sm_90, but the device is sm_80");
        """,
    )


def test_specialised_values_are_checked(built):
    run_c(
        built("large_tiles").folder,
        """
        int64_t grid[3] = {1, 1, 1};
        #define LAUNCH(a, b) graph_launch_product(&ctx, 0, grid, p, p, p, a, b, 16, 1, 16, 16, NULL)
        EXPECT(LAUNCH(24, 1), BAD_ARGUMENT, "a_strides must be a multiple of 16");
        EXPECT(LAUNCH(32, 2), BAD_ARGUMENT, "must be 1");
        CHECK(!stand_in_log[0] && !LAUNCH(32, 1));
        """,
    )


def test_a_missing_callback_is_named_before_any_launch(built):
    run_c(
        built("gated_mlp").folder,
        """
        graph_forward_inputs in = {p, p, p};
        graph_forward_outputs out = {p};
        graph_saved saved;
        size_t bytes = graph_workspace_bytes(NULL);
        #define FORWARD(bytes) graph_forward(&ctx, NULL, &in, &out, &saved, p, bytes, NULL)
        EXPECT(FORWARD(bytes - 1), BAD_ARGUMENT, "the workspace has");
        EXPECT(FORWARD(bytes), MISSING_CALLBACK, "aten.mm.default");
        CHECK(!stand_in_log[0]);
        """,
    )


def test_the_example_links_with_the_real_libraries(built):
    flags = [f"-L{stubs.toolkit()}/lib64", "-lcudart", "-lcublas"]
    example = [stubs.EXAMPLES / "train_step.c"]
    assert stubs.build(built("gated_mlp").folder, "train_step", example, flags).exists()


@pytest.mark.skipif(not shutil.which("clang-tidy"), reason="clang-tidy is not installed")
def test_sources_that_need_stubs_pass_clang_tidy(built):
    """scripts/lint has no graph.h to check these with."""
    examples = [stubs.EXAMPLES / name for name in ("cublas_mm.c", "train_step.c")]
    for name, sources in (
        ("gated_mlp", [*examples, stubs.HERE / "driver.c"]),
        ("softmax", [stubs.HERE / "host_time.c"]),
    ):
        command = ["clang-tidy", "--quiet", *sources, "--"]
        command += stubs.compile_flags(built(name).folder)
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


def check_syntax(source):
    for language in (["cc", "-std=c99"], ["c++", "-std=c++11", "-xc++"]):
        stubs.call(*language, *stubs.WARNINGS, INCLUDE, "-fsyntax-only", source)


@pytest.mark.parametrize("name", ["large_tiles", "moves", "hopper"])
def test_stubs_are_clean_c_and_cpp(built, name):
    check_syntax(built(name).folder / "graph.c")


def test_a_whole_model_compiles_and_fits_its_bound(graphopt, root, tmp_path):
    model = root / "testdata" / "models" / "gpt.json"
    graphopt("--passes=reinplace,partition", "--emit=cuda", model, "-o", tmp_path)
    check_syntax(tmp_path / "graph.c")
    bench = root / "tools/bench/workspace.py"
    stubs.call(sys.executable, bench, "--graphopt", os.environ["GRAPHOPT"], model)


def test_the_move_kernel_assembles(root, tmp_path):
    ptx = root / "src" / "write" / "cuda" / "runtime" / "move.ptx.in"
    (tmp_path / "move.ptx").write_text(ptx.read_text())
    stubs.call(
        stubs.toolkit() / "bin" / "ptxas",
        "-arch=sm_90",
        tmp_path / "move.ptx",
        "-o",
        tmp_path / "a",
    )
    assert (tmp_path / "a").read_bytes().startswith(b"\x7fELF")


def test_from_a_text_dump_every_launch_is_a_callback(built, graphopt, tmp_path):
    graphopt("--emit=fx", built("softmax").graph, "-o", tmp_path)
    graphopt("--passes=partition", "--emit=cuda", tmp_path / "graph.py", "-o", tmp_path)
    assert len(re.findall(r"callback triton_kernel_\d+;", (tmp_path / "graph.h").read_text())) == 2
    check_syntax(tmp_path / "graph.c")


def test_names_cannot_break_out(graphopt, tmp_path):
    nasty = '*/ #error "%s%n\\\n??/ /* \u202e'
    names = ["int", "NULL", "template", "ctx", "errno", "go_fail", "graph_run", "v_int", "__FILE__"]
    nodes = [{"name": name, "op": "input", "type": 0, "target": nasty} for name in names]
    nodes += [
        {"name": "stream", "op": "a.b.c", "args": [f"%{n}" for n in names], "type": 0, "source": 0},
        {"name": "args", "op": "a_b.c", "args": ["%stream"], "kwargs": {nasty: nasty}, "type": 0},
        {"name": "output", "op": "output", "args": ["%args", "%int", "%int"]},
    ]
    module = {
        "format": "graphopt",
        "version": 1,
        "types": [{"dtype": "float32", "sizes": ["EOF", "in"], "strides": ["in", 1], "offset": 0}],
        "sources": [{"file": nasty, "line": 1, "code": nasty}],
        "graphs": [{"slot": "main", "kind": "plain", "name": "G", "nodes": nodes}],
    }
    graphopt("--emit=cuda", "-", "-o", tmp_path, input=json.dumps(module))
    check_syntax(tmp_path / "graph.c")


def test_two_graphs_share_a_program(built, graphopt, tmp_path):
    for name in ("softmax", "moves"):
        source = built(name).folder / "graph.json"
        graphopt("--emit=cuda", f"--cuda-name={name}", source, "-o", tmp_path)
    (tmp_path / "main.c").write_text(
        '#include "softmax.h"\n#include "moves.h"\n'
        "int main(void) { softmax_context a; moves_context b;"
        " return softmax_load(&a) || moves_load(&b); }\n"
    )
    stubs.call("cc", INCLUDE, *tmp_path.glob("*.c"), simulate.stand_in(), "-o", tmp_path / "both")
    assert stubs.call(tmp_path / "both") == ""


def aot(*args, status=0):
    command = [sys.executable, "-m", "graphopt.aot", *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr


def test_aot_compiles_in_parallel_and_then_from_its_cache(built, graphopt, tmp_path):
    command = [built("gated_mlp").graph, "--arch=sm_80", "-j2", f"--cache={tmp_path}/cache", "-o"]
    assert "[2/2] compiled gate_" in aot(*command, tmp_path / "first.json")
    assert aot(*command, tmp_path / "second.json").count("cached") == 2
    assert (tmp_path / "first.json").read_text() == (tmp_path / "second.json").read_text()
    for kernel in json.loads(graphopt(tmp_path / "first.json").stdout)["kernels"]:
        assert ".target sm_80" in kernel["compiled"][0]["configs"][0]["ptx"]
    graphopt("--passes=partition", "--emit=cuda", tmp_path / "first.json", "-o", tmp_path)
    newer_device = 'CHECK(!graph_load(&ctx) && strstr(stand_in_log, "load ptx"));'
    run_c(tmp_path, "graph_unload(&ctx);" + newer_device)
    done = graphopt("--emit=cuda", "--cuda-arch=sm_90", tmp_path / "first.json", status=2)
    assert "no kernel has been compiled for sm_90" in done.stderr


def test_aot_leaves_its_output_alone_on_bad_input(built, tmp_path):
    (tmp_path / "out.json").write_text("kept")
    (tmp_path / "dump.txt").write_text("def forward(self): ...")
    output = ["-o", tmp_path / "out.json"]
    assert "not JSON" in aot(tmp_path / "dump.txt", "--arch=sm_90", *output, status=2)
    assert "not an architecture" in aot(built("softmax").graph, "--arch=h100", *output, status=2)
    assert (tmp_path / "out.json").read_text() == "kept"
