"""Changes that keep enough of an input's shape to get past the first check."""

import re
import struct
from collections.abc import Callable
from random import Random

import numpy as np

from pipeline.config import limits
from pipeline.formats.codec import compress, decompress
from tests.ingest.generating import any_event, any_spelling, any_value, damaged

Mutation = Callable[[Random, bytes], bytes]

SEPARATOR = b"\x1e"
"""Separates the records of one input. JSON cannot hold this byte."""

_SCALAR = re.compile(rb'"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*|true|false|null')
_COUNTS = [limits.MAX_DEPTH, limits.MAX_ID_BYTES, limits.MAX_ADS, limits.MAX_VALUES_PER_AD]
_EDGES = [sign * 2**bits + near for bits in (0, 3, 8, 14, 16, 31, 32, 62, 63) for sign in (1, -1) for near in (-1, 0)]
_FLOATS = [np.nan, np.inf, -1.0, 0.0, 1e-45, 5e-324, 3e38, -3e38, 1e308]
_HEAD = struct.Struct("<6sH")


def mutator(*mutations: Mutation) -> Callable[[bytes, int, int], bytes]:
    def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
        random = Random(seed)
        if not data or random.random() < 0.2:
            return any_bytes(random, data)[:most_bytes]
        return random.choice(mutations)(random, data)[:most_bytes]

    return mutate


def any_bytes(random: Random, data: bytes) -> bytes:
    import atheris

    return bytes(atheris.Mutate(data, len(data) + 64))


def add_event(random: Random, data: bytes) -> bytes:
    return SEPARATOR.join([*data.split(SEPARATOR)[: random.randrange(3)], any_spelling(random, any_event(random))])


def replace_scalar(random: Random, data: bytes) -> bytes:
    """Replaces a scalar with a random value, an edge-case number, or something about as large as a limit."""
    scalars = list(_SCALAR.finditer(data, 0, 4096))
    if not scalars:
        return damaged(random, data)
    count = random.choice(_COUNTS) + random.randint(-5, 1) if random.random() < 0.1 else random.randint(1, 25)
    values = [
        any_spelling(random, any_value(random)),
        random.choice(scalars).group(),
        b"%d" % random.choice(_EDGES),
        b"%b%be%d" % (random.choice([b"1", b"-9", b"0.", b"1."]), b"0" * count, random.randint(-40, 40)),
        b"9" * count,
        b"[" * count + b"]" * count,
        b"[%b]" % b",".join([random.choice([b"0", b"1e10", b'"a"', b'{"ad_id":1}'])] * count),
        b'"%b"' % (random.choice(["a", "a ", "東", r"\u00e9"]).encode() * count),
    ]
    start, end = random.choice(scalars).span()
    return data[:start] + random.choice(values) + data[end:]


def set_field(random: Random, data: bytes) -> bytes:
    """Overwrites an aligned number in one array."""

    def change(array: bytes) -> bytes:
        width = random.choice([2, 4, 8, 8])
        at, other = (width * random.randrange(max(1, len(array) // width)) for _ in range(2))
        nearby = int.from_bytes(array[at : at + width], "little") + random.choice([-8, -1, 1, 8, 10**6, -(10**8)])
        with np.errstate(over="ignore"):
            values = [
                *((number % 256**width).to_bytes(width, "little") for number in (random.choice(_EDGES), nearby)),
                np.array(random.choice(_FLOATS), f"<f{width}").tobytes(),
                array[other : other + width],
            ]
        return (array[:at] + random.choice(values) + array[at + width :])[: len(array)]

    return _in_one_array(random, data, change)


def move_rows(random: Random, data: bytes) -> bytes:
    """Drops or repeats a range of one array, and keeps the lengths in the header true."""

    def change(array: bytes) -> bytes:
        size = random.choice([size for size in range(1, 129) if len(array) % size == 0][-4:])
        start = size * random.randrange(max(1, len(array) // size))
        return array[:start] + array[start : start + size] * random.choice([0, 2, 50]) + array[start + size :]

    return _in_one_array(random, data, change)


def _in_one_array(random: Random, packed: bytes, change: Callable[[bytes], bytes]) -> bytes:
    try:
        start, count = _HEAD.unpack_from(packed)
        sizes = struct.unpack_from(f"<{count}Q", packed, _HEAD.size)
    except struct.error:
        return packed
    at, arrays, chosen = _HEAD.size + 8 * count, [], random.randrange(count or 1)
    for index, size in enumerate(sizes):
        array = packed[at : at + size]
        arrays.append(_changed(random, array, change) if index == chosen else array)
        at += size + -size % 8
    head = _HEAD.pack(start, count) + struct.pack(f"<{count}Q", *map(len, arrays))
    return head + b"".join(array + bytes(-len(array) % 8) for array in arrays)


def _changed(random: Random, array: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """Changes an array. If it is compressed, the change is usually made to its decompressed words."""
    words = decompress(array) if random.random() < 0.9 else None
    if words is None:
        return change(array)
    changed = change(words.tobytes())
    return compress(np.frombuffer(changed, np.int64, len(changed) // 8).copy()).tobytes()
