"""Putting an ss log on a capture's clock."""

from deadpeer.formats.ss_text import Snapshot
from deadpeer.formats.tcpdump_clock import DAY_S, Clock
from deadpeer.model.errors import BadInput

_REMEDY = "say when ss first ran, counted from the capture's first packet, like --ss-at 2.5s or --ss-at -10s"
_MARGIN_S = 60
_ZONES_S = [half_hours * 1800 for half_hours in range(-24, 29)]


def align(
    snapshots: list[Snapshot], clock: Clock, span: tuple[float, float], ss_at_s: float | None
) -> tuple[list[float], str | None]:
    """Each snapshot's time on the capture's clock, and what was assumed to get there."""
    dated = [each for each in snapshots if each.wall_s is not None]
    if not dated:
        if ss_at_s is not None:
            return [span[0] + ss_at_s] * len(snapshots), None
        return [span[1]] * len(snapshots), "the ss output has no time, so it is shown at the end; place it with --ss-at"
    zone_s = dated[0].zone_s if (dated[0].wall_s or 0) >= DAY_S else None
    # A change of zone in mid-log, as when summer time ends, is no jump in time.
    times = [(each.wall_s or dated[0].wall_s or 0) - (each.zone_s or zone_s or 0) + (zone_s or 0) for each in snapshots]
    if ss_at_s is not None:
        return [t - times[0] + span[0] + ss_at_s for t in times], None
    if clock in ("relative", "none"):
        raise BadInput(f"the capture's times are not clock times, so the ss log cannot be lined up; {_REMEDY}")
    is_zone_known = clock != "epoch" or zone_s is not None
    shifts = [0.0] if clock != "epoch" else [-zone_s] if zone_s is not None else [-zone for zone in _ZONES_S]
    if clock == "time of day" or times[0] < DAY_S:
        shifts = [shift + DAY_S * round((span[0] - times[0] - shift) / DAY_S) for shift in shifts]
    fitting = sorted(
        {each for each in shifts if times[0] + each < span[1] + _MARGIN_S and times[-1] + each > span[0] - _MARGIN_S}
    )
    if len(fitting) != 1:
        cause = "has no time zone, and several would fit" if fitting else "and the capture do not overlap in time"
        raise BadInput(f"the ss log {cause}; {_REMEDY}")
    assumed = None if is_zone_known else "the ss log has no time zone; the only one that overlaps the capture is used"
    if assumed is None and all(t % 1 == 0 for t in times):
        assumed = "its times are whole seconds, so a sample may be shown up to a second early; `date -Ins` is exact"
    return [t + fitting[0] for t in times], assumed
