"""`equiv RUN`, which pairs the stages of a run, and `--strip`."""

import json
import re

import pytest


@pytest.fixture
def log(root):
    return (root / "testdata/dumps/torch-2.16/gate.log").read_text()


def steps(done):
    return [re.findall(r"(\d+) [a-z]", line.split(":")[0]) for line in done.stdout.splitlines()]


def test_each_half_is_paired_with_its_own_post_grad_graph(graphopt, log):
    done = graphopt("equiv", "-", input=log + log)
    once = [["2", "3", "4"], ["3", "5"], ["4", "6"]]
    assert steps(done) == once + [[str(int(n) + 6) for n in step] for step in once]
    assert done.stdout.count(": equivalent") == 6


def test_a_cached_forward_leaves_the_backward_paired_rightly(graphopt, log):
    lines = log.splitlines(keepends=True)
    first, second = (i for i, line in enumerate(lines) if "AFTER POST GRAD" in line)
    done = graphopt("equiv", "-", input="".join(lines[: first - 1] + lines[second - 1 :]))
    assert steps(done) == [["2", "3", "4"], ["4", "5"]]


def test_the_report_names_the_step_that_is_wrong(graphopt, log):
    before, _, after = log.rpartition("aten.mul.Tensor(")
    wrong = before + "aten.add.Tensor(" + after
    done = graphopt("equiv", "-", "--report=-", input=wrong, status=None)
    report = json.loads(done.stdout[done.stdout.index("{") :])
    verdicts = {tuple(r["equiv"]["graphs"]): r["equiv"]["verdict"] for r in report["reports"]}
    assert done.returncode in (1, 3)
    assert [step for step, word in verdicts.items() if word != "equivalent"] == [(4, 6)]


def test_one_graph_is_no_run(graphopt, root):
    done = graphopt("equiv", root / "testdata/halves/joint.txt", status=2)
    assert "[missing-after]" in done.stderr


SECRET = """class SecretNet(torch.nn.Module):
    def forward(self, secret_x: "f32[4][1]cpu"):
        # File: /home/secret/model.py:7 in forward, code: return secret(x)
        secret_w: "f32[4][1]cpu" = self.secret_weight
        secret_y: "f32[4][1]cpu" = torch.ops.aten.mul.Tensor(secret_x, secret_w)
        secret_ok: "b8[][]cpu" = torch.ops.aten.any.default(secret_y)
        check = torch.ops.aten._assert_async.msg(secret_ok, 'secret failed')
        return (secret_y,)
"""


@pytest.mark.parametrize("form", ["json", "fx"])
def test_strip_leaves_nothing_of_the_program(graphopt, form):
    text = graphopt("-", "--strip", f"--emit={form}", input=SECRET).stdout
    assert "secret" not in text.lower() and "aten.mul.Tensor" in text


def test_a_stripped_model_is_partitioned_alike(graphopt, root, tmp_path):
    model, bare = root / "testdata/models/gpt.json", tmp_path / "bare.json"
    bare.write_text(graphopt(model, "--strip", "--emit=json").stdout)
    assert ".py" in model.read_text() and ".py" not in bare.read_text()
    summaries = [graphopt(path, "--passes=partition").stderr for path in (model, bare)]
    assert summaries[0].splitlines()[-1] == summaries[1].splitlines()[-1]
