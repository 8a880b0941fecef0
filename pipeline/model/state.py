"""All that a model is: its weights, and the accumulators that let it go on learning exactly where it stopped."""

from typing import NamedTuple

import numpy as np

from pipeline.features.coordinates import FAMILY_SLOTS, fading_cells, lasting_cells
from pipeline.hashing import combine
from pipeline.kernels import Array, Record, inline, kernel, shared
from pipeline.packing import record_type

CELL = record_type(weight="f4", precision="f4", trace="f4", stamp="u4")
"""A coordinate's numbers, side by side so that they cost one cache miss.

The default learner keeps its evidence in `weight`, and in `stamp` the second at which it last took the `trace`.
"""

FAMILY = record_type(
    # The prior variance of its weights, as a logarithm and inverted. 0 for the inverse means "never seen".
    log_variance="f8",
    prior_precision="f8",
    # What the updates since the last tuning say of that variance, and the running square of it.
    gradient="f8",
    energy="f8",
)
_RESET_FAMILY = np.array((-4, np.exp(4), 0, 1), FAMILY)

KEPT_OUTAGES = 16

TOTALS = record_type(
    # The time of the last instance learned, to which fading weights fade.
    time_ms="i8",
    singles="i8",
    families="i8",
    # What centres the features, and the precision of a feature that every ad had.
    centre="f8",
    curvature="f8",
    # Running sums over impressions: of the prediction at the request, and of the one just before learning.
    served_sum="f8",
    learned_sum="f8",
    # The rest is for `outage`. The request times of the latest outages, newest first; how many, and their impressions.
    outage_from_ms=f"{KEPT_OUTAGES}i8",
    outage_to_ms=f"{KEPT_OUTAGES}i8",
    **dict.fromkeys(("outages", "doubted"), "i8"),
    # The first impression, the last, the last click, and the longest recent pause in impressions with its end.
    **dict.fromkeys(("first_ms", "shown_ms", "clicked_ms", "pause_ms", "paused_ms"), "i8"),
    # Fading sums up to the last click, and the impressions since.
    **dict.fromkeys(("recent_clicks", "recent_shown", "recent_ms", "lasting_clicks", "lasting_shown"), "f8"),
    **dict.fromkeys(("allowance", "unclicked"), "f8"),
    # What is usual: the click rate, the median delay of a click, and the most that a drought owes.
    **dict.fromkeys(("usual_rate", "delay_ms", "worst_owed"), "f8"),
    # When the drought began, or 0, and how long after the last click.
    **dict.fromkeys(("drought_ms", "lull_ms"), "i8"),
    **dict.fromkeys(("drought_shown", "drought_clicks", "drought_owed", "owed", "comeback", "alarm"), "f8"),
)


@shared
def weight_cells(bits: int) -> int:
    return lasting_cells(bits) + fading_cells(bits)


@shared
def memo_cells(bits: int) -> int:
    """After the weights come notes of what was predicted for recent ads. As cells, they are saved the same way."""
    return 1 << bits - 6


class Model(NamedTuple):
    bits: int
    cells: Array
    families: Array
    seen: Array
    """The slots of the families in use, in order of first use."""
    totals: Array

    @classmethod
    def prior(cls, bits: int) -> "Model":
        return cls(
            bits=bits,
            cells=np.zeros(weight_cells(bits) + memo_cells(bits), CELL),
            families=np.zeros(FAMILY_SLOTS, FAMILY),
            seen=np.zeros(FAMILY_SLOTS, np.int64),
            totals=np.zeros(1, TOTALS),
        )

    def cleared(self) -> "Model":
        """Takes it back to the prior."""
        for table in self[1:]:
            table.view(np.uint8).fill(0)
        return self

    def digest(self) -> int:
        """A sum over the weights, so that a version can update it from just those that changed."""
        return _digest_of_all(self.cells, self.bits)

    def reset_non_finite(self) -> None:
        """Takes back to the prior whatever holds such a number."""
        self.cells[~_is_finite(self.cells)] = 0
        self.families[~_is_finite(self.families)] = _RESET_FAMILY
        for name in _floats(self.totals):
            np.nan_to_num(self.totals[name], copy=False, posinf=0, neginf=0)


def _floats(table: Array) -> list[str]:
    return [name for name in table.dtype.names or () if table.dtype[name].kind == "f"]


def _is_finite(table: Array) -> Array:
    finite: Array = np.logical_and.reduce([np.isfinite(table[name]) for name in _floats(table)])
    return finite


def checksum(digest: int) -> str:
    return f"{digest % 2**64:016x}"


@kernel
def digest_of(numbers: Array, cells: Array, bits: int) -> int:
    """`cells` holds the value of each cell in `numbers`."""
    total = np.uint64(0)
    for index in range(len(numbers)):
        total += digest_term(numbers[index], cells[index], bits)
    return int(np.int64(total))


@kernel
def _digest_of_all(cells: Array, bits: int) -> int:
    total = np.uint64(0)
    for number in range(weight_cells(bits)):
        total += digest_term(number, cells[number], bits)
    return int(np.int64(total))


@inline
def digest_term(number: int, cell: Record, bits: int) -> np.uint64:
    term = combine(number << 32 | cell.stamp, int(np.float32(cell.weight).view(np.int32)))
    return np.uint64(term * ((cell.weight != 0) & (number < weight_cells(bits))))
