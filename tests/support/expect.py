"""Expectations about a run. A failure prints what was expected, what happened, the tolerance and the timeline."""

MOST_SLACK = 8 / 63
"""The timer wheel fires late by at most this share of a delay, and never early."""
SET_UP_S = 0.3
"""Scripts break the path, and send, within this time of the handshake."""


def sent(result, life=None):
    """The labels of what a socket sent, without bare ACKs and plain data."""
    life = life or result.timeline.subject
    return [packet.label for packet in life.packets(sent=True) if packet.kind not in ("ACK", "data")]


def numbered(kind, count):
    return [f"{kind} {number}" for number in range(1, count + 1)]


def expect_packets(result, expected):
    assert sent(result) == expected, f"expected {expected}\nactual   {sent(result)}\n{result}"


def expect_end(result, paper_s, error):
    """`paper_s` is the sum of the nominal timers; None if the socket must still be there."""
    outcome = result.outcome
    if paper_s is None:
        assert not outcome.ended, f"expected no end, actual {outcome}\n{result}"
        return
    tolerance_s = paper_s * MOST_SLACK + SET_UP_S
    report = f"expected {error} at {paper_s} s, tolerance -0/+{tolerance_s:.2f} s; actual {outcome}\n{result}"
    assert outcome.ended, report
    assert paper_s <= outcome.at_s <= paper_s + tolerance_s, report
    assert outcome.error == error, report
