"""Says what each packet is, from the packets before it.

It takes the segments of many flows, once and in order, and knows nothing of faults or options. Linux's keepalive probe
and its window probe are the same packet, a bare ACK one byte behind; only the peer's last window tells them apart.
"""

from collections.abc import Callable, Iterable, Mapping

from deadpeer.analysis.flows import Attempts, Connection, Fate, Flow, Kind, Packet
from deadpeer.model.errors import BadInput
from deadpeer.model.events import Side
from deadpeer.model.packets import (
    ACK,
    FIN,
    ICMP,
    RST,
    SEQUENCE_MASK,
    SYN,
    UNKNOWN,
    Route,
    Segment,
    ends,
    split_endpoint,
)

FATES: dict[int, Fate] = {-1: "delivered", -2: "dropped", -3: "from the router"}
"""Places below zero say what became of a packet."""
MAX_CONNECTIONS = 1_000_000
LONG_QUIET_S = 60

_HALF = 2**31
_NOT_PLAIN = SYN | FIN | RST | ICMP
_SHORTEST_TIMER_S = 0.19
_SAME_PACKET_S = 0.0002
_Label = tuple[Kind, int, bool]


def _ahead(a: int, b: int) -> int:
    """How far sequence number `a` is ahead of `b`; negative if behind."""
    return (a - b + _HALF & SEQUENCE_MASK) - _HALF


class Labeller:
    def __init__(self, keep_packets: Callable[[Connection], bool], sides: Mapping[str, Side] | None = None) -> None:
        """`sides` names the host at an address. Otherwise the client is whoever opens the connection."""
        self._sides = sides or {}
        self.connections: list[Connection] = []
        self._keep_packets = keep_packets
        self._by_route: dict[Route, Flow] = {}
        self._by_ends: dict[tuple[str, str], Flow] = {}

    def feed(self, segments: Iterable[Segment]) -> None:
        known = self._by_route.get
        for segment in segments:
            t, route, seq, ack, flags, window, length, _, place, _ = segment
            flow = known(route)
            # Nearly every packet of a large capture is simply the next one.
            if (
                flow is not None
                and flow.calm
                and seq == flow.next
                and window
                and place == flow.place
                and flags & 0x117 == ACK
                and t - flow.last_at < LONG_QUIET_S
                and (0 < ack - flow.peer.acked < _HALF or (length and ack == flow.peer.acked))
            ):
                flow.peer.acked, flow.window, flow.last_at = ack, window, t
                flow.packets += 1
                if length:
                    flow.next, flow.sent_at = seq + length & SEQUENCE_MASK, t
                    flow.payload += length
            else:
                self._examine(flow, segment)

    def _examine(self, flow: Flow | None, segment: Segment) -> None:
        t, route, seq, ack, flags, window, length, ident, place, extras = segment
        if flow is None or flow.connection.is_superseded or (flags & (SYN | ACK) == SYN and _is_reuse(flow, seq)):
            flow = self._open(segment)
        header = (seq, ack, flags, window, length, ident)
        if place >= 0 and _is_second_sighting(flow, segment, header):
            return
        connection, peer, fate = flow.connection, flow.peer, FATES.get(place, "seen")
        waited_s = t - (flow.sent_at or t)
        quiet_s = t - connection.last_at if connection.last_at else 0
        if quiet_s >= LONG_QUIET_S:
            connection.longest_quiet = (quiet_s, t)
        if flow.base == UNKNOWN and seq != UNKNOWN and not flags & (ICMP | RST):
            flow.base = seq
        label = _label(flow, segment, quiet_s, fate)
        kind = label[0]
        if not flags & ICMP:
            flow.packets += 1
            flow.header, flow.place, flow.last_at = header, place, t
            if fate != "dropped" and not flags & RST:
                _arrive(flow, t, ack if flags & ACK else None, window, flags)
        if kind not in ("data", "ACK"):
            flow.tally[kind] = flow.tally.get(kind, 0) + 1
        flow.calm = peer.calm = (
            connection.packets is None
            and not (flow.attempts or peer.attempts or flow.zero_since or peer.zero_since)
            and UNKNOWN not in (flow.next, peer.next, flow.acked, peer.acked)
        )
        if connection.packets is not None:
            scaled = window if flags & SYN or not window else None if flow.scale is None else window << flow.scale
            own_base = peer.base if flags & ICMP else flow.base
            relative_seq = None if seq == UNKNOWN else 0 if own_base == UNKNOWN else seq - own_base & SEQUENCE_MASK
            relative_ack = (1 if peer.base == UNKNOWN else ack - peer.base & SEQUENCE_MASK) if flags & ACK else None
            header_fields = (flags, relative_seq, relative_ack, window, scaled, length, extras)
            connection.packets.append(Packet(t, connection, flow.side, *header_fields, fate, *label, waited_s))
        self._by_route[route] = flow

    def _open(self, segment: Segment) -> Flow:
        t, route, seq, _, flags = segment[:5]
        source, destination = ends(route)
        opens = flags & (SYN | ACK) == SYN
        if flow := self._by_ends.get((source, destination)):
            if not (opens and _is_reuse(flow, seq)):
                return flow
            flow.connection.is_superseded = True
            flow.calm = flow.peer.calm = False
        if len(self.connections) >= MAX_CONNECTIONS:
            raise BadInput(f"there are over {MAX_CONNECTIONS:,} connections; narrow the capture with a tcpdump filter")
        from_client = opens or (not flags & SYN and port_rank(source) > port_rank(destination))
        side = self._sides.get(split_endpoint(source)[0], "client" if from_client else "server")
        connection = Connection(source, destination, t) if side == "client" else Connection(destination, source, t)
        connection.number = len(self.connections)
        connection.packets = [] if self._keep_packets(connection) else None
        self.connections.append(connection)
        flow = connection.flows[side]
        self._by_ends[source, destination], self._by_ends[destination, source] = flow, flow.peer
        return flow


def port_rank(address: str) -> tuple[int, str]:
    """Without a handshake, the client is taken to be the end with the higher port. A port with a name is low."""
    port = split_endpoint(address)[1]
    return int(port) if port.isdecimal() else 0, address


def _is_reuse(flow: Flow, seq: int) -> bool:
    return bool(flow.packets or flow.peer.packets) and seq != flow.base


def _is_second_sighting(flow: Flow, segment: Segment, header: tuple[int, ...]) -> bool:
    """`tcpdump -i any` shows a packet once for each interface that it crosses."""
    t, _, seq, ack, flags, _, length, _, place, _ = segment
    if flow.place is None or flags & ICMP:
        return False
    if place == flow.place or flags & RST:
        return header == flow.header and t - flow.last_at < (_SAME_PACKET_S if place == flow.place else 5)
    # The flow may have moved to another interface, but only if this sighting brings news.
    news = (length and _ahead(seq + length, flow.next) > 0) or (flags & ACK and _ahead(ack, flow.peer.acked) > 0)
    return not news and t - flow.last_at < 5


def _label(flow: Flow, segment: Segment, quiet_s: float, fate: Fate) -> _Label:
    t, _, seq, ack, flags, window, length, *_ = segment
    connection, peer = flow.connection, flow.peer
    if flags & ICMP:
        return "ICMP", 0, False
    if flags & RST:
        if fate != "dropped":
            connection.reset = connection.reset or (t, flow.side)
        return "reset", 0, False
    if flags & SYN:
        return _handshake(flow, segment)
    behind = seq != UNKNOWN and flow.next != UNKNOWN and _ahead(seq, flow.next) < 0
    if length <= 1 and not flags & FIN:
        one_behind = flow.acked != UNKNOWN and seq == flow.acked - 1 & SEQUENCE_MASK
        if one_behind and (not length or flow.next in (flow.acked, UNKNOWN)):
            return _probe(flow, t, inferred=False)
        if length and peer.window == 0 and seq == flow.acked:  # Other systems probe with one new byte.
            return _probe(flow, t, inferred=False)
        if not length and (seq == UNKNOWN or flow.acked == UNKNOWN) and _is_unprompted(flow, segment, quiet_s):
            return _probe(flow, t, inferred=True)
    if length or flags & FIN:
        end = seq + length + (flags & FIN) & SEQUENCE_MASK
        if flow.next == UNKNOWN or _ahead(end, flow.next) > 0:
            flow.next, flow.sent_at = end, t
            flow.payload += length
        if flags & FIN:
            flow.fin_at = flow.fin_at or t
        if behind:
            return _repeat(flow, t, seq, end, length)
        if flow.attempts and flow.attempts.kind == "window probe" and peer.window:
            flow.attempts = None
        return "FIN" if flags & FIN else "data", 0, False
    if seq != UNKNOWN and flow.acked != UNKNOWN and (flow.next == UNKNOWN or _ahead(seq, flow.next) > 0):
        flow.next = seq
    if window == 0:
        return "zero window", 0, False
    if flow.window == 0:
        return "window update", 0, False
    if (asked := peer.attempts) and asked.kind.endswith("probe") and asked.unanswered:
        return "probe answer", 0, False
    flow.duplicate_acks += ack == peer.acked != peer.next
    return "ACK", 0, False


def _handshake(flow: Flow, segment: Segment) -> _Label:
    t, _, seq, _, flags, _, length, _, _, extras = segment
    first: Kind = "SYN-ACK" if flags & ACK else "SYN"
    retry: Kind = "SYN-ACK retry" if flags & ACK else "SYN retry"
    if extras:
        flow.mss, flow.scale = extras.mss, extras.window_scale or 0
        if flags & ACK and extras.window_scale is None:
            flow.peer.scale = 0
    if first in flow.tally:
        flow.attempts = flow.attempts or Attempts(retry, flow.sent_at)
        return retry, flow.attempts.add(t), False
    flow.base, flow.next, flow.sent_at = seq, seq + 1 + length & SEQUENCE_MASK, t
    flow.attempts = Attempts(retry, t)
    return first, 0, False


def _is_unprompted(flow: Flow, segment: Segment, quiet_s: float) -> bool:
    """A bare ACK that says nothing new and answers nothing: all that shows of a probe when its number does not."""
    _, _, _, ack, _, window, *_ = segment
    asked = flow.peer.attempts
    answers = asked is not None and asked.unanswered and quiet_s < 1
    same_news = ack == flow.peer.acked and (window == flow.window or len(flow.header) < 3 or flow.header[2] & SYN)
    return quiet_s >= _SHORTEST_TIMER_S and not answers and bool(same_news)


def _probe(flow: Flow, t: float, *, inferred: bool) -> _Label:
    kind: Kind = "window probe" if flow.peer.window == 0 else "keepalive probe"
    attempts = flow.attempts
    if flow.peer.window == UNKNOWN and attempts and attempts.kind.endswith("probe") and len(attempts.times) >= 2:
        # The peer has never been heard. Keepalive's gaps are even; the persist timer's double.
        doubling = t - attempts.last_at > 1.7 * (attempts.times[-1] - attempts.times[-2])
        kind = attempts.kind = "window probe" if doubling else attempts.kind
    if attempts is None or attempts.kind != kind:
        attempts = flow.attempts = Attempts(kind, flow.peer.last_at or None, inferred=inferred)
        if kind == "keepalive probe" and flow.peer.last_at:
            flow.quiet_s = t - flow.peer.last_at
    return kind, attempts.add(t), inferred


def _repeat(flow: Flow, t: float, seq: int, end: int, length: int) -> _Label:
    attempts = flow.attempts if flow.attempts and flow.attempts.kind == "retransmission" else None
    if flow.acked != UNKNOWN and _ahead(end, flow.acked) <= 0:
        return "retransmission", 0, False  # Already acknowledged, though the sender has not heard yet.
    if flow.acked != UNKNOWN and _ahead(seq, flow.acked) > 0:
        is_probe = attempts is None and end == flow.next and t - flow.peer.last_at > 0.001
        return "tail loss probe" if is_probe else "retransmission", 0, False
    attempts = flow.attempts = attempts or Attempts("retransmission", flow.sent_at)
    attempts.length = length
    return "retransmission", attempts.add(t), False


def _arrive(flow: Flow, t: float, ack: int | None, window: int, flags: int) -> None:
    """What the peer learns from a packet that reaches it."""
    peer = flow.peer
    progress = ack is not None and (peer.acked == UNKNOWN or _ahead(ack, peer.acked) > 0)
    if ack is not None and progress:
        peer.acked = ack
        if peer.base == UNKNOWN:
            peer.base = ack - 1 & SEQUENCE_MASK
        if peer.next == UNKNOWN or _ahead(ack, peer.next) > 0:
            peer.next = ack
    if not flags & SYN:
        if window == 0:
            flow.zero_since = flow.zero_since or t
        elif flow.zero_since:
            flow.longest_zero_s, flow.zero_since = max(flow.longest_zero_s, t - flow.zero_since), None
    flow.window = window
    if attempts := peer.attempts:
        if attempts.kind == "retransmission" and progress:
            peer.longest_stall_s = max(peer.longest_stall_s, t - (attempts.since or attempts.times[0]))
        if attempts.kind == "window probe" and window == 0:
            attempts.unanswered = 0
        elif progress or attempts.kind.endswith("probe"):
            peer.attempts = None
