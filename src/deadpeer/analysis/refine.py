"""Labels that need more than the packets before them: the socket's own timer, or the packet after."""

from deadpeer.analysis.flows import Packet
from deadpeer.analysis.lives import Life


def refine_labels(sent: list[Packet], life: Life | None) -> None:
    """`sent` is what one end of one connection sent."""
    runs: list[list[Packet]] = []
    for packet in sent:
        if packet.kind == "retransmission" and packet.number:
            if packet.number == 1 or not runs:
                runs.append([])
            runs[-1].append(packet)
        elif packet.kind in ("keepalive probe", "window probe") and life:
            state = life.sample_after(packet.t)
            if state and state.timer in ("keepalive", "persist"):
                packet.kind = "window probe" if state.timer == "persist" else "keepalive probe"
                packet.inferred = False
    for first, *rest in runs:
        # A tail loss probe of one segment is that segment again. But the kernel does not count it, nor back off.
        state = life.sample_after(first.t) if life and life.options else None  # Only the lab samples right after.
        if state is not None:
            is_probe = state.timer == "on" and state.retries == 0 and first.waited_s > 0.001
        else:
            is_probe = bool(rest) and rest[0].t - first.t < 1.5 * first.waited_s
        if is_probe:
            first.kind, first.number, first.inferred = "tail loss probe", 0, state is None
            for packet in rest:
                packet.number -= 1
