"""What the lab's router did with each packet, from seeing it come and go."""

from collections.abc import Iterable

from deadpeer.analysis.labeller import FATES
from deadpeer.model.packets import Segment

_PLACE = {fate: place for place, fate in FATES.items()}


def pair_sightings(sightings: Iterable[Segment]) -> list[Segment]:
    """One segment for each packet, at its first sighting, with its fate as its place."""
    packets: list[Segment] = []
    waiting: dict[tuple[object, ...], list[int]] = {}
    for sighting in sightings:
        identity, leaving = sighting[1:8], sighting[8] & 1
        if not leaving:
            waiting.setdefault(identity, []).append(len(packets))
            packets.append(_with_place(sighting, _PLACE["dropped"]))
        elif indexes := waiting.get(identity):
            index = indexes.pop()  # Of identical packets, the earlier ones were dropped.
            packets[index] = _with_place(packets[index], _PLACE["delivered"])
            if not indexes:
                del waiting[identity]
        else:
            packets.append(_with_place(sighting, _PLACE["from the router"]))
    return packets


def _with_place(segment: Segment, place: int) -> Segment:
    return (*segment[:8], place, segment[9])
