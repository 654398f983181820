"""The manual's links, and its commands that take files of the repository."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)
SESSIONS = [s for s in re.findall(r"```console\n(.*?)```", TEXT, re.S) if "testdata/" in s]
COMMANDS = re.findall(r"^ *(graphopt (?!.*--load-pass-plugin).*testdata/.*)$", TEXT, re.M)


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "testdata").symlink_to(ROOT / "testdata")

    def run(script):
        script = f'graphopt() {{ "$0" "$@" 2>&1; }}\n{script}'
        command = ["bash", "-c", script, os.path.abspath(os.environ["GRAPHOPT"])]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_the_pages_have_sessions_and_commands():
    assert len(SESSIONS) >= 7 and len(COMMANDS) >= 4


@pytest.mark.parametrize("session", SESSIONS, ids=lambda session: session.splitlines()[0][2:60])
def test_a_session_prints_what_the_page_says(shell, session):
    lines = session.splitlines()
    printed = shell("\n".join(line[2:] for line in lines if line.startswith("$ "))).stdout
    shown = "".join(f"{line}\n" for line in lines if not line.startswith("$ "))
    at = 0
    for part in re.split(r"\s*\.\.\.\s*", shown):
        assert part in printed[at:], printed
        at = printed.index(part, at) + len(part)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_runs(shell, command):
    done = shell(command)
    assert done.returncode == ("check-invalid" in command and "reduce" not in command), done.stdout
    assert "[idle-option]" not in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings]
