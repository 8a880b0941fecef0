"""The generalised second-price auction, for any number of requests at once.

A candidate takes part if its bid reaches the reserve price and its prediction reaches the floor. Those that do are
ranked by bid x pCTR, and then by a random tie-break. A winner pays the least bid that would have kept its slot.

In a request that is drawn for random selection, the tie-break alone ranks them. Any bid that takes part would then have
kept its slot, so the same rule charges the reserve price.
"""

from typing import NamedTuple

import numpy as np

from pipeline.config.arms import AuctionTerms
from pipeline.native.kernels import Array

MAX_BID = 1e12


class Candidates(NamedTuple):
    requests: Array
    """A hash of each candidate's request. It also decides which requests get random selection."""
    tie_breaks: Array
    """A hash of each candidate's ad and request, so that neither list order nor an ad's id is an advantage."""
    bids: Array
    pctrs: Array


class Winners(NamedTuple):
    """The winners of a request are adjacent, best first."""

    candidates: Array
    slots: Array
    """An index into the list of slots."""
    prices: Array


def sell(candidates: Candidates, terms: AuctionTerms, slots: int) -> Winners:
    requests, tie_breaks, bids, pctrs = candidates
    values = np.where(_as_fraction(requests) < terms.random_share, 0.0, bids * pctrs)
    entered = np.flatnonzero((bids >= terms.reserve_price) & (pctrs >= terms.pctr_floor))
    ranked = entered[np.lexsort((tie_breaks[entered], -values[entered], requests[entered]))]
    requests = requests[ranked]
    ranks = np.arange(len(ranked)) - np.searchsorted(requests, requests)
    is_last = np.append(requests[1:] != requests[:-1], True)[: len(ranked)]

    won = np.flatnonzero(ranks < slots)
    winners, rivals = ranked[won], ranked[won + ~is_last[won]]
    # The ratio comes first, so that between equal predictions the price is exactly the rival's bid.
    has_rival = ~is_last[won] & (values[rivals] > 0)
    least = bids[rivals] * np.divide(pctrs[rivals], pctrs[winners], out=np.zeros(len(won)), where=has_rival)
    # At a tie, rounding can put that just above the bid.
    return Winners(winners, ranks[won], np.minimum(np.maximum(least, terms.reserve_price), bids[winners]))


def _as_fraction(hashes: Array) -> Array:
    """Maps hashes uniformly to the interval [0, 1)."""
    fractions: Array = (hashes & (1 << 53) - 1) / (1 << 53)
    return fractions
