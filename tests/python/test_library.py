"""The ctypes binding and `python -m graphopt`, which need no PyTorch."""

import subprocess
import sys

import pytest

import graphopt as package


def test_the_library_gives_what_the_command_gives(graphopt, root):
    path = root / "testdata/models/mlp.json"
    with package.Module({"memory_budget": 0}) as module:
        module.read(path.read_text())
        module.run("partition")
        (text,) = module.emit("json").values()
        assert module.report()["partition"]["saved_bytes"] == 0
    assert text == graphopt("--passes=partition", "--memory-budget=0", path).stdout
    with pytest.raises(ValueError, match="closed"):
        module.run("dce")


def test_a_list_repeats_an_option(root):
    path, declared = root / "testdata/models/mlp.json", ["first:2GFLOP", "second:40us"]
    with package.Module({"recomputable": declared, "memory_budget": 0}) as module:
        module.read_file(path)
        module.run("partition")
        assert module.report()["partition"]["saved_bytes"] == 0


def test_a_failure_has_its_status_and_diagnostics():
    with package.Module() as module, pytest.raises(package.Error, match=r"broken.json:1:") as info:
        module.read('{"format":', "broken.json")
    assert info.value.status == package.Status.BAD_INPUT


def test_the_package_runs_the_command_without_pytorch():
    code = "import sys; sys.modules['torch'] = None; from graphopt.__main__ import main; main()"
    output = subprocess.check_output([sys.executable, "-c", code, "--version"], text=True)
    assert package.version() in output
