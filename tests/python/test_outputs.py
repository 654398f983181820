"""No run loses a file, mixes its files with another's, or runs what a case file says."""

import fcntl
import json
import os
import subprocess

import pytest

PLAIN = """def forward(self, x: "f32[4][1]cpu"):
    sin: "f32[4][1]cpu" = torch.ops.aten.sin.default(x)
    return (sin,)
"""
JOINT = """# graphopt: kind=joint num_fwd_outputs=1
def forward(self, primals_1: "f32[4][1]cpu", tangents_1: "f32[4][1]cpu"):
    exp: "f32[4][1]cpu" = torch.ops.aten.exp.default(primals_1)
    mul: "f32[4][1]cpu" = torch.ops.aten.mul.Tensor(tangents_1, exp)
    return (exp, mul)
"""
HALVES = ["--passes=partition", "--emit=json,fx", "-o", "out", "joint.txt"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain.txt").write_text(PLAIN)
    (tmp_path / "joint.txt").write_text(JOINT)
    (tmp_path / "notes").write_text("my notes\n")
    (tmp_path / "a.case").write_text("# RUN: --passes=dce\n# CHECK: sin\n" + PLAIN)
    (tmp_path / "here").symlink_to(".")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def keeps_attributes(folder):
    try:
        os.setxattr(folder / "notes", "user.test", b"1")
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    "words",
    [
        "--report plain.txt",
        "--report notes",
        "--report notes missing.txt",
        "--report=plain.txt --no-such-option plain.txt",
        "--report=here/plain.txt plain.txt:1",
        "equiv --report joint.txt plain.txt plain.txt",
        "-o new --report=here/new/../new/graph.json plain.txt",
        "--emit=fx -o out --report=out/graph.json plain.txt",
        "frontier -o new --report=new/frontier.json joint.txt",
        "--report=a.json --report=b.json plain.txt",
        "-o a -o b plain.txt",
        "test --junit a.case .",
        "test --junit=results --report=./results .",
    ],
)
def test_a_misplaced_report_changes_no_file(graphopt, folder, words):
    graphopt(*HALVES)
    before = contents(folder)
    graphopt(*words.split(), status=2)
    after = contents(folder)
    assert {path: after[path] for path in before} == before
    assert not (folder / "new").exists()


def test_a_report_replaces_the_last_even_on_failure(graphopt, folder):
    graphopt("--report=r.json", "plain.txt")
    graphopt("--report=r.json", "missing.txt", status=2)
    assert json.loads((folder / "r.json").read_text())["status"] == 2


def test_formats_add_up(graphopt, folder):
    graphopt("--emit=json", "--emit=fx", "-o", "out", "plain.txt")
    assert sorted(os.listdir("out")) == ["graph.json", "graph.py"]


def test_only_our_own_unchanged_leftovers_are_removed(graphopt, folder):
    graphopt(*HALVES)
    with open("out/backward.py", "a") as file:
        file.write("# edited\n")
    said = graphopt("--emit=fx", "-o", "out", "plain.txt").stderr
    (warning,) = (line for line in said.splitlines() if "stale-output" in line)
    assert "out/backward.py" in warning and "out/graph.json" in warning
    assert (folder / "out/backward.py").exists() and (folder / "out/graph.json").exists()
    assert (folder / "out/forward.py").exists() != keeps_attributes(folder)


def test_the_halves_stay_when_one_is_the_input(graphopt, folder):
    graphopt(*HALVES)
    graphopt("--emit=fx", "-o", "out", "out/forward.py")
    assert sorted(os.listdir("out")) == ["backward.py", "forward.py", "graph.json", "graph.py"]


def test_folders_of_a_longer_log_are_named(graphopt, folder):
    (folder / "two.txt").write_text(PLAIN + "\n" + PLAIN)
    graphopt("--graph=all", "-o", "out", "two.txt")
    assert "out/2/graph.json" in graphopt("--graph=all", "-o", "out", "plain.txt").stderr


def test_a_run_waits_for_another_in_its_folder(folder):
    (folder / "out").mkdir()
    other = os.open("out", os.O_RDONLY)
    fcntl.flock(other, fcntl.LOCK_EX)
    with subprocess.Popen([os.environ["GRAPHOPT"], *HALVES]) as run:
        try:
            with pytest.raises(subprocess.TimeoutExpired):
                run.wait(0.5)
            assert not os.listdir("out")
        finally:
            os.close(other)
    assert run.returncode == 0 and len(os.listdir("out")) == 3


@pytest.mark.parametrize(
    "words",
    [
        "reduce --command='touch marker; false'",
        "--quiet reduce -command 'touch marker; false'",
        "--quiet test --new=marker",
    ],
)
def test_a_case_starts_no_command_and_writes_no_file(graphopt, folder, words):
    (folder / "a.case").write_text(f"# RUN: {words}\n# STATUS: 2\n{PLAIN}")
    assert "a case cannot run" in graphopt("test", "a.case", status=2).stdout
    assert not (folder / "marker").exists()


@pytest.mark.parametrize("reverse", [False, True])
def test_marks_do_not_depend_on_the_order_of_keys(graphopt, reverse):
    text = """def forward(self, x: "f32[4][1]cpu", y: "f32[4][1]cpu", z: "f32[4][1]cpu"):
    call = torch.ops.higher_order.auto_functionalized(torch.ops.demo.f.default, b=y, c=x, a=z)
    new: "f32[4][1]cpu" = call[1]
    copy_: "f32[4][1]cpu" = torch.ops.aten.copy_.default(x, new)
    return ()
"""
    schema = "--schema=demo::f(Tensor(a!) c, Tensor a, Tensor b) -> ()"
    marked = graphopt("--passes=reinplace", schema, "-", input=text).stdout
    assert '"in_place"' in marked
    shuffled = json.loads(marked, object_pairs_hook=lambda p: dict(sorted(p, reverse=reverse)))
    assert graphopt("-", input=json.dumps(shuffled)).stdout == marked
