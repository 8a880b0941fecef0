"""Reads word2vec's two formats, a word at a time, so that a file of gigabytes costs only the part that is used."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from pipeline.errors import PctrError
from pipeline.native.kernels import Array

_HEADER = re.compile(rb"\s*(\d{1,12})[ \t]+(\d{1,4})\s*")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19\x1b-\x1f]")
_LONGEST_LINE = 1 << 16
_LONGEST_WORD = 1000
_FORM = "Each line must be a word and its numbers, with spaces between, in UTF-8."


def read_word2vec(path: Path) -> Iterator[tuple[str, Array]]:
    """Yields the words and vectors of a text file, with or without its header, or a binary one. It may be gzipped."""
    with path.open("rb") as stored:
        try:
            file: IO[bytes] = gzip.open(stored) if stored.peek(2).startswith(b"\x1f\x8b") else stored  # type: ignore[assignment]  # noqa: SIM115
            yield from _entries(file)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise PctrError(f"it is damaged or cut short: {error}.") from None


def _entries(file: IO[bytes]) -> Iterator[tuple[str, Array]]:
    lines = enumerate(iter(lambda: file.readline(_LONGEST_LINE).removeprefix(codecs.BOM_UTF8), b""), 1)
    lines_with_text = ((number, line) for number, line in lines if line.strip())
    number, first = next(lines_with_text, (0, b""))
    if not (header := _HEADER.fullmatch(first)):
        if first:
            yield from _text(chain([(number, first)], lines_with_text), max(1, len(first.split()) - 1))
        return
    promised, dimensions, start = int(header[1]), int(header[2]), file.tell()
    is_binary = _is_binary(file.read(_LONGEST_LINE), dimensions)
    file.seek(start)
    found = 0
    for entry in _binary(file, dimensions) if is_binary else _text(lines_with_text, dimensions):
        found += 1
        yield entry
    if found < promised:
        raise PctrError(f"it is cut short: its first line promises {promised:,} words, and there are {found:,}.")


def _is_binary(start: bytes, dimensions: int) -> bool:
    """Text has digits after its first word. Floats may look like those for a byte or two, but not for a whole row."""
    after_word = b"".join(start.split(maxsplit=1)[1:])[: 4 * dimensions].partition(b"\n")[0]
    if len(after_word) >= 2 * dimensions - 1 and re.fullmatch(rb"[-+.\deE\s]+", after_word):
        return False
    return bool(_CONTROL_BYTE.search(start)) or not after_word.isascii()


def _text(lines: Iterator[tuple[int, bytes]], dimensions: int) -> Iterator[tuple[str, Array]]:
    for number, line in lines:
        # The line is split from the right, since a few of GloVe's words hold spaces.
        word, *numbers = line.strip().rsplit(maxsplit=dimensions)
        if len(numbers) < dimensions or any(map(_is_number, word.split()[1:][-1:])):
            raise PctrError(f"line {number:,} has {len(line.split()) - 1} numbers, not {dimensions}. {_FORM}")
        try:
            with np.errstate(over="ignore"):
                vector = np.array(numbers, np.float32)
        except ValueError:
            vector = np.array([np.nan])
        if not np.isfinite(vector).all():
            bad = next((text for text in numbers if not _is_number(text)), b"nan").decode(errors="replace")
            raise PctrError(f"line {number:,} has {bad[:20]!r} where a finite number should be. {_FORM}")
        yield _decoded(word), vector


def _is_number(text: bytes) -> bool:
    try:
        return abs(float(text)) <= float(np.finfo(np.float32).max)
    except ValueError:
        return False


def _binary(file: IO[bytes], dimensions: int) -> Iterator[tuple[str, Array]]:
    while True:
        word = bytearray()
        while (byte := file.read(1)) not in (b" ", b"") and len(word) < _LONGEST_WORD:
            word += byte
        if not byte and not word.strip():
            return
        numbers = file.read(4 * dimensions)
        if byte != b" " or len(numbers) < 4 * dimensions:
            raise PctrError("it is cut short, or is not in word2vec's binary format.")
        yield _decoded(bytes(word).strip()), np.frombuffer(numbers, "<f4")


def _decoded(word: bytes) -> str:
    """The original tool cuts a long word in the middle of a character, so bad bytes are no error."""
    return word.decode(errors="replace")
