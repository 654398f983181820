"""Seeded properties: a graph survives JSON, FX text and pasting with every argument and type."""

import json
import os
import random
import struct

import pytest
from round_trip import losses

DTYPES = ["f32", "bf16", "f16", "f64", "i64", "i32", "i8", "u8", "b8", "c64", "f8e4m3fn"]
SIZES = ["0", "1", "2", "7", "64", "s0", "s77", "2*s0", "s0*s77", "(s77//2)", "Max(s0, s77)"]
CONSTANTS = [
    *("None", "True", "False", "inf", "-inf", "nan", "-0.0", "1.0", "1e-05", "5e-324"),
    *(str(2**63 - 1), str(-(2**63)), str(2**53 + 1), "0.30000000000000004"),
    *("torch.bfloat16", "torch.strided", "torch.channels_last", "torch.ops.aten.add.Tensor"),
    *("device(type='cpu')", "device(type='cuda', index=3)", "slice(1, None, 2)", "Ellipsis"),
]
LETTERS = "ab %#;=,'\"\\\n\t()[]{}é漢😀"


def value(rng, names, depth=0):
    def items():
        return [value(rng, names, depth + 1) for _ in range(rng.randrange(4))]

    match rng.randrange(8 if depth < 3 else 5):
        case 0:
            return rng.choice(names)
        case 1:
            return rng.choice(CONSTANTS)
        case 2:
            return str(rng.getrandbits(rng.randint(1, 63)) * rng.choice([1, -1]))
        case 3:
            return repr(struct.unpack("d", rng.randbytes(8))[0])
        case 4:
            return repr("".join(rng.choices(LETTERS, k=rng.randrange(8))))
        case 5:
            return f"[{', '.join(items())}]"
        case 6:
            return f"({''.join(item + ', ' for item in items())})"
    return "{" + ", ".join(f"'k{i}': {item}" for i, item in enumerate(items())) + "}"


def annotation(rng):
    if rng.random() < 0.1:
        return f"Sym({rng.choice(SIZES)})"
    rank = rng.randrange(5)
    sizes, strides = (", ".join(rng.choices(SIZES, k=rank)) for _ in range(2))
    return f"{rng.choice(DTYPES)}[{sizes}][{strides}]{rng.choice(['cpu', 'cuda:0', 'meta'])}"


def graph(seed, nodes=150):
    rng = random.Random(seed)
    names = [f"x{i}" for i in range(rng.randint(1, 4))]
    inputs = ", ".join(f'{name}: "{annotation(rng)}"' for name in names)
    lines = ["class Graph(torch.nn.Module):", f"    def forward(self, {inputs}):"]
    for n in range(nodes):
        arguments = [value(rng, names) for _ in range(rng.randrange(4))]
        arguments += [f"key{i} = {value(rng, names)}" for i in range(rng.randrange(3))]
        call = f"torch.ops.demo.op{rng.randrange(5)}.default({', '.join(arguments)})"
        lines.append(f'        n{n}: "{annotation(rng)}" = {call}')
        names.append(f"n{n}")
    outputs = "".join(f"{name}, " for name in rng.choices([*names, "None"], k=5))
    return "\n".join([*lines, f"        return ({outputs})", ""])


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_lose_nothing(seed):
    assert losses(os.environ["GRAPHOPT"], graph(seed)) == []


@pytest.mark.parametrize("name", ["dynamic", "effects", "gate", "vision"])
@pytest.mark.parametrize("version", ["2.11", "2.16"])
def test_real_dumps_lose_nothing(root, version, name):
    text = (root / f"testdata/dumps/torch-{version}/{name}.joint.txt").read_text()
    assert losses(os.environ["GRAPHOPT"], text) == []


@pytest.mark.parametrize("seed", range(4))
def test_the_formatting_of_json_does_not_matter(graphopt, seed):
    written = graphopt("-", input=graph(seed)).stdout
    other = json.dumps(json.loads(written), indent=seed or None, ensure_ascii=seed % 2)
    assert graphopt("-", input=other).stdout == written


@pytest.mark.parametrize("seed", range(8))
def test_pasting_changes_nothing(graphopt, tmp_path, seed):
    rng, text = random.Random(seed), graph(seed, nodes=40)
    parts = [
        "> ",
        "{0:4}\t",
        "[rank2]:",
        "V0314 09:26:{1:02}.5 77 a.py:1] ",
        "\x1b[36mjob\x1b[0m | ",
    ]
    prefix = "".join(rng.sample(parts, rng.randint(1, 4)))
    lines = [prefix.format(i, i % 60) + line for i, line in enumerate(text.splitlines())]
    pasted = rng.choice(["\n", "\r\n", " \n"]).join(["It fails:", "```", *lines, "```"])
    (tmp_path / "in").write_bytes(pasted.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
    expected = graphopt("--emit=fx", "-", input=text).stdout
    assert graphopt("--emit=fx", tmp_path / "in").stdout == expected
