"""Reads an event folder, a few megabytes of whole lines at a time."""

import codecs
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from pipeline.config.limits import MAX_EVENT_BYTES
from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.storage.compression import DAMAGE, LIBRARIES, suffix_for
from pipeline.types.raw_records import RawRecords
from pipeline.wording import printable

_CHUNK_BYTES = 2 << 20
_MOST_LINES = 1 << 16
"""Each line costs a few hundred bytes to report on, however short it is."""
_SUFFIXES = (".jsonl", ".jsonl.gz", ".jsonl.zst")
_OTHER_FORMS = {
    rb"Obj\x01": "is an Avro container file, and pctr reads JSON. Convert it to JSON lines first",
    rb"PAR1": "is Parquet, and pctr reads JSON. Convert it to JSON lines, or give a table to `pctr import`",
    rb"\s*\[\s*\{": "holds one JSON list, and not an event on each line. Convert it with `jq -c '.[]'`",
    rb"\s*\{\r?\n\s*\"": "has events that take several lines each. Put each on one with `jq -c .`",
    rb"[^\r\n]*\}\r\s*(?<!\n)\{": "has lines that end in a carriage return alone. Save it with LF or CRLF",
}
"""These patterns match the start of a file whose every line would be rejected for the same cause."""
_EVENT_LINE = re.compile(rb"\n\{[^\n]*\}\r?(\n(?!\s*\])|\Z)")


class Lines(NamedTuple):
    file: Path
    stream: int
    first_line: int
    texts: RawRecords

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
                raise PctrError(f"{folder} has no {name}.jsonl (or .gz, .zst). {_way_to_have(folder, name)}.")
            self._files[stream] = found[0]
        self.size = sum(file.stat().st_size for file in self._files.values())

    def read(self, advance: Callable[[float], None]) -> Iterator[Lines]:
        """Yields batches of lines. `advance` counts the bytes read from disk, out of `size`."""
        for stream, file in self._files.items():
            line, position = 1, 0
            with file.open("rb") as stored:
                try:
                    for chunk in _whole_lines(_decompressed(file, stored)):
                        if line == 1:
                            _require_text(file, chunk)
                        for texts in _split(RawRecords.of_lines(chunk)):
                            yield Lines(file, stream, line, texts)
                            line += len(texts.starts)
                        advance(stored.tell() - position)
                        position = stored.tell()
                except DAMAGE as error:
                    raise PctrError(f"{file} is damaged or cut short, after line {line - 1}: {error}.") from None


def _way_to_have(folder: Path, stream: str) -> str:
    alike = sorted(path.name for path in folder.iterdir() if path.name.lower().startswith(stream[:-1]))
    if not alike:
        return f"If your {stream} are in another file, rename it. If there are none, make it empty"
    return f"If {printable(alike[0])} is JSON lines, rename it. If not, convert it, and join several files with `cat`"


def _decompressed(file: Path, stored: IO[bytes]) -> IO[bytes]:
    library = LIBRARIES.get(file.suffix)
    # A file of no bytes is empty, whatever its name.
    return library.open(stored) if library and file.stat().st_size else stored


def _require_text(file: Path, start: bytes) -> None:
    """Refuses, with one message, a file in which every line would be rejected for the same cause."""
    if suffix := suffix_for(start):
        way_out = f"Rename it to {file.name}{suffix}" if file.suffix == ".jsonl" else "Compress it only once"
        raise PctrError(f"{file} holds compressed data where its lines should be. {way_out}.")
    for form, problem in _OTHER_FORMS.items():
        # A single such line among valid events is rejected on its own.
        if re.match(form, start.removeprefix(codecs.BOM_UTF8)) and not _EVENT_LINE.search(start):
            raise PctrError(f"{file} {problem}.")
    if b'":' not in start and b'":' in start.replace(b"\0", b""):
        raise PctrError(f"{file} is in UTF-16 or UTF-32. Save it as UTF-8.")


def _split(texts: RawRecords) -> Iterator[RawRecords]:
    return (texts.between(start, start + _MOST_LINES) for start in range(0, len(texts.starts), _MOST_LINES))


def _whole_lines(file: IO[bytes]) -> Iterator[bytes]:
    """Yields chunks that end at a line's end. An overlong line is cut short, but is still too long to be an event."""
    while chunk := file.read(_CHUNK_BYTES):
        rest = skipped = b"" if chunk.endswith(b"\n") else file.readline(MAX_EVENT_BYTES + 2)
        while skipped and not skipped.endswith(b"\n"):
            skipped = file.readline(_CHUNK_BYTES)
        yield chunk + rest
