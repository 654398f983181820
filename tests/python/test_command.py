"""The command line: options, outputs, and what happens when things go wrong."""

import gzip
import json
import os
import pty
import random
import resource
import signal
import subprocess
import time
import zlib

import jsonschema
import pytest

MAIN_JOB = "--passes=reinplace,partition"


@pytest.fixture
def gpt(root):
    return root / "testdata/models/gpt.json"


@pytest.fixture
def release(root):
    """The sanitizers reserve more address space than a memory cap allows."""
    return root / "build/graphopt"


def errors(done):
    return [line for line in done.stderr.splitlines() if ": error: " in line]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def module(nodes, types=()):
    graphs = [{"nodes": [*nodes, {"name": "output", "op": "output"}]}]
    return json.dumps({"format": "graphopt", "version": 1, "types": types, "graphs": graphs})


def test_the_main_job_writes_halves_a_report_and_a_summary(graphopt, gpt, tmp_path):
    report = tmp_path / "report.json"
    done = graphopt(MAIN_JOB, "--emit=json,fx", "-o", tmp_path / "a/b", f"--report={report}", gpt)
    assert sorted(contents(tmp_path / "a/b")) == ["backward.py", "forward.py", "graph.json"]
    figures = json.loads(report.read_text())
    assert figures["status"] == 0 and figures["checked"]
    assert [entry["name"] for entry in figures["passes"]] == ["reinplace", "partition"]
    assert {"saved", "recomputed"} <= {remark["verdict"] for remark in figures["remarks"]}
    assert done.stdout == ""
    for part in ("saved:", "recomputed:", "copies:", "gpt.py:"):
        assert part in done.stderr


def test_output_is_the_same_on_every_run_and_in_either_order(graphopt, gpt):
    first = graphopt(MAIN_JOB, "--report=-", gpt).stdout
    assert graphopt(MAIN_JOB, "--report", "-", gpt).stdout == first
    assert first.startswith(graphopt("--passes=partition,reinplace", gpt).stdout)


def test_shipped_json_fits_the_schema_and_round_trips(graphopt, root):
    schema = json.loads((root / "schema/graph.schema.json").read_text())
    folders = ("format", "models", "kernels")
    paths = [path for folder in folders for path in (root / "testdata" / folder).glob("*.json")]
    assert len(paths) >= 6
    for path in paths:
        assert graphopt(path).stdout == path.read_text(), path
        jsonschema.validate(json.loads(path.read_text()), schema)


def test_a_terminal_gets_the_summary_only(gpt):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    done = subprocess.run([os.environ["GRAPHOPT"], gpt], stdout=theirs, stderr=subprocess.PIPE)
    assert done.returncode == 0 and b"give -o DIR" in done.stderr
    with pytest.raises(BlockingIOError):
        os.read(ours, 1)


def test_passes_can_be_listed_traced_and_given_options(graphopt, root):
    listed = graphopt("--list-passes").stdout
    assert "narrow-writes" in listed and "memory-budget=F" in listed
    case = root / "testdata/cases/cse/repeated-chain.case"
    done = graphopt(
        "--passes=cse,dce", "--print-changed", "--print-after=dce", "--time-passes", case
    )
    assert "+++ after cse" in done.stderr and "\n-        c: " in done.stderr
    assert "# dce changed nothing" in done.stderr and "# After dce" in done.stderr
    assert " ms  cse" in done.stderr and " ms  check" in done.stderr
    mlp = root / "testdata/models/mlp.json"
    inside = graphopt("--passes=partition{memory-budget=0}", mlp).stdout
    assert inside == graphopt("--passes=partition", "--memory-budget=0", mlp).stdout
    assert inside != graphopt("--passes=partition", mlp).stdout


def test_an_option_of_a_pass_that_does_not_run_is_a_warning(graphopt, gpt):
    assert "--max-peak has no effect" in graphopt("--passes=dce", "--max-peak=1GiB", gpt).stderr
    assert "idle-option" not in graphopt(MAIN_JOB, "--max-peak=1GiB", gpt).stderr


def test_json_in_a_legacy_encoding_is_refused_at_its_place(graphopt, tmp_path):
    text = module([{"name": "gr\xf6\xdfe", "op": "input"}]).replace("\\u00f6", "\xf6")
    (tmp_path / "in.json").write_bytes(text.encode("cp1252"))
    (error,) = errors(graphopt(tmp_path / "in.json", status=2))
    assert f"in.json:1:{text.index(chr(0xF6)) + 1}: " in error and "UTF-8" in error


def test_graphs_of_one_file_are_chosen_by_number(graphopt, root, tmp_path):
    cases = root / "testdata/cases"
    both = tmp_path / "both.txt"
    both.write_text(
        "".join(
            (cases / n).read_text() for n in ("cse/write-between.case", "dce/unused-chain.case")
        )
    )
    assert "aten.cos" in graphopt(f"{both}:2").stdout
    assert "aten.cos" not in graphopt("--graph=1", both).stdout
    assert "[no-such-graph]" in graphopt("--graph=3", both, status=2).stderr
    report = json.loads(graphopt("--graph=all", "-o", tmp_path, "--report=-", both).stdout)
    assert [entry["graphs"]["main"]["inputs"] for entry in report["reports"]] == [1, 2]
    assert (tmp_path / "1/graph.json").exists() and (tmp_path / "2/graph.json").exists()


def test_each_page_of_several_has_its_own_diagnostics(graphopt, root, tmp_path):
    dumps = root / "testdata/dumps/torch-2.16"
    text = "".join((dumps / name).read_text() for name in ("gate.joint.txt", "dynamo.txt"))
    done = graphopt("--graph=all", "--emit=html", "-o", tmp_path, "-", input=text)
    pages = [(tmp_path / number / "report.html").read_text() for number in "12"]
    assert ["assumed-fwd-outputs" in said for said in (done.stderr, *pages)] == [True, True, False]


def test_wrong_marks_in_the_input_are_not_trusted(graphopt):
    types = [{"dtype": "float32", "sizes": [4], "strides": [1], "device": "cpu"}]
    x = {"name": "x", "op": "input", "type": 0}
    add = {"name": "y", "op": "aten.add.Tensor", "args": ["%x", 1], "type": 0, "in_place": [0]}
    for passes in ("--passes=", "--passes=cse"):
        done = graphopt(passes, "--emit=fx", "-", input=module([x, add], types), status=1)
        assert done.stdout == "" and "[bad-mark]" in done.stderr


USE_BEFORE = module(
    [{"name": "a", "op": "aten.neg.default", "args": ["%b"]}, {"name": "b", "op": "input"}]
)


@pytest.mark.parametrize(
    ("text", "option", "code"),
    [
        ('{"format":"graphopt","version":1,"graphs":[}', MAIN_JOB, "bad-json"),
        (module([]), "--passes=reinplace,partiton", "unknown-pass"),
        (module([]), "--passes=dce{depth=2}", "unknown-option"),
        (module([]), "--max-peek=1", "unknown-option"),
        (module([]), "--memory-budget=2", "bad-option"),
        (module([]), "--emit=json,pdf", "unknown-format"),
        (USE_BEFORE, MAIN_JOB, "use-before-definition"),
        (None, MAIN_JOB, "cannot-read"),
    ],
)
def test_bad_input_gets_one_error_and_leaves_the_output(graphopt, tmp_path, text, option, code):
    out, source = tmp_path / "out", tmp_path / "in.json"
    out.mkdir()
    (out / "graph.json").write_text("before")
    if text:
        source.write_text(text)
    (error,) = errors(graphopt(option, source, "-o", out, status=2))
    assert error.endswith(f"[{code}]")
    assert contents(out) == {"graph.json": b"before"}


def test_a_full_disk_leaves_every_file_as_it_was(graphopt, gpt, tmp_path):
    graphopt("--emit=fx,json", "--passes=partition", "--memory-budget=0", gpt, "-o", tmp_path)
    before = contents(tmp_path)
    room = len(before["backward.py"]) + 1000  # enough for both halves, but not for the JSON

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    done = graphopt("--emit=fx,json", MAIN_JOB, gpt, "-o", tmp_path, preexec_fn=limit, status=2)
    assert "graph.json': File too large [cannot-write]" in done.stderr
    assert contents(tmp_path) == before


def test_a_full_or_closed_standard_output_is_a_failure(gpt):
    command = [os.environ["GRAPHOPT"], gpt]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "No space left" in done.stderr
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run(command, stdout=writer).returncode == 2


def test_an_interrupt_leaves_the_old_files_or_the_new(release, gpt, tmp_path):
    command = [release, MAIN_JOB, "--emit=json,fx", "--quiet", gpt, "-o", tmp_path]
    start = time.perf_counter()
    subprocess.run(command, check=True)
    seconds, new = time.perf_counter() - start, contents(tmp_path)
    old = dict.fromkeys(new, b"old")
    for step in range(40):
        for name, data in old.items():
            (tmp_path / name).write_bytes(data)
        with subprocess.Popen(command) as process:
            time.sleep(seconds * step / 30)
            process.send_signal(signal.SIGINT)
        assert contents(tmp_path) in (old, new)


def test_the_input_may_be_the_output_but_not_the_report(graphopt, gpt, tmp_path):
    own = tmp_path / "graph.json"
    own.write_bytes(gpt.read_bytes())
    assert "would overwrite the input" in graphopt(own, f"--report={own}", status=2).stderr
    graphopt(own, "-o", tmp_path)
    assert own.read_bytes() == gpt.read_bytes()


def test_a_name_in_the_input_does_not_choose_a_path(graphopt, gpt, tmp_path):
    data = json.loads(gpt.read_text())
    data["compile_id"] = data["graphs"][-1]["name"] = "../escaped"
    out = tmp_path / "out"
    graphopt(
        MAIN_JOB, "--emit=json,fx,cuda,dot", "--graph=all", "-o", out, "-", input=json.dumps(data)
    )
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert {path.stem for path in out.rglob("*.*")} == {"graph", "forward", "backward"}


def test_a_crash_leaves_a_reproducer(release, gpt, tmp_path):
    os.mkfifo(tmp_path / "report")  # opening it blocks, so the process waits to be struck
    command = [release, "--passes=dce", f"--report={tmp_path / 'report'}", gpt]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline and not has_read(process.pid, gpt.stat().st_size):
            time.sleep(0.01)
        process.send_signal(signal.SIGSEGV)
        said = process.stderr.read()
    (kept,) = tmp_path.glob("graphopt-reproducer-*")
    assert kept.read_bytes() == gpt.read_bytes()
    assert f"graphopt --passes=dce --report={tmp_path}/report {kept}" in said


def has_read(pid, size):
    with open(f"/proc/{pid}/io") as io, open(f"/proc/{pid}/stat") as stat:
        return int(io.readline().split()[1]) >= size and stat.read().split()[2] == "S"


def gzip_bomb():
    packer = zlib.compressobj(wbits=31)
    member = b"".join(packer.compress(bytes(1 << 20)) for _ in range(16)) + packer.flush()
    return member * 256  # 4 GiB


TEXT = 'def forward(self, x: "f32[{}]cpu"):\n    y = torch.ops.aten.neg.default({})\n    return y\n'
HOSTILE = {
    "nested arguments": lambda: module([{"name": "a", "op": "f.g", "args": 0}]).replace(
        "0", "[" * 10**6
    ),
    "nested member": lambda: '{"format":"graphopt","x":' + '{"a":' * 10**6,
    "nested text": lambda: TEXT.format(4, "[" * 10**6 + "]" * 10**6),
    "nested size": lambda: TEXT.format("(" * 10**6 + "s0" + ")" * 10**6, "x"),
    "gzip bomb": gzip_bomb,
    "gzip of newlines": lambda: gzip.compress(b"\n" * (1 << 24), 1) * 24,
    "absurd sizes": lambda: TEXT.format(f"{2**62}, {2**62}", "x"),
    "absurd rank": lambda: TEXT.format(", ".join("1" * 10**5), "x"),
    "endless name": lambda: TEXT.format(4, "z" * 10**5),
    "cycle": lambda: TEXT.format(4, "y"),
    "empty": lambda: "",
    "noise": lambda: random.Random(1).randbytes(1 << 22),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_input_is_refused_within_a_gibibyte(release, tmp_path, name):
    data = HOSTILE[name]()
    (tmp_path / "in").write_bytes(data.encode() if isinstance(data, str) else data)

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    command = [release, MAIN_JOB, tmp_path / "in"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit, timeout=120)
    assert done.returncode == 2 and len(errors(done)) == 1, done.stderr[:1000]
    assert "out-of-memory" not in done.stderr and len(done.stderr) < 2000
