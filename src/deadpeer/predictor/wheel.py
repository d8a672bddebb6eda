"""The kernel's timer wheel (calc_wheel_index, since Linux 4.8). Times are in ticks.

A timer is filed in a bucket that is wider the longer its delay is, and fires at the bucket's far end. Where in a
bucket the clock stands is unknown at first. But a timer that is armed when another fires starts from a bucket's end,
so along a chain of timers the doubt does not add up: it is that of the widest bucket, once.
"""

from functools import lru_cache

Phase = tuple[int, int]
"""What is known of the clock: modulo the first number, it equals the second."""
UNKNOWN_PHASE: Phase = (1, 0)

_BUCKETS = 63


def granularity(delay: int) -> int:
    width = 1
    while delay >= _BUCKETS * width:
        width *= 8
    return width


def most_slack(delay: int) -> int:
    # The wheel's own clock may be a tick or two from jiffies, which matters at the border of two levels.
    return granularity(delay + 2)


@lru_cache(maxsize=65536)
def wait(delay: int, phase: Phase) -> tuple[int, int, Phase]:
    """The shortest and the longest that a timer of this delay takes, and what is known of the clock afterwards."""
    width, (modulus, rest) = granularity(max(0, delay - 2)), phase
    if (widest := most_slack(delay)) != width:
        return delay + 1, delay + widest, (width, 0)
    if width <= modulus:
        gap = delay + width - (rest + delay) % width
        return gap, gap, (modulus, (rest + gap) % modulus)
    within = (rest + delay) % modulus
    return delay + modulus - within, delay + width - within, (width, 0)
