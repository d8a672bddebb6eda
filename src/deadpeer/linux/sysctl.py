"""Sysctls of the calling thread's network namespace."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from deadpeer.model.errors import BadInput, lacks, suggest
from deadpeer.model.sysctls import ADDED_IN, short_name

_CLOCK_MONOTONIC_COARSE = 6


def _path(name: str) -> str:
    return "/proc/sys/" + name.replace(".", "/")


def read_sysctls(names: Iterable[str]) -> dict[str, str]:
    """Those that this kernel has."""
    values = {}
    for name in names:
        try:
            descriptor = os.open(_path(name), os.O_RDONLY)
        except (FileNotFoundError, PermissionError):
            continue
        values[name] = " ".join(os.read(descriptor, 4096).decode().split())
        os.close(descriptor)
    return values


def write_sysctl(name: str, value: object) -> None:
    text = str(value).encode()
    try:
        descriptor = os.open(_path(name), os.O_WRONLY)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        if name in ADDED_IN:
            raise lacks(os.uname().release, short_name(name), ADDED_IN[name]) from None
        folder, _, last = name.rpartition(".")
        known = [path.name for path in Path(_path(folder)).glob("*")]
        hint = suggest(last, known, "`sysctl -a -r ^net` lists the names")
        raise BadInput(f"a network namespace has no sysctl {name}; {hint}") from None
    except PermissionError:
        raise BadInput(f"the sysctl {name} is read-only inside a network namespace; leave it out") from None
    try:
        if not text or os.write(descriptor, text) < len(text):
            raise OSError
    except OSError:
        now = read_sysctls([name])[name]
        raise BadInput(f"the kernel refuses {short_name(name)}={value}; give a value in range, like {now}") from None
    finally:
        os.close(descriptor)


def kernel_hz() -> int:
    return round(1 / time.clock_getres(_CLOCK_MONOTONIC_COARSE))
