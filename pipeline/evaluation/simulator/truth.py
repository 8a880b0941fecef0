"""The ground truth, which the simulator knows and a model has to estimate.

The true probability is that of the label which the pipeline sees: given that the impression arrives, that a positive
engagement arrives within the label window. Users do not tire of an ad, and the ads of one request do not compete for a
click.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.simulator.arrays import Flags, Floats, Ints
from pipeline.evaluation.simulator.callbacks import Reports
from pipeline.evaluation.simulator.serving import Served
from pipeline.evaluation.simulator.traffic import Requests


class Truth(NamedTuple):
    """There is a row for each ad that the join will count as shown, in order of request time."""

    request_ms: Ints
    request: Ints
    """The number in its `request_id`: 7 for "r7"."""
    ad: Ints
    """The number in its `ad_id`."""
    pctr: Floats
    """The probability of `clicked`."""
    clicked: Flags
    """Whether a positive engagement arrives within the label window."""

    @classmethod
    def of(cls, requests: Requests, served: Served, reports: Reports) -> Truth:
        shown = reports.shown
        row = served.request[shown]
        return cls(
            requests.time_ms[row], requests.number[row], served.ad[shown], reports.pctr[shown], reports.clicked[shown]
        )

    @classmethod
    def empty(cls) -> Truth:
        none = np.empty(0, np.int64)
        return cls(none, none, none, none.astype(np.float64), none.astype(np.bool_))

    @classmethod
    def concatenate(cls, parts: Sequence[Truth]) -> Truth:
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def split(self, time_ms: int) -> tuple[Truth, Truth]:
        """Returns the ads requested before that time, and the rest."""
        cut = np.searchsorted(self.request_ms, time_ms)
        return Truth._make(column[:cut] for column in self), Truth._make(column[cut:] for column in self)
