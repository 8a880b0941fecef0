"""Reads an event folder, a few megabytes of whole lines at a time."""

import gzip
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from pipeline.errors import PctrError
from pipeline.events import STREAMS
from pipeline.features.envelope import MAX_EVENT_BYTES
from pipeline.features.parse import Texts

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CHUNK_BYTES = 2 << 20
_SUFFIXES = (".jsonl", ".jsonl.gz", ".jsonl.zst")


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
                        lines = Lines(file, stream, line, Texts.of_lines(chunk))
                        yield lines
                        line += len(lines.texts.starts)
                        advance(stored.tell() - position)
                        position = stored.tell()
                except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
                    raise PctrError(f"{file} is damaged or cut short, after line {line - 1}: {error}.") from None


def _decompressed(file: Path, stored: IO[bytes]) -> IO[bytes]:
    library = {".gz": gzip, ".zst": zstd}.get(file.suffix)
    return library.open(stored) if library else stored


def _whole_lines(file: IO[bytes]) -> Iterator[bytes]:
    """Of a line that is too long to be an event, only enough is kept to show that."""
    while chunk := file.read(_CHUNK_BYTES):
        rest = skipped = b"" if chunk.endswith(b"\n") else file.readline(MAX_EVENT_BYTES + 2)
        while skipped and not skipped.endswith(b"\n"):
            skipped = file.readline(_CHUNK_BYTES)
        yield chunk + rest
