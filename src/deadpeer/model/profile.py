"""A network profile: what lies between client and server."""

from typing import Literal

from msgspec import Struct

Expiry = Literal["silent", "reset-on-use", "reset-both", "reopen-outbound"]


class Profile(Struct, frozen=True):
    name: str
    description: str = ""
    source: str = ""
    idle_limit_s: float | None = None
    """A middlebox forgets a flow that is quiet for this long."""
    expiry: Expiry = "silent"
    delay_s: float = 0
    loss: float = 0
    rate_bps: float | None = None
