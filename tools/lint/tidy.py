"""Runs clang-tidy on C files, in parallel: tidy.py BUILD_DIRECTORY FILE...

A file that the build does not compile gets the flags of its nearest neighbour that it does. One
that needs a header which only exists once stubs are generated is left to test_cuda.py.
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NEEDS_STUBS = re.compile(r"'(graph|adamw|cuda_runtime(_api)?|cublas(_v2|Lt))\.h' file not found")


def tidy(build: str, path: str) -> str:
    command = ["clang-tidy", "--quiet", "-p", build, "--extra-arg=-Wno-unknown-warning-option"]
    if nvcc := shutil.which("nvcc"):
        command.append(f"--extra-arg=-isystem{Path(nvcc).resolve().parents[1] / 'include'}")
    done = subprocess.run([*command, path], capture_output=True, text=True, check=False)
    if missing := NEEDS_STUBS.search(done.stdout):
        print(f"{path}: not checked here, for lack of {missing[1]}")
        return ""
    return done.stdout or done.stderr if done.returncode else ""


def main() -> None:
    build, *paths = sys.argv[1:]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        findings = "".join(pool.map(lambda path: tidy(build, path), paths))
    sys.exit(findings or None)


if __name__ == "__main__":
    main()
