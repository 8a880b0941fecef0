"""Splits text into hashed words, in any script, whatever the letter case and however an accent is encoded."""

import unicodedata

import numpy as np

from pipeline.ingest.tokeniser import read_point
from pipeline.native.hashing import FNV_START, absorb
from pipeline.native.kernels import Array, Record, inline, inner
from pipeline.types.base_features import WORD, hashed_feature

_SEPARATOR = 0
_SYMBOL_BLOCKS = range(0x2000, 0x2C00), range(0x2E00, 0x2E80)
"""These hold punctuation, currency signs and symbols, many of which Unicode 3.2 lacks."""


def _folded(letter: str) -> int:
    # Unicode 3.2 is the same in every Python, so a word's hash does not change with an upgrade.
    category = unicodedata.ucd_3_2_0.category(letter)
    if category == "Cn":
        return _SEPARATOR if any(ord(letter) in block for block in _SYMBOL_BLOCKS) else ord(letter)
    return ord("σ" if letter == "ς" else letter.lower()[0]) if category[0] in "LMN" else _SEPARATOR


_FOLDED = np.array([_folded(chr(point)) for point in range(0x3040)], np.uint16)
_FIRST_ACCENTED = ord("À")
_DECOMPOSED = np.array(
    [
        int.from_bytes(unicodedata.ucd_3_2_0.normalize("NFD", chr(point)).encode("utf-16-le"), "little")
        for point in range(len(_FOLDED))
    ]
)
"""Each entry packs a letter and up to three accents, in 16 bits each."""
_HANGUL, _HANGUL_END, _LEADS, _VOWELS, _TAILS = 0xAC00, 0xD7A4, 0x1100, 0x1161, 0x11A7


@inline
def _fold(point: int) -> int:
    if point < len(_FOLDED):
        return int(_FOLDED[point])
    if 0xFF01 <= point <= 0xFF5E:  # full-width ASCII
        return int(_FOLDED[point - 0xFEE0])
    return _SEPARATOR if 0xFE00 <= point <= 0xFE6F or 0xFF5F <= point <= 0xFF65 or point == 0xFEFF else point


@inline
def _absorb_letter(state: int, point: int) -> int:
    return absorb(state, point) if point < _FIRST_ACCENTED else _absorb_decomposed(state, point)


@inner
def _absorb_decomposed(state: int, point: int) -> int:
    if _HANGUL <= point < _HANGUL_END:
        head, tail = divmod(point - _HANGUL, 28)
        state = absorb(absorb(state, _LEADS + head // 21), _VOWELS + head % 21)
        return absorb(state, _TAILS + tail) if tail else state
    if point >= len(_DECOMPOSED) or _is_unspaced(point):
        return absorb(state, point)
    parts = _DECOMPOSED[point]
    while parts:
        state, parts = absorb(state, parts & 0xFFFF), parts >> 16
    return state


@inline
def _is_unspaced(point: int) -> bool:
    """Finds the scripts that put no spaces between words: Thai to Myanmar, Khmer, kana, ideographs and emoji."""
    return point >= 0x0E00 and (
        point < 0x10A0 or 0x1780 <= point < 0x1800 or 0x3040 <= point < 0xA000 or point >= 0x1F000
    )


@inner
def hash_ignoring_case(text: Array, token: Record) -> int:
    """Hashes a whole string. For a string of one word, the result is that word's hash."""
    state, at = FNV_START, token.start + 0
    while at < token.end:
        point, at = read_point(text, at)
        state = _absorb_letter(state, _fold(point) or point)
    return state


@inner
def add_words(text: Array, token: Record, field: int, out: Array, count: int) -> int:
    """Adds a feature for each word. In a script with no spaces, each character and each adjacent pair is a word."""
    state, previous, at = FNV_START, FNV_START, token.start + 0
    while at <= token.end:
        point, at = read_point(text, at) if at < token.end else (_SEPARATOR, at + 1)
        point = _fold(point)
        if point != _SEPARATOR and not _is_unspaced(point):
            state, previous = _absorb_letter(state, point), FNV_START
            continue
        if state != FNV_START:
            count = add_feature(out, count, hashed_feature(field, WORD, state))
        if point != _SEPARATOR:
            count = add_feature(out, count, hashed_feature(field, WORD, absorb(FNV_START, point)))
            if previous != FNV_START:
                count = add_feature(out, count, hashed_feature(field, WORD, absorb(previous, point)))
        state, previous = FNV_START, absorb(FNV_START, point) if point != _SEPARATOR else FNV_START
    return count


@inline
def add_feature(out: Array, count: int, word: int) -> int:
    """Appends a feature. The count still rises when `out` is full, so the caller checks the limit only once."""
    if count < len(out):
        out[count] = word
    return count + 1
