"""Reads an event folder, a few megabytes of whole lines at a time."""

import gzip
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from pipeline.errors import PctrError
from pipeline.events import STREAMS
from pipeline.features.parse import Texts
from pipeline.limits import MAX_EVENT_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CHUNK_BYTES = 2 << 20
_MOST_LINES = 1 << 16
"""Each line costs a few hundred bytes to report on, however short it is."""
_SUFFIXES = (".jsonl", ".jsonl.gz", ".jsonl.zst")
_SIGNATURES = {b"\x1f\x8b\x08": ".gz", b"\x28\xb5\x2f\xfd": ".zst"}


class Lines(NamedTuple):
    file: Path
    stream: int
    first_line: int
    texts: Texts

    def place(self, index: int) -> str:
        return f"{self.file}:{self.first_line + index}"


class EventFolder:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise PctrError(f"{folder} is not a folder. For a table, run `pctr import` first.")
        self._files: dict[int, Path] = {}
        for stream, name in enumerate(STREAMS):
            found = [path for suffix in _SUFFIXES if (path := folder / (name + suffix)).exists()]
            if len(found) > 1:
                raise PctrError(f"{folder} holds both {found[0].name} and {found[1].name}. Keep one of them.")
            if not found:
                raise PctrError(f"{folder} has no {name}.jsonl (or .gz, .zst). If there are none, make it empty.")
            self._files[stream] = found[0]
        self.size = sum(file.stat().st_size for file in self._files.values())

    def read(self, advance: Callable[[float], None]) -> Iterator[Lines]:
        """`advance` is told of the bytes read from disk, out of `size`."""
        for stream, file in self._files.items():
            line, position = 1, 0
            with file.open("rb") as stored:
                try:
                    for chunk in _whole_lines(_decompressed(file, stored)):
                        if line == 1:
                            _require_text(file, chunk)
                        for texts in _split(Texts.of_lines(chunk)):
                            yield Lines(file, stream, line, texts)
                            line += len(texts.starts)
                        advance(stored.tell() - position)
                        position = stored.tell()
                except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
                    raise PctrError(f"{file} is damaged or cut short, after line {line - 1}: {error}.") from None


def _decompressed(file: Path, stored: IO[bytes]) -> IO[bytes]:
    library = {".gz": gzip, ".zst": zstd}.get(file.suffix)
    # A file of no bytes is empty, whatever its name.
    return library.open(stored) if library and file.stat().st_size else stored


def _require_text(file: Path, start: bytes) -> None:
    """One message for a file in which every line would be rejected for the same cause."""
    for signature, suffix in _SIGNATURES.items():
        if start.startswith(signature):
            way_out = f"Rename it to {file.name}{suffix}" if file.suffix == ".jsonl" else "Compress it only once"
            raise PctrError(f"{file} holds compressed data where its lines should be. {way_out}.")
    if b'"user_id"' not in start and b'"user_id"' in start.replace(b"\0", b""):
        raise PctrError(f"{file} is in UTF-16 or UTF-32. Save it as UTF-8.")


def _split(texts: Texts) -> Iterator[Texts]:
    return (texts.between(start, start + _MOST_LINES) for start in range(0, len(texts.starts), _MOST_LINES))


def _whole_lines(file: IO[bytes]) -> Iterator[bytes]:
    """Of a line that is too long to be an event, only enough is kept to show that."""
    while chunk := file.read(_CHUNK_BYTES):
        rest = skipped = b"" if chunk.endswith(b"\n") else file.readline(MAX_EVENT_BYTES + 2)
        while skipped and not skipped.endswith(b"\n"):
            skipped = file.readline(_CHUNK_BYTES)
        yield chunk + rest
