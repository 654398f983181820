"""The sessions that docs/equiv.md shows."""

import os
import re
import subprocess


def test_the_sessions_print_what_the_page_says(root):
    sessions = re.findall(r"```console\n(.*?)```", (root / "docs/equiv.md").read_text(), re.S)
    assert len(sessions) == 2
    for session in sessions:
        lines = session.splitlines()
        script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
        shell = [
            "bash",
            "-c",
            f'graphopt() {{ "$0" "$@" 2>&1; }}\n{script}',
            os.environ["GRAPHOPT"],
        ]
        printed = subprocess.run(shell, cwd=root, capture_output=True, text=True).stdout
        shown = "".join(f"{line}\n" for line in lines if not line.startswith("$ "))
        assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed, re.S), printed
