"""Recordings of every released format still open, whole."""

import json
import shutil
from pathlib import Path

import pytest

import deadpeer

STORED = Path(__file__).with_name("stored")


def test_format_1():
    result = deadpeer.load(STORED / "format-1")
    assert len(result.recording.events) == len((STORED / "format-1/events.jsonl").read_text().splitlines())
    assert (result.outcome.error, round(result.outcome.at_s)) == ("ETIMEDOUT", 14)
    assert [each.label for each in result.timeline.packets][3:] == [
        *(f"keepalive probe {n}" for n in (1, 2, 3)),
        "reset",
    ]
    assert result.timeline.faults[0].packets == 4


def test_a_later_format_and_a_damaged_file_are_named():
    shutil.copytree(STORED / "format-1", "copy")
    Path("copy/events.jsonl").write_text("nonsense\n")
    with pytest.raises(deadpeer.BadInput, match=r"events\.jsonl is damaged"):
        deadpeer.load("copy")
    Path("copy/recording.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(deadpeer.BadInput, match="upgrade deadpeer"):
        deadpeer.load("copy")
