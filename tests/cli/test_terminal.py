"""Output on terminals and in pipes."""

import os
import shlex
import subprocess

from support import DEADPEER


def on_terminal(*arguments, **environment):
    command = ["script", "-qec", shlex.join([*DEADPEER, *arguments]), "/dev/null"]
    environment = os.environ | {"TERM": "xterm"} | environment
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment, check=True
    )
    return done.stdout.replace("\x1b[K", "")


def test_a_narrow_terminal_without_colour():
    shown = on_terminal("predict", "--kernel", "6.1", COLUMNS="50", NO_COLOR="1")
    assert "tcp_syn_retries=6" in shown
    assert "\x1b" not in shown
    assert [line for line in shown.splitlines() if len(line) > 50 and "HZ=" not in line] == []


def test_a_closed_pipe_is_quiet_and_no_missed_budget():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*DEADPEER, "list"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_completion_offers_the_catalogue():
    asked = {"COMP_WORDS": "deadpeer run zero", "COMP_CWORD": "2", "_DEADPEER_COMPLETE": "bash_complete"}
    offered = subprocess.run(DEADPEER, env=os.environ | asked, capture_output=True, text=True, check=True).stdout
    assert offered.split() == ["plain,zero-window", "plain,zero-window-dead"]
