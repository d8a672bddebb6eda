"""A socket's options: those that someone asks for, and those read back from the kernel."""

from dataclasses import dataclass

from msgspec import Struct

from deadpeer.model.errors import BadInput
from deadpeer.model.units import Duration, seconds, spell

MAX_KEEPALIVE_S = 32767
MAX_KEEPALIVE_COUNT = 127


class KeepaliveTimers(Struct, frozen=True):
    """TCP_KEEPIDLE, TCP_KEEPINTVL and TCP_KEEPCNT. None leaves one to its sysctl."""

    idle_s: int | None = None
    interval_s: int | None = None
    count: int | None = None

    def __str__(self) -> str:
        if self == KeepaliveTimers():
            return "on"
        times = ("" if time_s is None else f"{time_s}s" for time_s in (self.idle_s, self.interval_s))
        return ",".join([*times, "" if self.count is None else str(self.count)])


@dataclass(frozen=True)
class Keepalive:
    """Turns keepalive on. Whatever is left out comes from the sysctls."""

    idle: Duration | None = None
    interval: Duration | None = None
    count: int | None = None

    def __post_init__(self) -> None:
        self.timers()

    def timers(self) -> KeepaliveTimers:
        if self.count is not None and self.count not in range(1, MAX_KEEPALIVE_COUNT + 1):
            raise BadInput(f"the keepalive count is {self.count!r}; the kernel takes 1 to {MAX_KEEPALIVE_COUNT}")
        return KeepaliveTimers(_whole_seconds("idle", self.idle), _whole_seconds("interval", self.interval), self.count)

    def __str__(self) -> str:
        return str(self.timers())


def _whole_seconds(name: str, duration: Duration | None) -> int | None:
    if duration is None:
        return None
    time_s = seconds(duration, bare_is_seconds=True)
    if not time_s.is_integer() or not 1 <= time_s <= MAX_KEEPALIVE_S:
        raise BadInput(
            f"the keepalive {name} is {spell(time_s)}; the kernel takes whole seconds from 1 to {MAX_KEEPALIVE_S}"
        )
    return int(time_s)


def parse_keepalive(text: str) -> KeepaliveTimers | None:
    text = text.strip().lower()
    if text in ("on", "off"):
        return KeepaliveTimers() if text == "on" else None
    parts = [part.strip() for part in text.replace("/", ",").split(",")]
    if len(parts) != 3 or (parts[2] and not parts[2].isdecimal()):
        raise BadInput(f"{text!r} is not on, off or idle,interval,count; write it like 5s,3s,3")
    return Keepalive(parts[0] or None, parts[1] or None, int(parts[2]) if parts[2] else None).timers()


class Options(Struct, frozen=True):
    """None means off, or the kernel's default."""

    keepalive: KeepaliveTimers | None = None
    user_timeout_s: float | None = None
    syn_count: int | None = None
    defer_accept_s: float | None = None
    linger_s: float | None = None
    linger2_s: float | None = None
    receive_buffer: int | None = None
    send_buffer: int | None = None
    rto_min_s: float | None = None
    rto_max_s: float | None = None
    nodelay: bool | None = None

    def describe(self) -> str:
        """The two options that decide most deaths."""
        user_timeout = f"user timeout {spell(self.user_timeout_s)}" if self.user_timeout_s else "no user timeout"
        return f"keepalive {self.keepalive or 'off'}, {user_timeout}"
