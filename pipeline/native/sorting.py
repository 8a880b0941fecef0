"""Sorts rows that are nearly in order already."""

import functools
from typing import Any

import numpy as np

from pipeline.native.kernels import Array, inline, kernel

_LONGEST_INSERTION = 64


def sort_order(rows: Array, field: str, *tie_breaks: str) -> Array:
    """Returns a stable order by several integer fields. It beats `np.lexsort` when the first field has few ties."""
    keys = np.ascontiguousarray(rows[field])
    order, tied = np.argsort(keys, kind="stable"), np.zeros(len(rows), np.bool_)
    words = np.ascontiguousarray(rows).view(np.int64).reshape(len(rows), rows.itemsize // 8)
    if _break_short_ties(order, keys, words, _layout(rows.dtype, tie_breaks), tied):
        among = order[tied]
        order[tied] = among[np.lexsort([*(rows[name][among] for name in reversed(tie_breaks)), keys[among]])]
    return order


@functools.cache
def _layout(row_type: np.dtype[Any], names: tuple[str, ...]) -> Array:
    """Returns, for each field, its word in the row and the left and right shifts that extract it with its sign."""
    fields = [(row_type.fields[name][1], row_type[name].itemsize) for name in names]  # type: ignore[index]
    return np.array([(offset // 8, 64 - 8 * (offset % 8 + size), 64 - 8 * size) for offset, size in fields])


@kernel
def _break_short_ties(order: Array, keys: Array, words: Array, layout: Array, tied: Array) -> bool:
    """Sorts each short run of ties by insertion. Flags the long runs in `tied`, and returns whether there are any."""
    start, any_left = 0, False
    while start < len(order):
        end = start + 1
        while end < len(order) and keys[order[end]] == keys[order[start]]:
            end += 1
        is_long = end - start > _LONGEST_INSERTION
        for index in range(start if is_long else start + 1, end):
            row, hole = order[index], index
            while not is_long and hole > start and _precedes(words, row, order[hole - 1], layout):
                order[hole], hole = order[hole - 1], hole - 1
            order[hole], tied[index] = row, is_long
        start, any_left = end, any_left or is_long
    return any_left


@inline
def _precedes(words: Array, row: int, other: int, layout: Array) -> bool:
    for field in range(len(layout)):
        word, left, right = layout[field, 0], layout[field, 1], layout[field, 2]
        ours, theirs = words[row, word] << left >> right, words[other, word] << left >> right
        if ours != theirs:
            return bool(ours < theirs)
    return False
