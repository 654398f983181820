"""`python -m graphopt.capture`, and what the JSON holds."""

import base64
import json
import os
import struct
import subprocess
import sys
from unittest import mock

import jsonschema
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

import graphopt
from graphopt import capture, files
from graphopt.fx import encode
from graphopt.fx.sources import dotted, source_of

SCRIPT = """
import sys, torch
f = torch.compile(lambda x: x.sin() * float(sys.argv[1]), backend="aot_eager")
f(torch.ones(3, requires_grad=True)).sum().backward()
f(torch.ones(3))
sys.exit(int(sys.argv[2]))
"""


@pytest.fixture
def captured(tmp_path, root):
    """The JSON of the last graph that a call compiles. The schema and graphopt both accept it."""
    schema = json.loads((root / "schema/graph.schema.json").read_text())

    def run(program, *inputs, backend="aot_eager", **options):
        torch.compiler.reset()
        with capture.capturing(tmp_path) as recorder:
            torch.compile(program, backend=backend, fullgraph=True, **options)(*inputs)
        document = json.loads(recorder.paths[-1].read_text())
        jsonschema.validate(document, schema)
        with graphopt.Module() as module:
            module.read_file(recorder.paths[-1])
            module.run("dce")
        return document

    return run


def nodes(document, op):
    return [node for node in document["graphs"][-1]["nodes"] if node["op"].startswith(op)]


def leaf(*sizes):
    return torch.randn(*sizes, requires_grad=True)


def test_a_script_keeps_its_arguments_and_status(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "graphopt.capture", "-o", "graphs", "train.py", "2.5", "7"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"RANK": "3"}, check=False)
    assert done.returncode == 7
    paths = sorted((tmp_path / "graphs").iterdir())
    assert [path.name for path in paths] == ["rank3-000-joint.json", "rank3-001-inference.json"]
    document = json.loads(paths[0].read_text())
    assert nodes(document, "aten.mul")[0]["args"][1] == {"float": "2.5"}
    assert document["sources"][0]["file"] == "train.py"


def test_a_module(tmp_path, monkeypatch):
    (tmp_path / "captured_module.py").write_text(SCRIPT)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    capture.main(["-o", str(tmp_path), "-m", "captured_module", "1", "0"])
    assert len(list(tmp_path.glob("*.json"))) == 2


@pytest.mark.parametrize("arguments", [[], ["missing.py"], ["-m", "missing_module"]])
def test_bad_usage(tmp_path, arguments):
    with pytest.raises(SystemExit) as stop:
        capture.main(["-o", str(tmp_path), *arguments])
    assert stop.value.code == 2


def test_the_graph_is_written_before_the_partitioner_crashes(tmp_path):
    crash = mock.patch.object(capture, "min_cut_rematerialization_partition", side_effect=KeyError)
    with crash, capture.capturing(tmp_path), pytest.raises(Exception, match="KeyError"):
        torch.compile(lambda x: x.cos())(leaf(3))
    assert nodes(json.loads((tmp_path / "000-joint.json").read_text()), "aten.cos")


def test_pytorchs_caches_hide_nothing(captured, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))

    def program(x):
        return x @ x

    torch.compile(program)(torch.ones(2, 2))
    assert nodes(captured(program, torch.ones(2, 2), backend="inductor"), "aten.mm")


def test_fake_tensors(captured):
    with FakeTensorMode(allow_non_fake_inputs=True):
        model = torch.nn.Linear(1 << 20, 1 << 20)
        document = captured(lambda x: model(x).sin(), torch.randn(2, 1 << 20), backend="inductor")
    assert [1 << 20, 1 << 20] in [entry.get("sizes") for entry in document["types"]]


def test_a_model_has_its_names_tags_and_policies(captured):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList([torch.nn.Linear(4, 4), torch.nn.LayerNorm(4)])

        def forward(self, x):
            return self.layers[1](checkpoint(self.layers[0], x, use_reentrant=False))

    document = captured(Model(), torch.randn(2, 4))
    inputs = {node.get("target"): node.get("flags") for node in nodes(document, "input")}
    assert inputs["layers.0.weight"] == ["static"]
    assert inputs["x"] is None
    assert document["graphs"][-1]["num_fwd_outputs"] == 1
    (product,), (gradient,) = nodes(document, "aten.addmm"), nodes(document, "aten.mm")
    assert (product["tag"], gradient["tag"]) == ("is_forward", "is_backward")
    assert product["policy"] == "prefer_recompute"
    assert "region" in product
    assert document["modules"][product["module"]] == "layers.0"
    assert document["sources"][product["source"]]["code"].startswith("return self.layers[1]")
    assert document["sources"][gradient["source"]]["backward"]
    assert (
        document["types"][nodes(document, "aten.native_layer_norm")[0]["type"]]["kind"] == "tuple"
    )


def test_symbols_offsets_and_shared_inputs(captured):
    base = torch.randn(12)
    document = captured(lambda x, y: x[2:].sin().sum() + y.sum(), base[:7], base[7:], dynamic=True)
    assert {7, 5} <= {symbol["hint"] for symbol in document["symbols"]}
    assert document["types"][nodes(document, "aten.slice")[0]["type"]]["offset"] == 2
    assert [node["storage"] for node in nodes(document, "input") if "storage" in node] == [1, 1]


def test_data_dependent_symbols(captured):
    document = captured(lambda x: x.nonzero().float().sin(), torch.ones(4))
    (node,) = nodes(document, "aten.nonzero")
    assert node["binds"] == document["types"][node["type"]]["sizes"][:1]


def test_writes_are_recorded(captured):
    def program(x):
        y = x.sin()
        y[1:].mul_(2)
        return y.add_(1) - x

    flagged = [n["op"] for n in nodes(captured(program, torch.ones(4)), "aten") if "flags" in n]
    assert flagged == ["aten.mul.Tensor", "aten.add.Tensor"]


def test_subgraphs_and_constants(captured):
    def program(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * torch.tensor([1.5, -2.0]),))

    document = captured(program, torch.ones(2))
    attrs = nodes(document, "attr")
    names = [graph["name"] for graph in document["graphs"] if graph["slot"] == "subgraph"]
    assert [node["subgraph"] for node in attrs if "subgraph" in node] == names != []
    (data,) = [node["data"] for node in attrs if "data" in node]
    assert struct.unpack("<2f", base64.b64decode(data)) == (1.5, -2.0)


def test_custom_ops_and_tokens(captured):
    @torch.library.custom_op("captured::fill_", mutates_args=["x"])
    def fill_(x: torch.Tensor, value: float) -> None:
        x.fill_(value)

    def program(x):
        torch.ops.aten._print("%d")
        fill_(x, float("inf"))

    document = captured(program, torch.ones(2))
    assert document["ops"][0]["schema"] == "captured::fill_(Tensor(a0!) x, float value) -> ()"
    assert nodes(document, "input")[0]["flags"] == ["token"]
    assert nodes(document, "higher_order.with_effects")[0]["args"][2] == {"str": "%d"}


def test_arguments_come_back_as_they_were():
    opaque = [mock.Mock(__repr__=lambda _: "same") for _ in range(2)]
    values = [2**63 - 1, 0.1 + 0.2, -0.0, 1j, "%x", ..., slice(None, 4), (1, [True, None])]
    values += [{"a": torch.bfloat16}, torch.device("cuda:1"), torch.channels_last, torch.strided]
    values += [torch.ops.aten.mm.default, *opaque]
    graph = torch.fx.Graph()
    graph.output(graph.call_function(print, tuple(values)))
    encoded = encode(torch.fx.GraphModule({}, graph))
    with graphopt.Module() as module:
        module.read(encoded.text())
        (text,) = module.emit().values()
    decoded = encoded.values.decode(nodes(json.loads(text), "py.")[0]["args"], {}, str)
    assert decoded == values
    assert repr(decoded) == repr(values)


@pytest.mark.parametrize(
    ("access", "path"),
    [
        ("L['self']._modules['layers']._modules['0'].mlp", "layers.0.mlp"),
        ("G['model'].blocks[3]._parameters['weight']", "blocks.3.weight"),
        ("L['model']", "model"),
        ("L['self']", ""),
    ],
)
def test_module_paths(access, path):
    assert dotted(access) == path


def test_no_source_keeps_the_folders_of_the_machine(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "lib")
    monkeypatch.chdir("/")
    for file, wanted in {
        f"{tmp_path}/lib/pkg/model.py": "pkg/model.py",
        "/elsewhere/someone/model.py": "model.py",
        "../someone/model.py": "model.py",
        f"<eval_with_key>.0 from {tmp_path}/lib/a.py:3 in f": "<eval_with_key>.0 from a.py:3 in f",
    }.items():
        assert source_of(f'File "{file}", line 1, in f')["file"] == wanted


def test_graphs_of_an_earlier_capture_are_removed_or_named(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    ours, peer, gone = (tmp_path / f"rank{rank}-001-joint.json" for rank in range(3))
    edited = tmp_path / "000-joint.json"
    for path in ours, peer, gone, edited:
        files.write_whole(path, "{}")
    edited.write_text("{ }")
    removable = files.is_ours(ours)
    with capture.capturing(tmp_path) as recorder:
        recorder.write(torch.fx.symbolic_trace(lambda x: x), "inference")
    said = capsys.readouterr().err
    assert all(str(path) in said for path in (ours, gone, edited)) and str(peer) not in said
    assert edited.exists() and peer.exists() and ours.exists() == gone.exists() != removable


def test_a_second_capture_at_once_writes_nothing(tmp_path):
    hold = (
        "import fcntl, sys; f = open(sys.argv[1], 'w'); fcntl.lockf(f, fcntl.LOCK_EX); input('.')"
    )
    command = [sys.executable, "-c", hold, tmp_path / ".capture.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.read(1)
        with capture.capturing(tmp_path) as recorder:
            recorder.write(torch.fx.symbolic_trace(lambda x: x), "inference")
        other.communicate(b"\n")
    assert recorder.failed and not list(tmp_path.glob("*.json"))
