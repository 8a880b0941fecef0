import numpy as np
import pytest

from pipeline.config.arms import AuctionTerms
from pipeline.scoring.second_price import Candidates, sell


def terms(reserve=0.0, floor=0.0, random_share=0.0):
    return AuctionTerms(None, "default", reserve, floor, random_share)


def hashes(rng, count):
    return rng.integers(-(2**63), 2**63, count)


def oracle_ranking(ads, terms):
    """Runs the auction on one request's (tie-break, bid, pctr) triples, with a random share of 0 or 1."""
    entered = [ad for ad in ads if ad[1] >= terms.reserve_price and ad[2] >= terms.pctr_floor]
    return [lot for lot, *_ in sorted(entered, key=lambda ad: (0 if terms.random_share else -ad[1] * ad[2], ad[0]))]


def oracle_price(ads, terms, index, slot):
    """Tries lower bids until the slot is lost."""
    lot, high, pctr = ads[index]
    low = 0.0
    for _ in range(60):
        bid = (low + high) / 2
        kept = lot in oracle_ranking([*ads[:index], (lot, bid, pctr), *ads[index + 1 :]], terms)[: slot + 1]
        low, high = (low, bid) if kept else (bid, high)
    return high


@pytest.mark.parametrize("seed", range(60))
def test_the_best_win_and_each_pays_the_least_bid_that_keeps_its_slot(seed):
    rng = np.random.default_rng(seed)
    count, slots = 30, int(rng.integers(1, 5))
    requests, lots = rng.choice(hashes(rng, 6), count), hashes(rng, count)
    if seed % 2:
        bids, pctrs = rng.lognormal(-1, 1.5, count), rng.beta(1, 20, count)
    else:  # full of ties, zeros, and values just at the reserve and the floor
        bids, pctrs = rng.choice([0, 0.01, 0.1, 0.3, 0.6], count), rng.choice([0, 0.03, 0.06, 0.1], count)
    given = terms(rng.choice([0, 0.01, 0.3]), rng.choice([0, 0.03]), float(seed % 5 == 0))
    winners = sell(Candidates(requests, lots, bids, pctrs), given, slots)

    assert (winners.prices <= bids[winners.candidates]).all()
    assert (winners.prices >= given.reserve_price).all()
    for request in set(requests):
        rows, won = np.flatnonzero(requests == request).tolist(), requests[winners.candidates] == request
        ads = list(zip(lots[rows], bids[rows], pctrs[rows], strict=True))
        assert lots[winners.candidates[won]].tolist() == oracle_ranking(ads, given)[:slots]
        assert winners.slots[won].tolist() == list(range(won.sum()))
        least = [oracle_price(ads, given, rows.index(row), slot) for slot, row in enumerate(winners.candidates[won])]
        assert winners.prices[won].tolist() == pytest.approx(least, abs=1e-12)


def test_a_share_of_requests_is_picked_at_random_evenly_and_at_the_reserve_price():
    rng, count = np.random.default_rng(0), 20_000
    bids = np.tile([0.001, 1.0, 2.0, 3.0, 4.0], count)
    candidates = Candidates(np.repeat(hashes(rng, count), 5), hashes(rng, 5 * count), bids, np.full(5 * count, 0.5))
    winners = sell(candidates, terms(reserve=0.01, random_share=0.2), 1)
    assert np.bincount(winners.candidates % 5) / count == pytest.approx([0, 0.05, 0.05, 0.05, 0.85], abs=0.01)
    assert set(winners.prices) == {0.01, 3.0}
    assert (winners.prices == 0.01).mean() == pytest.approx(0.2, abs=0.01)


def test_between_equal_predictions_a_price_is_exactly_the_next_bid():
    bids = np.arange(1000, 0, -1) / 100
    winners = sell(Candidates(np.zeros(1000, np.int64), np.arange(1000), bids, np.full(1000, 0.018)), terms(), 999)
    assert winners.prices.tolist() == bids[1:].tolist()
