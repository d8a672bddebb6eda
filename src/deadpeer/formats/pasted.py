"""What surrounds tool output in a ticket."""

import functools
import re
import socket

from deadpeer.model.packets import endpoint
from deadpeer.model.text import ESCAPES

_FURNITURE = re.compile(
    r"\s*(?:```|~~~|\{(?:code|noformat)|[-=]{3,}$|\^C$|\.\.\.$"
    r"|(?:\([\w.-]+\) )?(?:\[?[\w.-]+@[^$#%]*|[\w~/.:-]*)\s?[$#%](?: |$))"
)


def as_printed(line: str) -> str:
    """Without the colours of grep, and the no-break spaces of a web page."""
    return (ESCAPES.sub("", line) if "\x1b" in line else line).replace("\xa0", " ")


def is_furniture(line: str) -> bool:
    """A shell prompt, a code fence or a rule."""
    return _FURNITURE.match(line[:300]) is not None


@functools.lru_cache(maxsize=4096)
def address_of(host: str, port: str) -> str:
    """Without -n, tools print ports by name."""
    try:
        number = port if port.isdecimal() else socket.getservbyname(port, "tcp")
    except (OSError, ValueError):
        number = port
    return endpoint(host.partition("%")[0].strip("[]"), number)
