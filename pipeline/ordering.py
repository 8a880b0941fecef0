"""Sorting rows that are nearly in order already."""

import numpy as np

from pipeline.kernels import Array


def sort_order(rows: Array, field: str, *tie_breaks: str) -> Array:
    """A stable order by several fields. Far quicker than `np.lexsort` when the first one settles most rows."""
    keys = np.ascontiguousarray(rows[field])
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    repeats = keys[1:] == keys[:-1]
    tied = np.zeros(len(rows), np.bool_)
    tied[1:] = repeats
    tied[:-1] |= repeats
    if tied.any():
        among = order[tied]
        order[tied] = among[np.lexsort([*(rows[name][among] for name in reversed(tie_breaks)), keys[tied]])]
    return order
