"""Lets clicks raise an ad's score at once, while the ads that were clicked still wait to be learned.

For each ad id a cell counts the impressions and clicks in the queue. If there are more clicks than those impressions
would bring in all, the odds are multiplied by (a + clicks) / (a + expected). That is the posterior mean under a gamma
prior that is worth `a` clicks, which is the precision of the ad's own weights. Fewer clicks prove nothing yet.
"""

import math

import numpy as np

from pipeline.features.families import AD_HISTORY, family_of
from pipeline.model.bursts import has_returning_users
from pipeline.model.state import ADS_TABLE, ModelState, table_cell
from pipeline.native.hashing import spread
from pipeline.native.kernels import Record, inline
from pipeline.types.base_features import AD_ID

_MOST_FROM_NEW_USERS = 1.7
"""Ids cost nothing to make up."""
_MEAN_ADS = 16


@inline
def cell_of_ad(model: ModelState, ad: int) -> int:
    history = spread(family_of(AD_HISTORY, AD_ID, 0).hash ^ ad) >> np.uint64(64 - model.bits)
    return cell_beside(model, int(np.int64(history)))


@inline
def cell_beside(model: ModelState, history_cell: int) -> int:
    """Given the cell of the ad's history weight. It holds clicks, impressions, mean prediction, new users' clicks."""
    return table_cell(model.bits, ADS_TABLE, history_cell)


@inline
def count(model: ModelState, update: Record) -> None:
    cell = model.cells[update.counts_cell]
    cell.weight, cell.precision = max(cell.weight + update.clicks, 0), max(cell.precision + update.shown, 0)
    cell.stamp += update.new_users_clicks


@inline
def note_prediction(model: ModelState, update: Record, p: float) -> None:
    cell = model.cells[update.counts_cell]
    cell.trace += (p - cell.trace) / (_MEAN_ADS if cell.trace else 1)


@inline
def mean_prediction(model: ModelState, update: Record) -> float:
    """Over the last few impressions of the ad that were learned, or 0."""
    return min(np.float64(model.cells[update.counts_cell].trace), 0.999)


@inline
def log_lift(model: ModelState, cell: Record, p: float, variance: float) -> float:
    """`variance` is that of the ad's own weights, and `p` stands in for its mean prediction until it has one."""
    prior = 1 / variance
    expected = prior + cell.precision * (cell.trace or p)
    lift = (prior + cell.weight) / expected
    if has_returning_users(model.totals[0]):
        lift = min(lift, _MOST_FROM_NEW_USERS * max(1.0, (prior + cell.weight - cell.stamp) / expected))
    return math.log(lift) if lift > 1 else 0.0
