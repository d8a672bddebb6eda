"""Capture files, through scapy."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from scapy.utils import RawPcapReader, RawPcapWriter

from deadpeer.model.packets import Frame
from deadpeer.model.recording import LAB_LINK_TYPE, SNAP_LENGTH


class CaptureWriter:
    def __init__(self, path: Path) -> None:
        self._writer = RawPcapWriter(path.open("xb"), linktype=LAB_LINK_TYPE, snaplen=SNAP_LENGTH)
        self._writer.write_header(None)
        self._writer.flush()

    def write(self, frames: Iterable[Frame]) -> None:
        for t, _, data, wire_length in frames:
            whole_s, microseconds = divmod(round(t * 1e6), 1_000_000)
            self._writer.write_packet(data, sec=whole_s, usec=microseconds, wirelen=wire_length)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def read_frames(path: Path) -> Iterator[Frame]:
    if path.stat().st_size <= 24:
        return
    with path.open("rb") as file:
        reader = RawPcapReader(file)
        for data, header in reader:
            if len(data) == header.caplen:
                yield header.sec + header.usec / 1e6, reader.linktype, data, header.wirelen
