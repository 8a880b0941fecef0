"""FNV-1a and the MurmurHash3 finaliser, as signed 64-bit integers. Stored state depends on both: never change them."""

import numpy as np

from pipeline.native.kernels import Array, inline

FNV_START = 0xCBF29CE484222325 - 2**64
_FNV_PRIME = 0x100000001B3


def hash_name(name: str) -> int:
    """Computes in Python what `extend` makes of a name, for the constants that kernels compare with."""
    state = FNV_START
    for byte in name.encode():
        state = (state ^ byte) * _FNV_PRIME
    return (state + 2**63) % 2**64 - 2**63


@inline
def absorb(state: int, unit: int) -> int:
    """Does one step of FNV-1a."""
    return np.int64(np.uint64(state ^ unit) * np.uint64(_FNV_PRIME))  # type: ignore[return-value]


@inline
def extend(state: int, text: Array, start: int, end: int) -> int:
    for at in range(start, end):
        state = absorb(state, text[at])
    return state


@inline
def mix(value: int) -> int:
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(33))) * np.uint64(0xFF51AFD7ED558CCD)
    bits = (bits ^ (bits >> np.uint64(33))) * np.uint64(0xC4CEB9FE1A85EC53)
    return np.int64(bits ^ (bits >> np.uint64(33)))  # type: ignore[return-value]


@inline
def spread(value: int) -> np.uint64:
    """Hashes much more cheaply than `mix`, but only the high bits depend on all of the value."""
    return np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)


@inline
def combine(first: int, second: int) -> int:
    """Hashes two values, in order."""
    return mix(mix(first) ^ second)
