"""Installed copies run the catalogue from outside the checkout."""

import json
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

import deadpeer


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel_from_sdist():
    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    return next(Path("dist").glob("*.whl"))


def git_address():
    shutil.copytree(ROOT, "clone", ignore=shutil.ignore_patterns(".*", "__pycache__", "recordings"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run("git", "-C", "clone", *step)
    return f"git+{Path('clone').absolute().as_uri()}"


@pytest.mark.parametrize("package", [wheel_from_sdist, git_address])
def test_installed_copy(real, package):
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", package())
    # The dependencies are borrowed. A folder named in a .pth file does not bring its own .pth files along.
    (next(Path("env/lib").glob("*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    assert "/env/" in run("env/bin/python", "-c", "import deadpeer; print(deadpeer.__file__)")
    names = [each["name"] for each in json.loads(run("env/bin/deadpeer", "list", "--json"))["scripts"]]
    assert len(names) == len(list((ROOT / "scripts").glob("*.py")))
    document = json.loads(run("env/bin/deadpeer", "run", "keepalive", "--keepalive", "1,1,1", "--json"))
    assert document["outcome"]["error"] == "ETIMEDOUT"


def test_every_public_name_loads_and_is_documented():
    assert all(getattr(deadpeer, name).__doc__ for name in deadpeer.__all__)


def test_help_loads_no_big_library():
    probe = "import sys, deadpeer.cli.main; print(*sys.modules)"
    assert not {"scapy", "matplotlib", "pyroute2", "rich"} & set(run(sys.executable, "-c", probe).split())
