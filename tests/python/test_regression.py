"""diff, reduce and test, as docs/regression-tests.md describes them."""

import json
import os
import re
import shlex
import subprocess
from xml.etree import ElementTree

import pytest

VECTOR = '"f32[8][1]cpu"'
SMALL = f"""def forward(self, x: {VECTOR}):
    clone: {VECTOR} = torch.ops.aten.clone.default(x)
    sin: {VECTOR} = torch.ops.aten.sin.default(clone)
    cos: {VECTOR} = torch.ops.aten.cos.default(sin)
    return (cos,)
"""


def chain_with_a_false_write(layers):
    """A joint graph whose last backward kernel is recorded as writing the forward's output."""
    lines = [f"def forward(self, primals_1: {VECTOR}, tangents_1: {VECTOR}):"]
    value, gradient = "primals_1", "tangents_1"
    for i in range(layers):
        lines.append(f"  f{i}: {VECTOR} = torch.ops.aten.exp.default({value})")
        value = f"f{i}"
    for i in reversed(range(layers)):
        lines.append(f"  b{i}: {VECTOR} = torch.ops.aten.mul.Tensor({gradient}, f{i})")
        gradient = f"b{i}"
    lines += [
        "  launch = torch.ops.higher_order.triton_kernel_wrapper_functional(kernel_idx = 1, grid ="
        f" [(1, 1, 1)], kwargs = {{'y': {value}, 'dy': {gradient}}}, tensors_to_clone = ['y'])",
        f"  written: {VECTOR} = launch['y']",
        f"  return (written, {gradient})",
    ]
    return "\n".join(lines)


def ops(module):
    return [node["op"] for node in json.loads(module)["graphs"][-1]["nodes"]]


def test_the_documented_commands_lead_from_a_report_to_a_commit(root, tmp_path):
    page = (root / "docs/regression-tests.md").read_text()
    commands = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines()
    assert len(commands) <= 5
    (tmp_path / "testdata").mkdir()
    (tmp_path / "testdata/dumps").symlink_to(root / "testdata/dumps")
    path = f"{os.path.dirname(os.environ['GRAPHOPT'])}{os.pathsep}{os.environ['PATH']}"
    environment = {"PATH": path, "HOME": str(tmp_path), "EMAIL": "a@example.com"}
    script = ["git init -q", "git config user.name A", *commands, "git ls-files"]
    script[2] += " || test $? = 1"  # the diagnosis is a finding
    done = subprocess.run(
        ["sh", "-ec", "\n".join(script)],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "[invalid-output-written]" in done.stderr and "1 passed" in done.stdout
    assert done.stdout.endswith("cases/softmax.case\n")
    assert (tmp_path / "cases/softmax.case").read_text().splitlines()[1] in page


def test_diff_shows_a_change_in_the_first_graphs_names(graphopt, tmp_path):
    (tmp_path / "a").write_text(SMALL)
    (tmp_path / "b").write_text(
        SMALL.replace("sin", "exp").replace("clone:", "c:").replace("(clone", "(c")
    )
    done = graphopt("diff", "--context=0", "a", "b", cwd=tmp_path, status=1)
    assert done.stdout.splitlines() == [
        *("--- a", "+++ b", "@@ -3 +3 @@"),
        f"- sin: {VECTOR} = torch.ops.aten.sin.default(clone)",
        f"+ sin: {VECTOR} = torch.ops.aten.exp.default(clone)",
    ]
    assert "1 changed, 0 added, 0 removed" in done.stderr


def test_diff_of_two_ranks_in_one_log(graphopt, tmp_path):
    ranks = [SMALL.replace("cpu", f"cuda:{rank}") for rank in range(2)] + [SMALL]
    lines = [[f"[rank{i}]: {line}" for line in text.splitlines()] for i, text in enumerate(ranks)]
    (tmp_path / "log").write_text(
        "\n".join(line for row in zip(*lines, strict=True) for line in row)
    )
    assert graphopt("diff", "log:1", "log:2", cwd=tmp_path).stdout == ""
    done = graphopt("diff", "log:1", "log:3", cwd=tmp_path, status=1)
    assert done.stdout.splitlines()[3:] == ["- on device cuda", "+ on device cpu"]


def test_reduce_finds_a_false_write_among_thousands_of_nodes(graphopt, tmp_path):
    report = tmp_path / "report.json"
    graph = chain_with_a_false_write(2600)
    done = graphopt("reduce", "--passes=check-invalid", f"--report={report}", "-", input=graph)
    figures = json.loads(report.read_text())["reduce"]
    assert figures["nodes_before"] > 5000 and figures["trials"] < 200
    assert figures["nodes_after"] == len(ops(done.stdout)) <= 10
    assert "nodes after" in done.stderr
    again = graphopt("--passes=check-invalid", "-", input=done.stdout, status=1)
    assert "[invalid-output-written]" in again.stderr


def test_reduce_keeps_the_same_failure_of_a_command(graphopt, root):
    # Without the first op the command fails too, in other words.
    command = "grep -q aten.erf %s && echo one || echo another; exit 1"
    graph = SMALL.replace("aten.sin", "aten.erf")
    done = graphopt("reduce", f"--command={command}", "-", input=graph)
    assert ops(done.stdout) == ["input", "aten.erf.default", "output"]


def test_reduce_keeps_the_subgraph_that_matters(graphopt, root):
    dump = root / "testdata/dumps/torch-2.16/branch.joint.txt"
    done = graphopt("reduce", "--command=grep -q higher_order.cond", dump)
    assert sum(graph["slot"] == "subgraph" for graph in json.loads(done.stdout)["graphs"]) == 2
    graphopt("-", input=done.stdout)


def test_a_reduced_script_runs_under_pytorch(graphopt, root, capsys):
    dump = root / "testdata/dumps/torch-2.16/dynamic.joint.txt"
    script = graphopt("reduce", "--emit=fx", "--command=grep -q aten.view", dump).stdout
    assert "4096" not in script
    exec(script, {"__name__": "__main__"})
    assert "tensor(" in capsys.readouterr().out


def test_interrupting_reduce_keeps_what_it_has_reached(tmp_path):
    count = shlex.quote(str(tmp_path / "count"))
    command = f"echo >>{count}; [ $(wc -l <{count}) = 8 ] && kill -INT $PPID; grep -q launch"
    done = subprocess.run(
        [os.environ["GRAPHOPT"], "reduce", f"--command={command}", "-"],
        input=chain_with_a_false_write(200),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "interrupted: reduced from" in done.stderr
    assert "higher_order.triton_kernel_wrapper_functional" in ops(done.stdout)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--passes=dce", "no error or warning"),
        ("--command=false", "an empty graph gives the same"),
        ("--quiet", "say what fails"),
    ],
)
def test_reduce_needs_a_failure(graphopt, option, message):
    assert message in graphopt("reduce", option, "-", input=SMALL, status=2).stderr


@pytest.fixture
def suite(tmp_path):
    for name, heading in {
        "good": "# RUN: --passes=remove-clones\n# BOUND: no clones\n",
        "bad <1>": "# RUN: --passes=dce\n# BOUND: no clones\n",
        "malformed": "# RUN: --passes=dce\n# BOUNDS: no clones\n",
    }.items():
        (tmp_path / f"{name}.case").write_text(heading + SMALL)
    return tmp_path


def test_results_as_tap_and_junit(graphopt, suite):
    done = graphopt("test", "--tap", "--jobs=3", "--junit=out.xml", ".", cwd=suite, status=2)
    results = [line for line in done.stdout.splitlines() if not line.startswith("#")]
    assert results[1:] == [
        "1..3",
        "not ok 1 - ./bad <1>.case",
        "ok 2 - ./good.case",
        "not ok 3 - ./malformed.case",
    ]
    cases = ElementTree.parse(suite / "out.xml").findall("testsuite/testcase")
    assert [[child.tag for child in case] for case in cases] == [["failure"], [], ["error"]]
    assert "expected no clones, but clone makes one" in cases[0][0].text
    graphopt("test", suite / "bad <1>.case", status=1)


def test_a_new_case_passes_shows_a_diff_and_updates(graphopt, tmp_path):
    case = tmp_path / "new/a.case"
    graphopt("test", f"--new={case}", "--passes=remove-clones", "-", input=SMALL)
    written = case.read_text()
    assert "clone.default(x)" in written and '"format"' not in written
    graphopt("test", f"--new={case}", "-", input=SMALL, status=2)
    case.write_text(written.replace("sin.default(x)", "tan.default(x)"))
    shown = graphopt("test", case, status=1).stdout
    assert re.search(r"-.*tan.default\(x\)\n.*\+.*sin.default\(x\)", shown)
    assert "1 updated" in graphopt("test", "--update", case).stdout
    assert case.read_text() == written
    for encoding in ("utf-8-sig", "utf-16"):
        case.write_text(written, encoding=encoding, newline="\r\n")
        graphopt("test", case)


def test_a_new_case_of_a_model_keeps_its_json_and_bounds_its_figures(graphopt, root, tmp_path):
    model, case = root / "testdata/models/gpt.json", tmp_path / "a.case"
    graphopt("test", f"--new={case}", "--passes=partition", model)
    graphopt("test", case)
    case.write_text(
        re.sub(r"partition.saved_bytes <= \d+", "at most 1 KiB saved", case.read_text())
    )
    assert "expected at most 1 KiB saved" in graphopt("test", case, status=1).stdout


def test_the_documented_case_passes(graphopt, root, tmp_path):
    page = (root / "docs/regression-tests.md").read_text()
    (tmp_path / "a.case").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1])
    assert graphopt("test", tmp_path).stdout == "1 passed\n"


def test_the_documented_listing_is_current(graphopt, root):
    listing = graphopt("list", root / "testdata/dumps/torch-2.16/gate.log").stdout
    assert f"gate.log\n{listing}```" in (root / "docs/reading.md").read_text()
