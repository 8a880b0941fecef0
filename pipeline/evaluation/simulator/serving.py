"""The ad server of a simulated log. It knows bids and stated interests, and has no model of clicks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.simulator.arrays import Ints
from pipeline.evaluation.simulator.traffic import Requests, Traffic
from pipeline.evaluation.simulator.world import World

_TARGETING_BOOST = 2.0


class Served(NamedTuple):
    """There is a row for each ad that was sent, grouped by request and in the requests' order."""

    request: Ints
    """The index of the ad's request in its block."""
    ad: Ints
    position: Ints


def serve(rng: np.random.Generator, world: World, traffic: Traffic, requests: Requests, slots: Sequence[int]) -> Served:
    """Fills the slots by bid, with a boost for a stated interest and noise that stands for budget pacing."""
    candidates = requests.candidates
    targeted = traffic.users.states_interest[requests.user[:, None], traffic.ads.topics[candidates, 0]]
    pacing = rng.lognormal(0, 0.8, candidates.shape)
    ranking = np.argsort(-traffic.ads.bid[candidates] * np.where(targeted, _TARGETING_BOOST, 1) * pacing)

    shares = np.array(world.list_lengths)
    length = rng.choice(len(shares), len(candidates), p=shares / shares.sum())
    request, slot = np.nonzero(np.arange(len(slots)) < length[:, None])
    return Served(request, candidates[request, ranking[request, slot]], np.array(slots)[slot])
