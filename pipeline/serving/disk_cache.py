"""A scorer's copy of the version that it serves, for starting while Kafka is down.

The file is a run of frames, each a length and that many bytes: a label, a whole version, and then the deltas as they
were served. An empty frame follows each version that was served, so a reader never stops at one that was held.
"""

import logging
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from pipeline.errors import FormatError
from pipeline.formats.container import decode_json
from pipeline.storage.atomic_file import replacing
from pipeline.training.versions import LoadedModel, Version

log = logging.getLogger(__name__)

_FORMAT = 1
_LENGTH = struct.Struct("<Q")
_SERVED = _LENGTH.pack(0)


class Label(msgspec.Struct, frozen=True, kw_only=True):
    format: int = _FORMAT
    servers: str
    topic: str
    topic_id: str
    is_pinned: bool = False


class CachedVersion(NamedTuple):
    label: Label
    loaded: LoadedModel


class DiskCache:
    """Serving matters more than the copy, so a failure here is logged and never raised."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self.is_current = False
        """Whether the file ends with the last version that it was given."""

    def start(self, label: Label, loaded: LoadedModel) -> None:
        with self._writing():
            self._file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            for temporary in self._file.parent.glob(f".{self._file.name}.*"):
                temporary.unlink()
            with replacing(self._file) as out:
                _write_frame(out, [msgspec.json.encode(label)])
                _write_served(out, [loaded.whole()])

    def extend(self, deltas: Iterable[Version]) -> None:
        if self.is_current:
            with self._writing(), self._file.open("r+b") as out:
                out.seek(0, 2)
                _write_served(out, deltas)

    def discard(self) -> None:
        self.is_current = False
        with suppress(OSError):
            self._file.unlink()

    def read(self) -> CachedVersion | None:
        """Returns the last served version that the file holds whole, since a write may have been cut short."""
        try:
            with self._file.open("rb") as source:
                frames = _frames(source, self._file.stat().st_size)
                label = decode_json(next(frames, b""), Label, "a scorer's copy", _FORMAT)
                loaded = LoadedModel.of(Version.unpack(next(frames, b"")))
                for deltas in _runs_served(frames):
                    for delta in deltas:
                        loaded.advance(delta)
                return CachedVersion(label, loaded)
        except FileNotFoundError:
            return None
        except (OSError, FormatError) as error:
            log.warning("Cannot use %s: %s", self._file, error)
            return None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self.is_current = False
        try:
            yield
            self.is_current = True
        except OSError as error:
            log.warning("Cannot write %s: %s. Trying again at the next snapshot.", self._file, error.strerror)


def _write_served(out: IO[bytes], versions: Iterable[Version]) -> None:
    for version in versions:
        _write_frame(out, version.parts())
    out.write(_SERVED)


def _write_frame(out: IO[bytes], parts: list[bytes | memoryview]) -> None:
    out.writelines([_LENGTH.pack(sum(map(len, parts))), *parts])


def _frames(source: IO[bytes], file_size: int) -> Iterator[bytes]:
    while len(head := source.read(_LENGTH.size)) == _LENGTH.size:
        (size,) = _LENGTH.unpack(head)
        if size > file_size - source.tell():
            return
        yield source.read(size)


def _runs_served(frames: Iterator[bytes]) -> Iterator[list[Version]]:
    run: list[Version] = []
    # After a power cut, the end of a file may hold anything.
    with suppress(FormatError):
        for frame in frames:
            if frame:
                run.append(Version.unpack(frame))
            else:
                yield run
                run = []
