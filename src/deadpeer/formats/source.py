"""A file that a user brings: plain or gzipped, or standard input. It can be read more than once."""

import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from deadpeer.formats.pasted import as_printed
from deadpeer.model.errors import BadInput

_CAPTURE_MAGIC = {bytes.fromhex(magic) for magic in ("a1b2c3d4", "d4c3b2a1", "a1b23c4d", "4d3cb2a1", "0a0d0d0a")}
_LONGEST_LINE = 1 << 16
_MOST_NOISE = 100_000


class Source:
    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name, self._file = name, file
        self.notices: dict[str, None] = {}
        self._noise, self._first_noise, self._has_made_sense = 0, (0, ""), False

    def notify(self, text: str) -> None:
        self.notices[f"{self.name}: {text}"] = None

    @contextmanager
    def reading(self) -> Iterator[BinaryIO]:
        self._file.seek(0)
        is_gzip = self._file.read(2) == b"\x1f\x8b"
        self._file.seek(0)
        try:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=self._file)) if is_gzip else self._file
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.notify("the gzip stream is cut off or damaged; what came before is kept")

    def is_capture(self) -> bool:
        head = b""
        with self.reading() as file:
            head = file.read(512)
        if head[:4] not in _CAPTURE_MAGIC and b"\0" in head:
            kind = (
                "is UTF-16; save it as UTF-8" if head[:2] in (b"\xff\xfe", b"\xfe\xff") else "is no capture and no text"
            )
            raise BadInput(f"{self.name} {kind}; give a pcap, a pcapng, or the output of tcpdump or ss")
        return head[:4] in _CAPTURE_MAGIC

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered, without blank ones."""
        self._noise = number = 0
        with self.reading() as file:
            text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
            try:
                while line := text.readline(_LONGEST_LINE):
                    number += 1
                    if line := as_printed(line).rstrip():
                        yield number, line
            finally:
                text.detach()
        if self._noise:
            first, shown = self._first_noise
            self.notify(f"{self._noise:,} of its lines not understood; the first is line {first}: {shown[:80]}")

    def understood(self) -> None:
        self._has_made_sense = True

    def not_understood(self, number: int, line: str) -> None:
        self._noise, self._first_noise = self._noise + 1, self._first_noise if self._noise else (number, line.strip())
        if self._noise > _MOST_NOISE and not self._has_made_sense:
            raise self.foreign()

    def foreign(self) -> BadInput:
        return BadInput(
            f"{self.name} holds no TCP packets or sockets; give a pcap, or the output of `tcpdump -n` or `ss -tno`"
        )


@contextmanager
def open_source(path: Path | str) -> Iterator[Source]:
    is_stdin = str(path) == "-"
    with ExitStack() as stack:
        try:
            file: BinaryIO = sys.stdin.buffer if is_stdin else stack.enter_context(Path(path).open("rb"))
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}; check the path") from None
        if not file.seekable():
            if file.isatty():
                raise BadInput("standard input is a terminal; pipe a capture in, or name a file")
            spool = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, spool)
            file = spool
        yield Source("standard input" if is_stdin else str(path), file)
