"""Timing whole processes."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

DEADPEER = str(Path(sys.executable).with_name("deadpeer"))


class Cost(NamedTuple):
    wall_s: float
    peak_mb: float
    """Of the largest single process."""
    output: str


def once(*command: object, **keywords: object) -> Cost:
    began = time.perf_counter()
    # Through `time`, because a child's peak memory otherwise starts at that of whoever forked it.
    done = subprocess.run(
        ["time", "-f", "%M", *map(str, command)], capture_output=True, text=True, check=False, **keywords
    )
    wall_s = time.perf_counter() - began
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr}")
    return Cost(wall_s, int(done.stderr.split()[-1]) / 1024, done.stdout)


def median(*command: object, runs: int = 5) -> Cost:
    """After one run to warm up."""
    costs = [once(*command) for _ in range(runs + 1)][1:]
    return costs[0]._replace(wall_s=statistics.median(cost.wall_s for cost in costs))


def tree_use(pids: list[int]) -> tuple[float, float]:
    """CPU seconds so far, and proportional memory in MB."""
    ticks = kilobytes = 0
    for pid in pids:
        with suppress(OSError, IndexError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:13]))
            kilobytes += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return ticks / os.sysconf("SC_CLK_TCK"), kilobytes / 1024
