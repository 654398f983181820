"""The commands that docs/memory.md shows, and the benchmark behind its tables."""

import json
import os
import subprocess
import sys
from itertools import pairwise
from xml.etree import ElementTree

import pytest

PASSES = "--passes=reinplace,partition"


@pytest.fixture(scope="module")
def gpt(root):
    return root / "testdata/models/gpt.json"


def test_frontier_writes_its_three_files_into_the_folder(graphopt, gpt, tmp_path):
    graphopt("frontier", "-o", "out", gpt, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert "--max-peak" in (tmp_path / "out/frontier.txt").read_text()
    assert ElementTree.parse(tmp_path / "out/frontier.svg").getroot().tag.endswith("svg")
    frontier = json.loads((tmp_path / "out/frontier.json").read_text())
    for kind in ("peak", "saved"):
        sizes = [point[f"{kind}_bytes"] for point in frontier[kind]]
        assert sizes[0] <= frontier["default"][f"{kind}_bytes"]
        assert all(after < before for before, after in pairwise(sizes))


@pytest.mark.parametrize("model", ["eager", "inductor"])
def test_the_least_that_a_miss_reports_can_be_met(graphopt, gpt, tmp_path, model):
    report = tmp_path / "report.json"
    options = [PASSES, f"--memory-model={model}", f"--report={report}", gpt]
    missed = graphopt(*options, "--max-peak=10MiB", status=1)
    least = json.loads(report.read_text())["partition"]["limit"]["peak"]["bytes"]
    assert f"({least} bytes) [limit-out-of-reach]" in missed.stderr
    graphopt(*options, f"--max-peak={least}")
    figures = json.loads(report.read_text())["partition"]
    assert figures["peak_bytes"] == least
    assert 0 < figures["limit"]["lower_bound_seconds"] <= figures["limit"]["recomputed_seconds"]


def test_the_benchmark_fails_where_pytorch_is_said_to_do_better(root, tmp_path):
    (tmp_path / "mlp.json").symlink_to(root / "testdata/models/mlp.json")
    command = [sys.executable, root / "tools/bench/limits.py", tmp_path]
    command += ["--graphopt", os.environ["GRAPHOPT"]]
    for saved, status in ((2**30, 0), (1, 1)):
        row = {"saved_bytes": saved, "peak_bytes": 2**30, "recomputed_nodes": 100}
        (tmp_path / "mlp.pytorch.json").write_text(json.dumps({"default": row}))
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        assert "| mlp |" in done.stdout
