"""The docs' commands and examples work as typed, and their links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


COMMANDS = [
    line
    for page in PAGES
    for block in blocks(page, "sh")
    for line in block.splitlines()
    if line.startswith("deadpeer ")
]


@pytest.mark.parametrize("line", COMMANDS)
def test_command(guests, line):
    assert cli(*shlex.split(line, comments=True)[1:]).stdout


def test_python_examples(real, guests):
    script, functions = blocks(ROOT / "docs/python.md", "python")
    Path("mine.py").write_text(script)
    assert "recv() = 5" in cli("run", "mine.py").stdout
    assert subprocess.run(
        [sys.executable, "-c", functions], capture_output=True, text=True, check=True
    ).stdout.endswith("False\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https://)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
