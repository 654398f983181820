"""A whole run as input, logs as they are pasted, and options that would have no effect."""

import json
import re

import pytest

PLAIN = """class GraphModule(torch.nn.Module):
    def forward(self, x: "f32[4][1]cpu"):
        sin: "f32[4][1]cpu" = torch.ops.aten.sin.default(x);  x = None
        return (sin,)
"""


@pytest.fixture
def log(root):
    return (root / "testdata/dumps/torch-2.16/gate.log").read_text()


@pytest.fixture
def keys(graphopt):
    return lambda text: graphopt("hash", "--graph=all", "-", input=text)


def kinds(graphopt, path):
    return [line.split()[1] for line in graphopt("list", path).stdout.splitlines()]


def test_a_debug_folder_is_read_in_the_order_of_the_run(graphopt, tmp_path):
    inductor = tmp_path / "torch_compile_debug/run_1-pid_2/torchinductor"
    for name in "model__10_inference_3.2", "model__2_backward_9.1", "model__2_forward_1.0":
        (inductor / name).mkdir(parents=True)
        for file in "fx_graph_transformed.py", "fx_graph_readable.py", "output_code.py":
            (inductor / name / file).write_text(PLAIN)
    listed = graphopt("list", tmp_path).stdout
    assert re.findall(r"_(forward|backward|inference)_", listed)[::2] == [
        "forward",
        "backward",
        "inference",
    ]
    assert kinds(graphopt, tmp_path) == ["before-post-grad", "post-grad"] * 3


@pytest.fixture
def folder(root, tmp_path):
    run = tmp_path / "run"
    run.mkdir()
    for number, name in enumerate(("mlp", "gpt")):
        text = (root / f"testdata/models/{name}.json").read_text()
        (run / f"00{number}-joint.json").write_text(text)
    (run / "notes.txt").write_text("no graph here")
    (run / "config.json").write_text('{"layers": 2}')
    (run / "plain.log").write_text(PLAIN)
    return run


def test_each_graph_of_a_folder_is_what_its_file_gives(graphopt, folder):
    assert kinds(graphopt, folder) == ["joint", "joint", "plain"]
    assert graphopt(f"{folder}:2").stdout == graphopt(folder / "001-joint.json").stdout
    for command in (["explain"], ["frontier", "--graph=all"]):
        parts = re.split(r"(?m)^\n?== graph .*\n", graphopt(*command, folder).stdout)[1:]
        alone = [graphopt(command[0], path).stdout for path in sorted(folder.glob("0*"))]
        assert parts == alone
    assert graphopt("explain", "sin", folder).stdout.count("== graph") == 1
    assert "none of its graphs" in graphopt("explain", "nothing", folder, status=2).stderr


def test_a_broken_graph_does_not_cost_the_others_their_pages(graphopt, folder, tmp_path):
    (folder / "002-joint.json").write_text('{"format": "graphopt", "ver')
    out = tmp_path / "out"
    graphopt("--passes=partition", "--max-saved=1GiB", "--emit=html", "-o", out, folder, status=2)
    index = (out / "index.html").read_text()
    links = re.findall(r'href="(\d[^"]*)"', index)
    assert links == [f"{n}/report.html" for n in (1, 2, 4)] and "cut short" in index
    assert all((out / link).exists() for link in links)


@pytest.mark.parametrize("width", [72, 80, 100, 120, 132, 160])
@pytest.mark.parametrize("prefixed", [True, False])
def test_wrapped_lines_are_joined(keys, log, width, prefixed):
    log = log if prefixed else re.sub(r"(?m)^.*?\] \[__\w+\] ?", "", log)
    rows = [
        line[at : at + width].rstrip()
        for line in log.splitlines()
        for at in range(0, len(line) or 1, width)
    ]
    assert keys("\n".join(["Prose. " * 40, *rows])).stdout == keys(log).stdout


QUOTINGS = {
    "notebook": lambda log: json.dumps(
        {"cells": [{"outputs": [{"name": "stderr", "text": log.splitlines(True)}]}]}, indent=1
    ),
    "docker": lambda log: "".join(
        json.dumps({"log": line, "stream": "stderr"}) + "\n" for line in log.splitlines(True)
    ),
    "one record": lambda log: json.dumps({"level": "INFO", "message": log}),
    "github": lambda log: json.dumps([{"title": "A bug", "body": f"```\r\n{log}\r\n```"}]),
}


@pytest.mark.parametrize("name", QUOTINGS)
def test_text_inside_json_is_read(keys, log, name):
    assert keys(QUOTINGS[name](log)).stdout == keys(log).stdout


def test_records_of_two_ranks_are_kept_apart(keys):
    texts = PLAIN, PLAIN.replace("sin", "cos")
    lines = zip(*(text.splitlines() for text in texts), strict=True)
    records = [{"rank": rank, "msg": line} for pair in lines for rank, line in enumerate(pair)]
    assert keys("\n".join(map(json.dumps, records))).stdout == keys("".join(texts)).stdout


def test_rays_suffix_is_dropped_and_its_loss_of_lines_is_named(keys):
    suffix = "\x1b[32m [repeated 3x across cluster] (Ray deduplicates logs by default.)\x1b[0m"
    done = keys("".join(f"(Worker pid=7) {line}{suffix}\n" for line in PLAIN.splitlines()))
    assert done.stdout == keys(PLAIN).stdout and "RAY_DEDUP_LOGS=0" in done.stderr


@pytest.mark.parametrize(
    ("words", "idle"),
    [
        ("hash --max-peak=1GiB", "--max-peak"),
        ("hash --emit=fx", "--emit"),
        ("explain -o out", "-o"),
        ("list --passes=dce", "--passes"),
        ("--cuda-name=net", "--cuda-name"),
        ("--focus=mm", "--focus"),
        ("--passes=dce --print-after=cse", "--print-after=cse"),
        ("--passes=partition --max-saved=1MiB --max-saved=1GiB", "--max-saved"),
        ("--passes=partition --save=op:mm --save=op:add --emit=dot --max-boxes=9", None),
        ("explain --top=3 --memory-budget=0.9", None),
    ],
)
def test_an_option_with_no_effect_is_named(graphopt, root, words, idle):
    said = graphopt(*words.split(), root / "testdata/models/gpt.json").stderr
    assert re.findall(r"warning: (\S+) has no effect", said) == ([idle] if idle else [])


def test_a_pass_or_a_typo_in_place_of_a_command(graphopt, root):
    graph = root / "testdata/models/mlp.json"
    assert "--passes=reinplace,dce" in graphopt("reinplace,dce", graph, status=2).stderr
    assert "did you mean 'explain'" in graphopt("explian", graph, status=2).stderr
    assert graphopt("help", "diff").stdout == graphopt("diff", "--help").stdout
