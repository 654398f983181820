"""What `meson install` gives, used from outside the checkout."""

import os
import shutil
import subprocess

import pytest

NEGATIONS = """\
def forward(self, x: "f32[4][1]cpu"):
    a: "f32[4][1]cpu" = torch.ops.aten.neg.default(x)
    b: "f32[4][1]cpu" = torch.ops.aten.neg.default(a)
    c: "f32[4][1]cpu" = torch.ops.aten.add.Tensor(b, a)
    return (c,)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(root, tmp_path_factory):
    stage = tmp_path_factory.mktemp("stage")
    run("meson", "install", "-C", root / "build", "--no-rebuild", "--destdir", stage)
    return next(stage.rglob("bin")).parent


def test_the_command_runs_and_its_companions_are_there(prefix, root, tmp_path):
    shutil.copy(root / "testdata/models/gpt.json", tmp_path)
    job = ["--passes=reinplace,partition", "--emit=fx", "-o", "out", "gpt.json"]
    run(prefix / "bin/graphopt", *job, cwd=tmp_path)
    assert "def forward" in (tmp_path / "out/backward.py").read_text()
    assert r"\-\-max\-peak=SIZE" in (prefix / "share/man/man1/graphopt.1").read_text()
    for path in (
        "graphopt/graph.schema.json",
        "zsh/site-functions/_graphopt",
        "doc/graphopt/format.md",
    ):
        assert (prefix / "share" / path).stat().st_size > 0


@pytest.mark.parametrize(
    ("words", "offered"),
    [("--max-p", "--max-peak="), ("--passes = dce,par", "dce,partition"), ("equ", "equiv")],
)
def test_bash_completes(prefix, tmp_path, words, offered):
    script = prefix / "share/bash-completion/completions/graphopt"
    complete = f"COMP_WORDS=(graphopt {words}); COMP_CWORD={len(words.split())}; _graphopt"
    assert (
        run("bash", "-c", f". {script}; {complete}; echo $COMPREPLY", cwd=tmp_path).strip()
        == offered
    )


def test_the_libraries_export_only_the_api(prefix):
    shared, static = (next(prefix.rglob(f"libgraphopt.{kind}")) for kind in ("so", "a"))
    for listing in (
        run("nm", "-D", "--defined-only", shared),
        run("nm", "-g", "--defined-only", static),
    ):
        names = [line.split()[2] for line in listing.splitlines() if len(line.split()) == 3]
        assert "graphopt_run" in names and all(name.startswith("graphopt_") for name in names)
    assert "libgvc" not in run("ldd", shared)


@pytest.mark.parametrize("kind", ["shared", "static"])
def test_a_program_outside_the_tree_adds_a_pass(prefix, root, tmp_path, kind):
    shutil.copy(root / "examples/pass/main.c", tmp_path)
    (tmp_path / "graph.py").write_text(NEGATIONS)
    libraries = next(prefix.rglob("libgraphopt.a")).parent
    environment = os.environ | {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    query = ["pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs", "graphopt"]
    flags = run(*query, *["--static"] * (kind == "static"), env=environment)
    if kind == "static":
        flags = flags.replace("-lgraphopt", "-l:libgraphopt.a")
    else:
        environment["LD_LIBRARY_PATH"] = str(libraries)
    run("cc", "-Wall", "-Wextra", "-Werror", "main.c", *flags.split(), "-o", "fold", cwd=tmp_path)
    folded = run("./fold", "graph.py", cwd=tmp_path, env=environment)
    assert "aten.sub.Tensor(x, x)" in folded and "aten.neg" not in folded


DIVISIONS = """\
class Module(torch.nn.Module):
    def forward(self, p: "b8[][]cpu", x: "f32[4][1]cpu"):
        y: "f32[4][1]cpu" = torch.ops.aten.div.Tensor(x, 4)
        yes = self.yes
        no = self.no
        cond = torch.ops.higher_order.cond(p, yes, no, (y,))
        getitem: "f32[4][1]cpu" = cond[0]
        return (getitem,)

    class yes(torch.nn.Module):
        def forward(self, a: "f32[4][1]cpu"):
            b: "f32[4][1]cpu" = torch.ops.aten.div.Tensor(a, 8.0)
            return (b,)

    class no(torch.nn.Module):
        def forward(self, a: "f32[4][1]cpu"):
            b: "f32[4][1]cpu" = torch.ops.aten.div.Tensor(a, 0)
            return (b,)
"""


def test_the_command_loads_a_plugin(prefix, root, tmp_path):
    source = (root / "examples/plugin/reciprocal.c").read_text()
    assert len(source.splitlines()) < 60
    (tmp_path / "graph.py").write_text(DIVISIONS)
    libraries = next(prefix.rglob("libgraphopt.a")).parent
    paths = {"PKG_CONFIG_PATH": str(libraries / "pkgconfig"), "LD_LIBRARY_PATH": str(libraries)}
    here = {"cwd": tmp_path, "env": os.environ | paths}
    query = ["pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs", "graphopt"]
    compiler = ["cc", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-xc", "-"]
    flags = run(*query, **here).split()
    run(*compiler, *flags, "-o", "reciprocal.so", input=source, **here)
    command = [prefix / "bin/graphopt", "--load-pass-plugin=reciprocal.so"]
    assert "from reciprocal.so" in run(*command, "--list-passes", **here)

    job = ["--passes=reciprocal,dce", "--emit=fx", "graph.py"]
    result = run(*command, *job, **here)
    assert 'y_mul: "f32[4][1]cpu" = torch.ops.aten.mul.Tensor(x, 0.25)' in result
    assert "aten.mul.Tensor(a, 0.125)" in result
    assert result.count("aten.div") == 1 and "aten.div.Tensor(a, 0)" in result

    undeclared = source.replace("GRAPHOPT_PASS_TRUSTED", "0")
    run(*compiler, *flags, "-o", "undeclared.so", input=undeclared, **here)
    for plugin, status, message in [
        ("undeclared.so", 3, "declares GRAPHOPT_PASS_TRUSTED"),
        ("graph.py", 2, "[bad-plugin]"),
        (libraries / "libgraphopt.so", 2, "it has no graphopt_plugin_init"),
    ]:
        words = [command[0], f"--load-pass-plugin={plugin}", *job]
        done = subprocess.run(words, capture_output=True, text=True, **here)
        assert done.returncode == status and message in done.stderr, done.stderr
        assert "bug in graphopt" not in done.stderr and not done.stdout
