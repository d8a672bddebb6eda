"""Each socket's life, from its samples, its system calls and its packets."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from deadpeer.analysis.flows import Connection, Packet
from deadpeer.model.events import Called, Event, Gone, OptionsRead, Sampled, SocketId, SocketState
from deadpeer.model.options import Options

Cause = Literal["timer", "reset", "icmp", "closed", "finished"]
"""A timer gave up; an RST came; an ICMP error failed connect(); its owner closed it; or both ends closed in order."""

_TIMER_ERRORS = {"host unreachable": "EHOSTUNREACH", "net unreachable": "ENETUNREACH"}
_TIMER_ERRORS |= {"port unreachable": "ECONNREFUSED", "admin prohibited": "EHOSTUNREACH"}
_NOTICE_S = 0.15
"""How long after a packet the lab may take to see its effect."""


@dataclass
class Life:
    socket: SocketId
    began: float
    samples: list[Sampled] = field(default_factory=list)
    options: Options | None = None
    keepalive_since: float | None = None
    """When its keepalive was first seen changed, after it had connected."""
    connection: Connection | None = None
    gone_at: float | None = None
    closed_at: float | None = None
    """When its owner let go of it. The kernel may carry on long after."""
    cause: Cause | None = None
    error: str | None = None
    error_inferred: bool = False
    """The error follows from packets and timers. Reading it would have taken it from the socket's owner."""

    @property
    def last(self) -> SocketState | None:
        return self.samples[-1].state if self.samples else None

    def sample_after(self, t: float) -> SocketState | None:
        index = bisect_left(self.samples, t, key=lambda sample: sample.t)
        is_near = index < len(self.samples) and self.samples[index].t - t < _NOTICE_S
        return self.samples[index].state if is_near else None

    def packets(self, *, sent: bool) -> list[Packet]:
        """Those that it sent, or that reached it, while it lived."""
        until = float("inf") if self.gone_at is None else self.gone_at + 0.001
        return [
            packet
            for packet in (self.connection and self.connection.packets) or []
            if packet.t <= until
            and (packet.sender == self.socket.side) == sent
            and packet.fate != ("from the router" if sent else "dropped")
        ]


def socket_lives(events: Iterable[Event], connections: list[Connection], delay_s: float | None) -> list[Life]:
    """Without `delay_s`, the samples are not the lab's, and too sparse to tell why a socket ended."""
    lives: list[Life] = []
    latest: dict[SocketId, Life] = {}
    listening: dict[tuple[str, str], Options] = {}
    for event in events:
        if isinstance(event, OptionsRead) and event.socket.peer == "*":
            listening[event.socket[:2]] = event.options
        elif isinstance(event, Sampled | Gone | OptionsRead | Called):
            life = latest.get(event.socket)
            if life is None or (life.gone_at is not None and isinstance(event, Sampled)):
                life = latest[event.socket] = Life(event.socket, event.t, options=listening.get(event.socket[:2]))
                lives.append(life)
            _add(life, event)
    by_ends: dict[tuple[str, str], list[Connection]] = {}
    for connection in connections:
        for pair in ((connection.client, connection.server), (connection.server, connection.client)):
            by_ends.setdefault(pair, []).append(connection)
    for life in lives:
        candidates = by_ends.get(life.socket[1:], [])
        begun = [each for each in candidates if each.began <= life.began + (delay_s or 0) + _NOTICE_S]
        life.connection = begun[-1] if begun else next(iter(candidates), None)
        if life.gone_at is not None and delay_s is not None:
            _explain_end(life, life.gone_at, delay_s)
    return lives


def _add(life: Life, event: Sampled | Gone | OptionsRead | Called) -> None:
    match event:
        case Sampled():
            if life.last and life.last.inode and not event.state.inode and life.closed_at is None:
                life.closed_at = event.t
            life.samples.append(event)
        case Gone():
            life.gone_at = event.t
        case OptionsRead():
            if (
                event.options.keepalive != (life.options and life.options.keepalive)
                and life.last
                and life.last.state != "SYN-SENT"
            ):
                life.keepalive_since = event.t
            life.options = event.options
        case Called(call="close"):
            life.closed_at = life.closed_at or event.t
        case Called(error=str(error)):
            life.error = life.error or error
            if not life.samples:  # Refused before it could be sampled.
                life.gone_at = event.t


def _explain_end(life: Life, gone_at: float, delay_s: float) -> None:
    last, heard = life.last, life.packets(sent=False)
    recent = [packet for packet in heard if gone_at - packet.t < 2 * delay_s + _NOTICE_S]
    state = last.state if last else "SYN-SENT"
    due = last is not None and last.expires_s is not None and gone_at >= life.samples[-1].t + last.expires_s - 0.01
    icmp = next((packet.extras.icmp for packet in reversed(heard) if packet.extras and packet.extras.icmp), None)
    both_closed = life.connection is not None and all(flow.fin_at for flow in life.connection.flows.values())
    error = None
    if any(packet.kind == "reset" for packet in recent):
        life.cause = "reset"
        error = {"SYN-SENT": "ECONNREFUSED", "CLOSE-WAIT": "EPIPE"}.get(state, "ECONNRESET")
    elif state == "SYN-SENT" and any(packet.kind == "ICMP" for packet in recent):
        life.cause, error = "icmp", _TIMER_ERRORS.get(icmp or "")
    elif both_closed and recent and not due:
        life.cause = "finished"
    elif due or life.error:
        life.cause = "timer"
        # ICMP about a probe is discarded, for a probe's number is already acknowledged.
        error = _TIMER_ERRORS.get(icmp or "", "ETIMEDOUT") if last and last.timer == "on" else "ETIMEDOUT"
    else:
        life.cause, life.closed_at = "closed", life.closed_at or gone_at
    if error == "EHOSTUNREACH" and icmp == "admin prohibited" and life.socket.local.startswith("["):
        error = "EACCES"
    if life.error is None and error and last and last.inode and (life.closed_at or gone_at) >= gone_at:
        life.error, life.error_inferred = error, True
    if life.cause != "closed" and life.closed_at and life.closed_at > gone_at:
        life.closed_at = None
