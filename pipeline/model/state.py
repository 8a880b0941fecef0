"""All that a model is: its weights, and the accumulators that let it go on learning exactly where it stopped."""

import hashlib
from typing import NamedTuple

import numpy as np

from pipeline.features.coordinates import FAMILY_SLOTS, fading_cells, lasting_cells
from pipeline.formats.container import record_type
from pipeline.native.hashing import combine, spread
from pipeline.native.kernels import Array, Record, inline, kernel, shared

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
    # The event time that learning has got to, and the earliest and latest that it has been at.
    time_ms="i8",
    first_ms="i8",
    latest_ms="i8",
    singles="i8",
    families="i8",
    # Its `clock`, and how many rows in a row have been far from `time_ms`.
    **dict.fromkeys(("clock_ms", "strays"), "i8"),
    # For the default learner. What it adds to all log odds, beside its prior.
    offset="f8",
    # What centres the features, and the precision of a feature that every ad had.
    centre="f8",
    curvature="f8",
    # On the clock: the last ad learned, to which fading weights have faded; and the latest click.
    **dict.fromkeys(("faded_ms", "clicked_clock_ms"), "i8"),
    # The time of the last impression, and how long that was after the time before.
    **dict.fromkeys(("shown_ms", "tick_ms"), "i8"),
    # How long ads wait, and the running mean that it comes from, less its starting value.
    **dict.fromkeys(("wait_ms", "timed_clicks"), "i8"),
    log_delay="f8",
    # How many rows the queue has, how many it has ever had, and a hash of those.
    **dict.fromkeys(("pending", "queued", "queued_hash"), "i8"),
    # For `bursts`.
    returning_share="f8",
    # For `outage`. The request times of the latest outages, newest first; how many, and their impressions.
    outage_from_ms=f"{KEPT_OUTAGES}i8",
    outage_to_ms=f"{KEPT_OUTAGES}i8",
    **dict.fromkeys(("outages", "unlearned"), "i8"),
    # How many impressions have joined the queue, less a credit for each click.
    unanswered="f8",
    # The present one.
    **dict.fromkeys(("is_out", "outage_clock_ms", "outage_shown", "outage_clicks"), "i8"),
    # On the clock, when clicks were last seen to be keeping up.
    calm_clock_ms="i8",
    # The usual click rate; its fading sums, up to the last click; and the impressions since.
    **dict.fromkeys(("usual_rate", "usual_clicks", "usual_shown", "unclicked", "allowance", "deficit"), "f8"),
)

USERS_TABLE, GROUPS_TABLE, ADS_TABLE = range(3)
"""After the weights come hash tables of counts. They are made of cells, so that they are saved the same way."""


@shared
def weight_cells(bits: int) -> int:
    return lasting_cells(bits) + fading_cells(bits)


@shared
def table_cell(bits: int, table: int, key: int) -> int:
    size = 1 << max(bits - 6, 10)
    return weight_cells(bits) + table * size + (key & size - 1)


class ModelState(NamedTuple):
    bits: int
    cells: Array
    families: Array
    seen: Array
    """The slots of the families in use, in order of first use."""
    totals: Array

    @classmethod
    def prior(cls, bits: int) -> ModelState:
        return cls(
            bits=bits,
            cells=np.zeros(table_cell(bits, ADS_TABLE + 1, 0), CELL),
            families=np.zeros(FAMILY_SLOTS, FAMILY),
            seen=np.zeros(FAMILY_SLOTS, np.int64),
            totals=np.zeros(1, TOTALS),
        )

    def cleared(self) -> ModelState:
        """Takes it back to the prior."""
        for table in self[1:]:
            table.view(np.uint8).fill(0)
        return self

    def digest(self) -> int:
        """A sum over the cells, so that a version can update it from just those that changed."""
        return _digest_of_all(self.cells)

    def checksum(self, digest: int | None = None) -> str:
        """Of all its state. It is quicker if it is told the `digest`."""
        seen = self.seen[: self.totals["families"][0]]
        return checksum(self.digest() if digest is None else digest, seen, self.families[seen], self.totals)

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


def checksum(digest: int, *tables: Array) -> str:
    whole = hashlib.blake2b((digest % 2**64).to_bytes(8), digest_size=8)
    for table in tables:
        whole.update(table.tobytes())
    return whole.hexdigest()


@kernel
def digest_of(numbers: Array, cells: Array) -> int:
    """`cells` holds the value of each cell in `numbers`."""
    total = np.uint64(0)
    for index in range(len(numbers)):
        total += digest_term(numbers[index], cells[index])
    return int(np.int64(total))


@kernel
def _digest_of_all(cells: Array) -> int:
    total = np.uint64(0)
    for number in range(len(cells)):
        total += digest_term(number, cells[number])
    return int(np.int64(total))


@inline
def digest_term(number: int, cell: Record) -> np.uint64:
    """0 for a cell that has never been used."""
    first, second = _bits(cell.weight) << 32 | cell.stamp, _bits(cell.precision) << 32 | _bits(cell.trace)
    return np.uint64(combine(first ^ np.int64(spread(number)), second) * (first | second != 0))


@inline
def _bits(number: float) -> int:
    return int(np.int64(np.float32(number).view(np.uint32)))
