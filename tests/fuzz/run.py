"""Builds the libFuzzer targets with clang, seeds them from testdata/, and runs each in turn.

    python3 tests/fuzz/run.py [--seconds 600] [TARGET ...]

A finding is kept as build-fuzz/findings/TARGET/*. Once it is mended, move it to
testdata/fuzz/TARGET/, where the tests replay it.
"""

import argparse
import gzip
import hashlib
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build-fuzz"
DATA = ROOT / "testdata"
LONGEST = 24_000
SIZES = [
    "768*s27*(s23 + 1)",
    "((s0 - 1)//2) + 1",
    "Max(1, Min(u0, 4*s1**2)) % 3",
    "CeilToInt(IntTrueDiv(s0, 0.5e1))",
    "Eq(Mod(s0, 2), 0) & ~(s1 >= 3) | True",
    "Mul(Integer(2), Symbol('s0', positive=True, integer=True))",
]


def files(*patterns):
    return [p.read_bytes() for pattern in patterns for p in sorted(DATA.glob(pattern))]


def graphs_of_cases():
    return [case[case.find(b"\n", case.rfind(b"\n# RUN")) + 1 :] for case in files("**/*.case")]


def rewritten(form):
    """Graphs with the ops that only graphopt makes: chunked loops, and copies to the host."""
    offload = ["--passes=partition", "--max-offload=1GiB", "--offload=addmm"]
    runs = [[*offload, DATA / "models/mlp.json"]]
    runs += [["--passes=chunk", "--chunk-rows=100", p] for p in sorted(DATA.glob("cases/chunk/*"))]
    command = [BUILD / "graphopt", f"--emit={form}", "--quiet"]
    return [subprocess.run(command + run, capture_output=True, check=True).stdout for run in runs]


def ttir():
    kernels = [k for text in files("kernels/*.json") for k in json.loads(text).get("kernels", [])]
    return [c["ttir"].encode() for k in kernels for c in k["configs"] if c.get("ttir")]


def logs():
    """Logs as PyTorch writes them, and a dump in the wrappings that it picks up on its way."""
    dump = files("dumps/*/dynamo.txt")[0].decode()
    lines = dump.splitlines(keepends=True)
    pasted = [
        f"It fails:\n\n```python\n{dump}```\nAny idea?\n",
        "".join(f"> {number:3}\t{line}" for number, line in enumerate(lines)),
        "".join(f"[rank{rank}]:\x1b[32m {line}" for line in lines for rank in (0, 1)),
    ]
    encoded = [dump.replace("\n", "\r\n").encode("utf-16"), gzip.compress(dump.encode(), mtime=0)]
    return files("dumps/*/*.log") + [text.encode() for text in pasted] + encoded


def exports():
    archives = [zipfile.ZipFile(path) for path in sorted(DATA.glob("**/*.pt2"))]
    inside = [a.read(n) for a in archives for n in a.namelist() if n.endswith("model.json")]
    return files("**/*.pt2") + inside


SEEDS = {
    "json": lambda: (
        [s for s in files("**/*.json") + graphs_of_cases() if s[:1] == b"{"] + rewritten("json")
    ),
    "text": lambda: graphs_of_cases() + files("dumps/*/*.txt", "halves/*") + rewritten("fx"),
    "logs": logs,
    "export": exports,
    "sizes": lambda: [size.encode() for size in SIZES],
    "ttir": lambda: ttir() + files("**/*.ttir"),
    "cases": lambda: files("**/*.case"),
    "pipeline": lambda: (
        graphs_of_cases()
        + files("models/mlp.json", "format/*.json", "dumps/branches.txt")
        + rewritten("json")
    ),
}


def build():
    if not (BUILD / "build.ninja").exists():
        options = ["-Dfuzz=true", "-Db_sanitize=address,undefined", "-Db_lundef=false"]
        options += ["-Dbuildtype=debug", "-Doptimization=1", "-Dtests=disabled"]
        clang = os.environ | {"CC": os.environ.get("CC", "clang")}
        subprocess.run(["meson", "setup", BUILD, ROOT, *options], env=clang, check=True)
    subprocess.run(["ninja", "-C", BUILD], check=True)


def fuzz(target, seconds):
    corpus, findings = BUILD / "corpus" / target, BUILD / "findings" / target
    for folder in (corpus, findings):
        folder.mkdir(parents=True, exist_ok=True)
    for seed in SEEDS[target]() + files(f"fuzz/{target}/*"):
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    longest = 64_000 if target == "export" else 400 if target == "sizes" else LONGEST
    command = [BUILD / "tests" / "fuzz" / f"fuzz-{target}", corpus, f"-max_len={longest}"]
    command += [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={findings}/"]
    log = BUILD / f"{target}.log"
    with log.open("w") as output:
        status = subprocess.run(command, stderr=output, check=False).returncode
    last = log.read_text(errors="replace").splitlines()[-1]
    print(f"{target}: {last if status == 0 else f'a finding; see {log}'}", flush=True)
    return status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(SEEDS))
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--no-build", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.targets) - set(SEEDS):
        parser.error(f"no target {unknown.pop()}")
    if not args.no_build:
        build()
    clean = [fuzz(target, args.seconds) for target in args.targets or SEEDS]
    sys.exit(not all(clean))


if __name__ == "__main__":
    main()
