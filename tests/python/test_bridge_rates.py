"""The planner gets the device's rates, and Inductor keeps to the order that it chose."""

import types

import pytest
from bridge_support import randn, running
from torch._inductor import config

import graphopt
from graphopt.torch.rates import gpu_rates


def test_an_h100_is_near_its_preset():
    h100 = types.SimpleNamespace(
        name="NVIDIA H100 80GB HBM3",
        major=9,
        minor=0,
        multi_processor_count=132,
        clock_rate=1_980_000,
        memory_clock_rate=2_619_000,
        memory_bus_width=5120,
    )
    rates = [float(rate) for rate in gpu_rates(h100).split(",")]
    assert rates == pytest.approx([650, 45, 325, 1300, 2700], rel=0.12)


@pytest.mark.parametrize(
    ("dtype", "options", "tflops"),
    [
        ("bf16", {}, 8),
        ("f32", {}, 1),
        ("f32", {"tf32": "matmul"}, 4),
        ("f32", {"tf32": "convolution"}, 1),
        ("f64", {"tf32": "matmul"}, 1),
        ("f8e4m3fn", {}, 16),
        ("bf16", {"device": "a100"}, 210),
    ],
)
def test_each_dtype_has_its_rate(dtype, options, tflops):
    kind = f'"{dtype}[4096, 4096][4096, 1]cuda:0"'
    with graphopt.Module({"frontier": True, "device-rates": "8,1,4,16,3000", **options}) as module:
        module.read(f"""
def forward(self, x: {kind}, tangents_1: {kind}):
    mm: {kind} = torch.ops.aten.mm.default(x, x)
    return (mm, tangents_1)
""")
        module.run("partition")
        frontier = module.report()["frontier"]
    assert frontier["forward_flops"] / frontier["forward_seconds"] == pytest.approx(tflops * 1e12)


@pytest.mark.parametrize("rates", ["1,2,3,4", "1,2,3,4,5,", "1,2,0,4,5", "fast"])
def test_bad_rates_are_refused(rates, root):
    with graphopt.Module({"frontier": True, "device-rates": rates}) as module:
        module.read_file(root / "testdata/models/gpt.json")
        with pytest.raises(graphopt.Error, match="five rates"):
            module.run("partition")


def test_a_limit_takes_the_rates_of_the_device():
    with running(max_saved="1GiB") as run:
        run.compile(lambda x: (x @ x).sin())(x := randn(8, 8, grad=True))
    device = run.session.reports[-1]["partition"]["limit"]["device"]
    assert device == ("custom" if x.is_cuda else "cpu")


@pytest.mark.parametrize(
    ("options", "calls"),
    [({}, ["mm", "mm", "addmm"]), ({"max_peak": "1GiB"}, ["mm", "mm", "mm"])],
)
def test_a_product_does_not_wait_for_a_later_sum_under_a_peak_limit(options, calls):
    """As the gradient of tied embeddings would, with that of the logits held all the while."""

    class Scheduled(BaseException):
        """Ends the compile before any C++."""

    def stop(nodes):
        raise Scheduled([n.node.python_kernel_name.split(".")[-1] for n in nodes if n.is_extern()])

    def program(g, w):
        first = g.sin() @ w
        return first + ((g @ w).cos() @ w).tanh()

    settings = config.patch(_post_fusion_custom_pass=stop, reorder_for_locality=False)
    with settings, running(codegen=True, **options) as run, pytest.raises(Scheduled) as end:
        run.compile(program)(randn(32, 32), randn(32, 32))
    assert end.value.args[0] == calls
