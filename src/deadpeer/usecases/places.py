"""Where labs run: on this machine's kernel, or in a guest."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from deadpeer.model.errors import BadInput, CannotRun
from deadpeer.model.units import byte_count
from deadpeer.netns.channel import Channel, LocalChannel

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
DEFAULT_MEMORY_MB = 768


@dataclass(frozen=True)
class Place:
    """This machine's own kernel, in real time."""

    def open(self) -> Channel:
        return LocalChannel()

    def most_workers(self) -> int:
        return 1

    def __str__(self) -> str:
        return "real"


@dataclass(frozen=True)
class Guest(Place):
    """A kernel in virtual time."""

    release: str
    memory_mb: int = DEFAULT_MEMORY_MB
    preload: tuple[str, ...] = ()
    """Modules to import before the snapshot."""

    def open(self) -> Channel:
        from deadpeer.warp.kernels import resolve
        from deadpeer.warp.snapshot import open_guest

        return open_guest(resolve(self.release), self.memory_mb, self.preload)

    def most_workers(self) -> int:
        installed_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
        return max(1, min(CORES, installed_mb // (2 * self.memory_mb)))

    def __str__(self) -> str:
        return self.release


def places(warp: bool, kernels: Sequence[str], memory: str | None = None, preload: tuple[str, ...] = ()) -> list[Place]:
    """What `--warp`, `--kernel` and `--memory` ask for. Kernels are fetched now, before any wait begins."""
    if not warp and not kernels:
        if memory:
            raise BadInput("--memory is the size of a guest; add --warp")
        return [Place()]
    memory_mb = byte_count(memory) >> 20 if memory else DEFAULT_MEMORY_MB
    if not 384 <= memory_mb <= 65536:
        raise BadInput(f"memory: {memory} is out of range; give 384M to 64G, with its unit")
    if sys.platform != "linux":
        raise CannotRun("--warp needs Linux; `predict`, `advise` and `explain` work here")
    from deadpeer.warp.kernels import resolve
    from deadpeer.warp.qemu import qemu_path

    qemu_path()
    versions: Sequence[str | None] = kernels or [None]
    return [Guest(resolve(version).release, memory_mb, preload) for version in versions]
