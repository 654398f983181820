"""Text that is made to take time or memory is refused, by name, within a gibibyte."""

import gzip
import io
import resource
import subprocess
import zipfile

import pytest

HEAD = 'def forward(self, x: "f32[4][1]cpu"):\n'
NODE = (
    "graph():\n %a : [num_users=1] = call_function[target=f](args = ({}), kwargs = {{}})\n return a"
)
MIB = 1 << 20


def zipped(data):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/models/model.json", data)
    return out.getvalue()


CASES = {
    "gzip in gzip": (lambda: gzip.compress(gzip.compress(b"a\n" * MIB) * 200), "inflates to"),
    "zip bomb": (lambda: zipped(b"0" * 40 * MIB), "inflates to"),
    "lines": (lambda: HEAD + "\n" * 9 * MIB, "may have 8388608 lines"),
    "graphs": (lambda: "graph():\n" * 70000, "65536 graphs start before"),
    "writers": (lambda: "".join(f"[rank{i}] graph():\n" for i in range(60000)), "graphs start"),
    "arguments": (lambda: HEAD + "a = f(" + "1," * 5 * MIB + ")\nreturn a", "4194304 arguments"),
    "rescanned": (lambda: NODE.format("(" * 60 + "1," * MIB + ")" * 60), "how deep it is nested"),
    "nodes": (lambda: HEAD + "torch.f()\n" * 500000, "of this size may hold"),
    "binary": (lambda: b"\xe2" * 2 * MIB, "is not text"),
    "values": (lambda: '{"graph_module":[' + "0," * 9 * MIB + "0]}", "8388608 values"),
    "one line": (lambda: HEAD + "".join(f"a{i} = x;" for i in range(300000)), "cut short"),
    "broken graphs": (lambda: '\x1b[0mdef forward(self, x: "f32[4]"):\n' * 60000, "60000 graphs"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused(root, tmp_path, name):
    make, message = CASES[name]
    data = make()
    (tmp_path / "in").write_bytes(data.encode() if isinstance(data, str) else data)

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    command = [root / "build/graphopt", tmp_path / "in"]  # the sanitizers need more address space
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit, timeout=120)
    assert done.returncode == 2 and message in done.stderr, done.stderr[:1000]
