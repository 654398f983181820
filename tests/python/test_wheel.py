"""The portable wheel, and what a build says when a library is missing."""

import os
import subprocess
import sys

import pytest


def test_a_build_names_all_that_is_missing(root, tmp_path):
    command = ["meson", "setup", tmp_path / "build", root]
    nothing = {"PKG_CONFIG_LIBDIR": str(tmp_path), "CMAKE": "false"}
    done = subprocess.run(command, env=os.environ | nothing, capture_output=True, text=True)
    advice = next(line for line in done.stdout.splitlines() if "apt-get install" in line)
    assert done.returncode and {"libcjson-dev", "libminizip-dev"} <= set(advice.split())


@pytest.mark.skipif(not os.getenv("GRAPHOPT_SLOW"), reason="builds everything again")
def test_the_wheel_loads_nothing_but_its_own_and_glibc(root, tmp_path):
    subprocess.run([root / "scripts/wheel"], check=True)
    (wheel,) = (root / "dist").glob("graphopt-*-py3-none-manylinux_*.whl")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    programs = tmp_path / "venv/bin"
    subprocess.run([programs / "pip", "install", "--no-index", wheel], check=True, env={})
    (command,) = tmp_path.glob("venv/lib/*/site-packages/graphopt/bin/graphopt")
    job = ["--passes=reinplace,partition", "--emit=svg", "-o", tmp_path]
    job.append(root / "testdata/models/mlp.json")
    subprocess.run([programs / "graphopt", *job], check=True, env={})
    assert "</svg>" in (tmp_path / "forward.svg").read_text()

    trace = subprocess.run(
        [command, *job], env={"LD_DEBUG": "libs"}, capture_output=True, text=True
    )
    loaded = {line.split()[-1] for line in trace.stderr.splitlines() if "calling init:" in line}
    foreign = {os.path.basename(path) for path in loaded if not path.startswith(str(tmp_path))}
    assert {name for name in foreign if not name.startswith("ld-")} == {"libc.so.6", "libm.so.6"}
    assert list(tmp_path.glob("venv/lib/*/site-packages/graphopt-*/licenses/libgvc*"))
