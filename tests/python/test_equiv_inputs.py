"""What `equiv` makes of constants, schemas, archives and large graphs."""

import base64
import json
import struct
import zipfile

import pytest

F32 = {"dtype": "float32", "sizes": [2], "strides": [1], "offset": 0, "device": "cpu"}


def document(path, *nodes, types=(F32,), **members):
    graph = {"slot": "main", "kind": "plain", "name": "Graph", "nodes": nodes}
    head = {"format": "graphopt", "version": 1, **members, "types": types, "graphs": [graph]}
    path.write_text(json.dumps(head))
    return path


def scaled(path, **table):
    return document(
        path,
        {"name": "x", "op": "input", "type": 0},
        {"name": "table", "op": "attr", "type": 0, "target": "table", **table},
        {"name": "mul", "op": "aten.mul.Tensor", "args": ["%x", "%table"], "type": 0},
        {"name": "output", "op": "output", "args": ["%mul"]},
    )


def data(*numbers):
    return {"data": base64.b64encode(struct.pack("<2f", *numbers)).decode()}


@pytest.mark.parametrize(
    ("before", "after", "status", "words"),
    [
        (data(3, 5), data(3, 5), 0, ""),
        (data(3, 5), data(3, 6), 1, "table"),
        (data(3, 5), {}, 3, "the rewrite lacks its elements"),
        ({}, data(3, 5), 3, "the original lacks its elements"),
        ({}, {}, 0, "assuming that they are the same"),
        ({"digest": "a"}, {"digest": "a"}, 0, ""),
        ({"digest": "a"}, {"digest": "b"}, 1, "table"),
        ({"digest": "a"}, {}, 3, "the rewrite lacks its elements"),
    ],
)
def test_constants_are_compared_by_what_both_files_hold(
    graphopt, tmp_path, before, after, status, words
):
    files = scaled(tmp_path / "a.json", **before), scaled(tmp_path / "b.json", **after)
    assert words in graphopt("equiv", *files, status=status).stderr


def test_fx_output_keeps_the_elements_of_its_constants(graphopt, tmp_path):
    original = scaled(tmp_path / "a.json", **data(3, 5))
    (tmp_path / "a.py").write_text(graphopt("--emit=fx", original).stdout)
    graphopt("equiv", original, tmp_path / "a.py")
    graphopt("equiv", scaled(tmp_path / "b.json", **data(3, 6)), tmp_path / "a.py", status=1)


def test_a_capture_has_the_digest_of_a_large_constant(graphopt, tmp_path, monkeypatch):
    import importlib

    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    encoder = importlib.import_module("graphopt.fx.encode")
    monkeypatch.setattr(encoder, "LARGEST_CONSTANT", 4)

    def capture(name, table):
        module = make_fx(lambda x: x * table)(torch.ones(2))
        (tmp_path / name).write_text(importlib.import_module("graphopt.fx").encode(module).text())
        return tmp_path / name

    first = capture("first.json", torch.tensor([3.0, 5.0]))
    assert '"data"' not in first.read_text()
    graphopt("--passes=dce", first, "--emit=json", "-o", tmp_path / "out")
    graphopt("equiv", capture("same.json", torch.tensor([3.0, 5.0])), tmp_path / "out/graph.json")
    graphopt("equiv", first, capture("other.json", torch.tensor([3.0, 6.0])), status=1)


def test_the_second_file_cannot_deny_that_an_op_writes(graphopt, tmp_path):
    def graph(name, schema, *order):
        calls = {
            "f": {"name": "f", "op": "demo.f.default", "args": ["%y"], "type": 0},
            "r": {"name": "r", "op": "aten.cos.default", "args": ["%y"], "type": 0},
        }
        return document(
            tmp_path / name,
            {"name": "x", "op": "input", "type": 0},
            {"name": "y", "op": "aten.sin.default", "args": ["%x"], "type": 0},
            *(calls[call] for call in order),
            {"name": "output", "op": "output", "args": ["%f", "%r"]},
            ops=[{"schema": schema}],
        )

    before = graph("a.json", "demo::f(Tensor(a!) x) -> Tensor", "r", "f")
    after = graph("b.json", "demo::f(Tensor x) -> Tensor", "f", "r")
    assert "other schemas" in graphopt("equiv", before, after, status=3).stderr


def test_inputs_that_overlap_in_the_second_file_only(graphopt, tmp_path):
    def graph(name, **storage):
        return document(
            tmp_path / name,
            {"name": "x", "op": "input", "type": 0, **storage},
            {"name": "y", "op": "input", "type": 0, **storage},
            {"name": "a", "op": "aten.add_.Tensor", "args": ["%x", 1], "type": 0},
            {"name": "output", "op": "output", "args": []},
        )

    done = graphopt("equiv", graph("a.json"), graph("b.json", storage=1), status=3)
    assert "shares a storage" in done.stderr


def repack(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))


def test_weights_in_one_file_of_an_archive_share_a_storage(graphopt, root, tmp_path):
    def tie(name, text):
        if not name.endswith("weights_config.json"):
            return text
        config = json.loads(text)
        first, second, *_ = config["config"].values()
        second["path_name"] = first["path_name"]
        return json.dumps(config)

    source = root / "testdata/dumps/torch-2.16/gate.pt2"
    repack(source, tmp_path / "tied.pt2", tie)
    assert '"storage"' not in graphopt("--emit=json", source).stdout
    assert graphopt("--emit=json", tmp_path / "tied.pt2").stdout.count('"storage":1') == 2


def test_an_archive_is_read_whatever_its_size(graphopt, root, tmp_path):
    source, large = root / "testdata/dumps/torch-2.16/gate.pt2", tmp_path / "large.pt2"
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(large, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
            new.start_dir += 1 << 31  # a hole stands for the weights, and takes no disk
    assert large.stat().st_size > 1 << 32
    assert graphopt("--emit=fx", large).stdout == graphopt("--emit=fx", source).stdout


class Text:
    """FX text, in which each method adds a call of the ATen op that it is named after."""

    def __init__(self, *inputs):
        self.lines = [f"def forward(self, {', '.join(inputs)}):"]

    def __getattr__(self, op):
        def call(*args):
            name, words = f"v{len(self.lines)}", ", ".join(map(str, args)).replace("'", "")
            overload = ".".join(op.rsplit("__", 1)) if "__" in op else f"{op}.default"
            self.lines.append(f"    {name} = torch.ops.aten.{overload}({words})")
            return name

        return call

    def save(self, path):
        path.write_text("\n".join([*self.lines, "    return ()\n"]))
        return path


def test_an_unrolled_factorisation_is_proved(graphopt, tmp_path):
    n, a = 300, "x"
    g = Text(f'x: "f32[{n}, {n}][{n}, 1]cpu"')

    def block(rows, columns):
        return g.slice__Tensor(g.slice__Tensor(a, 0, *rows), 1, *columns)

    def with_block(rows, columns, value):
        strip = g.slice_scatter(g.slice__Tensor(a, 0, *rows), value, 1, *columns)
        return g.slice_scatter(a, strip, 0, *rows)

    for k in range(n - 1):
        pivot, rest = (k, k + 1), (k + 1, n)
        a = with_block(rest, pivot, g.div__Tensor(block(rest, pivot), block(pivot, pivot)))
        outer = g.mul__Tensor(block(rest, pivot), block(pivot, rest))
        a = with_block(rest, rest, g.sub__Tensor(block(rest, rest), outer))
    g.copy_("x", a)
    done = graphopt("--passes=reinplace", "--emit=fx", g.save(tmp_path / "lu.txt"))
    assert "slice_scatter" not in done.stdout


@pytest.mark.parametrize(
    ("layout", "dim"), [("[4000, 2][2, 1]", 0), ("[3, 4000][4000, 1]", 1), ("[4000, s0][s0, 1]", 0)]
)
def test_one_overlap_is_found_among_thousands_of_operands(graphopt, tmp_path, layout, dim):
    def graph(name, op, stray):
        g = Text(f'x: "f32{layout}cpu"')
        read = getattr(g, op)("x")
        indices = [stray if i == 3000 else i for i in range(2000, 4000)]
        g._foreach_add___List(
            [g.select__int("x", dim, i) for i in range(2000)],
            [g.select__int(read, dim, i) for i in indices],
        )
        return g.save(tmp_path / name)

    graphopt("equiv", graph("a.txt", "clone", 3000), graph("b.txt", "alias", 3000))
    done = graphopt("equiv", graph("a.txt", "clone", 7), graph("b.txt", "alias", 7), status=None)
    assert done.returncode in (1, 3)
