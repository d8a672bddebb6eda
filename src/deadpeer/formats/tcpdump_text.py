"""tcpdump's text, as the same segments that a capture file gives."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from deadpeer.formats.pasted import address_of, is_furniture
from deadpeer.formats.source import Source
from deadpeer.formats.tcpdump_clock import STAMP, Glimpse, TextClock
from deadpeer.model.packets import ACK, FLAG_LETTERS, SEQUENCE_MASK, SYN, UNKNOWN, Extras, Segment, ahead

PACKET = re.compile(r"(?<!\S)(\S{1,300})\.([\w-]{1,40}) > (\S{1,300})\.([\w-]{1,40}): Flags \[([A-Za-z.]{1,9})\],")
_FIELD = re.compile(r"\b(seq|ack|win|length|mss|wscale|TS val) ([0-9]{1,10})\b")
_INTERFACE = re.compile(r"(?:^|\s)(\S{1,20})\s+(In|Out|P|B|M)\s")
_VERBOSE_HEAD = re.compile(r"\bIP \(tos .*?\bid ([0-9]{1,5}),.*proto (\w+)")
_KNOWN = re.compile(
    r"\s*(?:tcpdump: |listening on |reading from file |dropped privs|Warning: |(?:\^C)?\d+ packets? |0x[0-9a-f]{4}: )"
)
_OTHER_PACKET = re.compile(r"\b(?:IP6?|ARP,|ICMP6?|ethertype)\b| > \S+: ")
_FLAG_BITS = {letter: bit for bit, letter in FLAG_LETTERS}


@dataclass(slots=True)
class _Line:
    stamp: re.Match[str] | None
    route: tuple[str, str] | None = None
    flags: int = 0
    fields: dict[str, int] | None = None
    interface: str = ""
    ident: int = 0

    def glimpse(self) -> Glimpse:
        return Glimpse(self.stamp, self.route and " ".join(self.route), (self.fields or {}).get("TS val"))


class _Numbering:
    """Without -S, tcpdump prints a connection's first acknowledging packet in full, and later ones relative to it."""

    def __init__(self, source: str, seq: int | None, ack: int) -> None:
        self._source, self._bases = source, (seq or 0, ack - 1 & SEQUENCE_MASK)
        self._is_relative: bool | None = None

    def absolute(self, source: str, seq: int | None, ack: int) -> tuple[int | None, int]:
        own, peers = self._bases if source == self._source else self._bases[::-1]
        for number, base in ((ack, peers), (seq, own)):
            if self._is_relative is None and number is not None and base:
                self._is_relative = abs(ahead(number, 0)) < abs(ahead(number, base))
        if not self._is_relative:
            return seq, ack
        return None if seq is None else seq + own & SEQUENCE_MASK, ack + peers & SEQUENCE_MASK


def read_text(source: Source, time_style: str | None) -> tuple[TextClock, Iterator[Segment]]:
    lines = _lines(source)
    start = list(islice(lines, 200))
    clock = TextClock([line.glimpse() for line in start], time_style)
    return clock, _segments(chain(start, lines), clock, source)


def _lines(source: Source) -> Iterator[_Line]:
    head: str | None = None
    in_other_packet = False
    for number, text in source.lines():
        stamp = STAMP.match(text)
        packet = PACKET.search(text) if ": Flags [" in text else None
        # With -v, the IP header has a line of its own; and an ICMP error goes on to quote a packet.
        if packet and not (in_other_packet and not stamp and text[0].isspace()):
            fields = {name: int(value) for name, value in reversed(_FIELD.findall(text, packet.end()))}
            before, head, in_other_packet = (
                f"{head or ''} {text[: packet.start()]}" if not stamp else text[: packet.start()],
                None,
                False,
            )
            if "win" not in fields or "length" not in fields or ("." in packet[5]) != ("ack" in fields):
                source.not_understood(number, text)
                continue
            source.understood()
            interface, verbose = _INTERFACE.search(before), _VERBOSE_HEAD.search(before)
            route = (address_of(packet[1], packet[2]), address_of(packet[3], packet[4]))
            flags = sum(_FLAG_BITS.get(letter, 0) for letter in set(packet[5]))
            place = f"{interface[1] if interface[1][0].isalpha() else ''} {interface[2]}" if interface else ""
            yield _Line(stamp or STAMP.match(before), route, flags, fields, place, int(verbose[1]) if verbose else 0)
        elif (stamp or not text[0].isspace()) and (verbose := _VERBOSE_HEAD.search(text)) and verbose[2] == "TCP":
            head, in_other_packet = text, False
        elif _KNOWN.match(text) or is_furniture(text):
            continue
        elif _OTHER_PACKET.search(text) and not re.search(r": tcp \d+$", text):
            in_other_packet = in_other_packet or "ICMP" in text
            if stamp:
                yield _Line(stamp)  # With -ttt, its time counts too.
        else:
            source.not_understood(number, text)


def _segments(lines: Iterator[_Line], clock: TextClock, source: Source) -> Iterator[Segment]:
    numberings: dict[frozenset[str], _Numbering] = {}
    places: dict[str, int] = {}
    for line in lines:
        try:
            t = clock.read(*line.glimpse())
        except ValueError:
            source.notify("a line has a date that does not exist, and is left out")
            continue
        if line.route is None or line.fields is None:
            continue
        fields, pair = line.fields, frozenset(line.route)
        seq, ack = fields.get("seq"), fields.get("ack", 0)
        if line.flags & ACK:
            if line.flags & SYN or pair not in numberings:
                numberings[pair] = _Numbering(line.route[0], seq, ack)
            else:
                seq, ack = numberings[pair].absolute(line.route[0], seq, ack)
        scale = min(fields["wscale"], 14) if "wscale" in fields else None
        extras = Extras(fields.get("mss"), scale) if line.flags & SYN else None
        place = places.setdefault(line.interface, len(places))
        header = (UNKNOWN if seq is None else seq & SEQUENCE_MASK, ack & SEQUENCE_MASK, line.flags, fields["win"])
        yield t, line.route, *header, fields["length"], line.ident, place, extras
