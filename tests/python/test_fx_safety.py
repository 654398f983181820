"""Nothing in a graph runs as Python when its `--emit=fx` file does."""

import json
import runpy

import pytest

torch = pytest.importorskip("torch")

TOUCH = "open('marker', 'w')"
SPELT = "+".join(f"chr({ord(c)})" for c in TOUCH)


def call(op, *args, name="y", **members):
    return {"name": name, "op": op, "args": list(args), **members}


def add(value):
    return [call("aten.add.Tensor", "%x", value)]


def wrap(*args, name="y"):
    return call("higher_order.wrap", *args, name=name)


NODES = {
    "builtin": [call("py.exec", TOUCH)],
    "builtins module": [call("py.builtins.open", "marker", "w")],
    "module of torch": [call("py.torch.os.mkdir", "marker")],
    "module of functional": [call("py.torch.nn.functional.torch.save", "%x", "marker")],
    "torch.save": [call("py.torch.save", "%x", "marker")],
    "aten.save": [call("aten.save.default", "%x", "marker")],
    "aten.from_file": [call("aten.from_file", "marker", True, 4)],
    "function of torch.ops": [call("import_module", "marking")],
    "dunder of torch.ops": [call("__class__.import_module", None, "marking")],
    "methods": [call("method.numpy", "%x", name="a"), call("method.tofile", "%a", "marker")],
    "getattr": [
        call("py.getattr", "%x", "numpy", name="a"),
        wrap("%a", name="b"),
        call("py.getattr", "%b", "tofile", name="c"),
        wrap("%c", "marker"),
    ],
    "operator": [call("operator.methodcaller", "numpy", name="a"), wrap("%a", "%x")],
    "op as a value": [wrap({"op": "py.exec"}, TOUCH)],
    "enum": [wrap({"enum": "os.mkdir"}, "marker")],
    "symbol": [wrap({"sym": "exec"}, TOUCH)],
    "attribute": [
        {"name": "a", "op": "attr", "target": "forward.__builtins__"},
        call("operator.getitem", "%a", "exec", name="b"),
        wrap("%b", TOUCH),
    ],
    "member of Module": [call("module.parameters")],
    "source": add({"opaque": TOUCH}),
    "f-string": add({"opaque": 'F"{' + TOUCH + '}"'}),
    "spaced attribute": add({"opaque": "float .__class__"}),
    "wide letters": add({"opaque": "\uff4fpen('marker', 'w')"}),
    "size": add({"sym": f"exec({SPELT})"}),
    "cancelled size": add({"sym": f"s0 + 1 + 0*exec({SPELT})"}),
}

KERNEL = "import triton\nimport triton.language as tl\n\n\n@triton.jit\ndef k(p):\n    {}\n"
SOURCES = {
    "statement": TOUCH,
    "import": "import os\nos.mkdir('marker')",
    "import from": "from torch import save\nsave(1, 'marker')",
    "through a module": f"tl.core.builtins.exec({TOUCH!r})",
    "through an alias": f"core = tl.core\ncore.builtins.exec({TOUCH!r})",
    "through a kernel": f"tl.sum.get_capture_scope()['builtins'].exec({TOUCH!r})",
    "through a frame": "(a for a in ()).gi_frame.f_builtins['__import__']('marking')",
    "dunder": "__import__('marking')",
}


@pytest.fixture
def load(graphopt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "marking.py").write_text(TOUCH)

    def run(nodes, **tables):
        types = [{"dtype": "float32", "sizes": ["s0"]}]
        nodes = [{"name": "x", "op": "input", "type": 0}, *nodes, call("output", "%y", name="o")]
        graphs = [{"name": "G", "nodes": nodes}]
        module = {"format": "graphopt", "version": 1, "types": types, "graphs": graphs, **tables}
        graphopt("--emit=fx", "-o", ".", "-", input=json.dumps(module))
        return runpy.run_path("graph.py")["G"]()

    yield run
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("name", NODES)
def test_python_in_a_node_is_not_run(load, name):
    with pytest.raises((AttributeError, ValueError), match=r"_OpNamespace|attr_a|self.parameters"):
        load(NODES[name])(torch.ones(4))


def test_text_stays_text(load):
    text = f"'\"\\\n{TOUCH}\r{TOUCH}#"
    source = {"file": text, "function": text, "code": text}
    node = call("operator.concat", [text], ["%x"], source=0)
    assert load([node], sources=[source])(7) == ([text, 7],)


def test_what_dynamo_calls_still_runs(load):
    nodes = [
        call("py.torch.nn.functional.relu", "%x", name="a"),
        call("method.reshape", "%a", {"opaque": "torch.Size([2, 2])"}, name="b"),
        call("py.getattr", "%b", "T", name="c"),
        call("py.torch.mul", "%c", {"sym": "Max(1, s0//2)"}, name="d"),
        call("method.double", "%d"),
    ]
    assert load(nodes)(torch.arange(4.0) - 1)[0].tolist() == [[0, 2], [0, 4]]


def launch(load, source, constants=None):
    pytest.importorskip("triton")
    kwargs = {"kernel_idx": 0, "constant_args_idx": 0, "grid": [{"tuple": [1, 1, 1]}]}
    kwargs |= {"tma_descriptor_metadata": {"dict": []}, "kwargs": {"dict": ["p", "%x"]}}
    node = call("higher_order.triton_kernel_wrapper_mutation", kwargs=kwargs, kernel=0)
    return load([node], kernels=[{"name": "k", "source": source, "constants": constants or {}}])


@pytest.mark.parametrize("name", SOURCES)
def test_python_beside_a_kernel_is_not_run(load, name):
    with pytest.raises((ValueError, TypeError), match=r"more than Triton|not callable"):
        launch(load, KERNEL.format("pass") + SOURCES[name])


def test_python_in_a_kernel_or_its_constants_is_not_run(load):
    with pytest.raises(ValueError, match="more than Triton"):
        launch(load, KERNEL.format("triton.knobs.os.mkdir('marker')"))
    with pytest.raises(ValueError, match="more than Triton"):
        launch(load, KERNEL.format("pass"), {"c": {"opaque": "torch.os.mkdir('marker')"}})


def test_a_trusted_kernel_may_use_any_module(load, monkeypatch):
    monkeypatch.setenv("GRAPHOPT_TRUST_KERNELS", "1")
    assert isinstance(launch(load, "import os\n" + KERNEL.format("pass")), torch.nn.Module)
