"""The tables of the linear learners: the weights, and the accumulators that let learning resume exactly."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from pipeline.config.limits import MAX_TIME_MS
from pipeline.features.coordinates import FAMILY_SLOTS, fading_weights, lasting_weights
from pipeline.formats.container import record_type
from pipeline.model.tables import Arrays, Dense, Sparse, State
from pipeline.native.kernels import Array, shared

WEIGHT = record_type(weight="f4", precision="f4", trace="f4", stamp="u4")
"""A weight and its accumulators lie side by side, so that they cost one cache miss.

The default learner keeps its evidence in `weight`, and in `stamp` the second at which it last took the `trace`.
"""

FAMILY = record_type(
    # The prior variance of the family's weights, as a logarithm and inverted. An inverse of 0 means "never seen".
    log_variance="f8",
    prior_precision="f8",
    # The gradient of that variance since the last tuning, and the running sum of its squares.
    gradient="f8",
    energy="f8",
)

KEPT_OUTAGES = 16

TOTALS = record_type(
    # The event time that learning has reached, and the earliest and latest that it has been at.
    time_ms="i8",
    first_ms="i8",
    latest_ms="i8",
    singles="i8",
    families="i8",
    # The model's clock (see `clock`), and how many rows in a row have been far from `time_ms`.
    **dict.fromkeys(("clock_ms", "outliers"), "i8"),
    # A constant that the default learner adds to all log odds, beside its prior.
    offset="f8",
    # C and N in the formulae of `bayes`.
    centre="f8",
    curvature="f8",
    # The clock's readings at the last ad learned, up to which weights have faded, and at the latest click.
    **dict.fromkeys(("faded_ms", "clicked_clock_ms"), "i8"),
    # The time of the last impression, and its distance from the distinct time before it.
    **dict.fromkeys(("shown_ms", "tick_ms"), "i8"),
    # How long ads wait for a click, and the running mean of the log delay, less its starting value.
    **dict.fromkeys(("wait_ms", "timed_clicks"), "i8"),
    log_delay="f8",
    # How many rows the queue has, how many it has ever had, and a hash of all those.
    **dict.fromkeys(("pending", "queued", "queued_hash"), "i8"),
    # The fraction of impressions that go to returning users, for `bursts`.
    returning_share="f8",
    # The rest is for `outage`. These are the request times of the latest outages, newest first, the number of outages,
    # and the impressions that they left out.
    outage_from_ms=f"{KEPT_OUTAGES}i8",
    outage_to_ms=f"{KEPT_OUTAGES}i8",
    **dict.fromkeys(("outages", "unlearned"), "i8"),
    # How many impressions have joined the queue, less a credit for each click.
    unanswered="f8",
    # Whether an outage is under way, when it began, and what it has seen.
    **dict.fromkeys(("is_out", "outage_clock_ms", "outage_shown", "outage_clicks"), "i8"),
    # The clock's reading when clicks were last seen to be keeping up.
    calm_clock_ms="i8",
    # The usual click rate, its decaying sums up to the last click, and the impressions since then.
    **dict.fromkeys(("usual_rate", "usual_clicks", "usual_shown", "unclicked", "allowance", "deficit"), "f8"),
)
_SIGNED_TOTALS, _LARGEST_TOTAL = {"offset", "centre", "log_delay", "queued_hash"}, 2**62
_LEAST_PRIOR_PRECISION = float(np.finfo(np.float32).tiny)
"""The learner works in single precision, and takes 0 for a family that it has yet to add to `seen`."""

USERS_TABLE, GROUPS_TABLE, ADS_TABLE = range(3)
"""Three hash tables of counters follow the weights in the same array, and borrow the fields of `WEIGHT`."""


@shared
def counter_index(bits: int, table: int, key: int) -> int:
    size = 1 << max(bits - 6, 10)
    return lasting_weights(bits) + fading_weights(bits) + table * size + (key & size - 1)


def _seen(tables: Arrays) -> Array:
    return tables["seen"][: tables["totals"]["families"][0]]


class _Tables(NamedTuple):
    bits: int
    weights: Annotated[
        Array, Sparse(WEIGHT, lambda bits: counter_index(bits, ADS_TABLE + 1, 0), indexed_by_features=True)
    ]
    seen: Annotated[Array, Dense(np.dtype("<i8"), lambda _: FAMILY_SLOTS, lambda tables: np.arange(len(_seen(tables))))]
    """The slots of the families in use, in order of first use."""
    families: Annotated[Array, Dense(FAMILY, lambda _: FAMILY_SLOTS, _seen, reset=(-4, np.exp(4), 0, 1))]
    totals: Annotated[Array, Dense(TOTALS, lambda _: 1)]


class ModelState(_Tables, State):
    @staticmethod
    def is_in_range(rows: Arrays) -> bool:
        return bool(
            rows["totals"]["families"].tolist() == [len(rows["seen"])]
            and (rows["weights"]["precision"] >= 0).all()
            and (rows["families"]["prior_precision"] >= _LEAST_PRIOR_PRECISION).all()
        )


def totals_are_in_range(totals: Array) -> bool:
    """Checks what is taken for granted wherever a total is a divisor, an index or the argument of a logarithm."""
    unsigned = (totals[name] for name in TOTALS.names or () if name not in _SIGNED_TOTALS)
    return bool(
        len(totals) == 1
        and all(((column >= 0) & (column <= _LARGEST_TOTAL)).all() for column in unsigned)
        and abs(totals["log_delay"][0]) <= math.log(MAX_TIME_MS)
        and totals["time_ms"][0] <= MAX_TIME_MS
    )
