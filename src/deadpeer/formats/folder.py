"""A recording on disk. Every file only grows, so a run that is killed leaves one that opens. See docs/recordings.md."""

import os
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from deadpeer.model.errors import BadInput
from deadpeer.model.events import Event, SsRan
from deadpeer.model.packets import Frame
from deadpeer.model.recording import Metadata, Recording

FORMAT = 1
_CAPTURE_HEADER = 24
METADATA, EVENTS, CAPTURE, SS_LOG = "recording.json", "events.jsonl", "capture.pcap", "ss.log"


class _Version(msgspec.Struct):
    format: int


def check_writable(folder: Path) -> None:
    """Raise unless files can be made in `folder`, which need not exist yet."""
    try:
        nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}; choose another place with --out") from None
    if not nearest.is_dir():
        raise BadInput(f"cannot write to {folder}: {nearest} is a file; choose another place with --out")
    if not os.access(nearest, os.W_OK | os.X_OK) or nearest.is_relative_to("/proc"):
        raise BadInput(f"cannot write to {folder}: {nearest} is not writable; choose another place with --out")


def check_vacant(folder: Path) -> None:
    check_writable(folder)
    if any((folder / name).exists() for name in (METADATA, EVENTS, CAPTURE, SS_LOG)):
        raise BadInput(f"{folder} already holds a recording; choose another --out, or remove it")


class RecordingWriter:
    def __init__(self, folder: Path, metadata: Metadata) -> None:
        from deadpeer.formats.pcap import CaptureWriter

        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as files:
            self._events = files.enter_context((folder / EVENTS).open("xb"))
            self._ss_log = files.enter_context((folder / SS_LOG).open("x", encoding="utf-8"))
            self._capture = CaptureWriter(folder / CAPTURE)
            files.callback(self._capture.close)
            # Last, and in one step: a folder that has this file has them all.
            draft = folder / f".{METADATA}"
            fields = {"format": FORMAT, **msgspec.to_builtins(metadata)}
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(fields)) + b"\n")
            draft.rename(folder / METADATA)
            self._files = files.pop_all()

    def add_event(self, event: Event) -> None:
        self._events.write(msgspec.json.encode(event) + b"\n")
        self._events.flush()
        if isinstance(event, SsRan):
            self._ss_log.write(f"{datetime.fromtimestamp(event.t, UTC).isoformat()}\n{event.text}")
            self._ss_log.flush()

    def add_frames(self, frames: list[Frame]) -> None:
        self._capture.write(frames)

    def close(self) -> None:
        with suppress(OSError):  # Everything was flushed as it came, and a failure was reported then.
            self._files.close()


def save_recording(recording: Recording, folder: Path) -> None:
    with closing(RecordingWriter(folder, recording.metadata)) as writer:
        writer.add_frames(recording.frames)
        for event in recording.events:
            writer.add_event(event)


def recordings_in(folder: Path) -> list[Path]:
    """The folder itself, unless it is the parent of recordings."""
    inside = [] if (folder / METADATA).exists() else sorted(path.parent for path in folder.glob(f"*/{METADATA}"))
    return inside or [folder]


def load_recording(folder: Path | str) -> Recording:
    """Open a stored recording."""
    from deadpeer.formats.pcap import read_frames

    folder = Path(folder)
    if not (folder / METADATA).exists():
        raise BadInput(f"{folder} holds no {METADATA}; give a folder that `deadpeer run` wrote")
    name = METADATA
    try:
        text = (folder / name).read_text(encoding="utf-8-sig")
        if (version := msgspec.json.decode(text, type=_Version).format) != FORMAT:
            raise BadInput(f"{folder} has format {version}, and this deadpeer reads {FORMAT}; upgrade deadpeer")
        metadata = msgspec.json.decode(text, type=Metadata)
        name = EVENTS
        whole, _, last = (folder / name).read_text(encoding="utf-8-sig", errors="replace").rpartition("\n")
        decoder = msgspec.json.Decoder(Event)
        events = decoder.decode_lines(whole)
        with suppress(msgspec.DecodeError):  # A killed run may end in the middle of a line.
            events += decoder.decode_lines(last)
        name = CAPTURE
        with (folder / name).open("rb") as capture:
            has_packets = (folder / name).stat().st_size > _CAPTURE_HEADER
            return Recording(metadata, events, list(read_frames(capture, bool)) if has_packets else [])
    except OSError as error:
        raise BadInput(f"cannot read {folder / name}: {error.strerror}; copy the whole folder") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{folder / name} is damaged ({error}); restore it, or run the script again") from None
