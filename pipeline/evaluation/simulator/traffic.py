"""Draws the requests: who asks for the feed, which posts are in it, and which ads are candidates."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.simulator.ads import Ads
from pipeline.evaluation.simulator.arrays import Ints, choose_by_row
from pipeline.evaluation.simulator.sessions import Sessions
from pipeline.evaluation.simulator.users import Users
from pipeline.evaluation.simulator.vocabulary import POSTS, TOPICS
from pipeline.evaluation.simulator.world import World

_POSTS_PER_REQUEST = 3
_POST_SOURCE_SHARES = (0.35, 0.4, 0.25)
"""A post is about the user's short-term interest, a long-term one, or any topic."""
_FEWEST_CANDIDATES = 8


class Requests(NamedTuple):
    """A block of requests, in time order. Later blocks hold nothing before `end_ms`."""

    number: Ints
    time_ms: Ints
    user: Ints
    post_topics: Ints
    post_wordings: Ints
    """This and `post_topics` have a column for each post, and together they index `POSTS`."""
    candidates: Ints
    """Each row holds distinct ads that are live at the request's time."""
    end_ms: int

    def followed_by(self, later: Requests) -> Requests:
        columns = (np.concatenate(pair) for pair in zip(self[:-1], later[:-1], strict=True))
        return Requests._make([*columns, later.end_ms])

    def split(self, time_ms: int) -> tuple[Requests, Requests]:
        """Returns the requests before that time, and the rest."""
        cut = np.searchsorted(self.time_ms, time_ms)
        before, after = zip(*((column[:cut], column[cut:]) for column in self[:-1]), strict=True)
        return Requests._make([*before, time_ms]), Requests._make([*after, self.end_ms])


class Traffic:
    def __init__(self, rng: np.random.Generator, world: World, users: int, start_ms: int, duration_ms: int) -> None:
        self._candidates = max(_FEWEST_CANDIDATES, 2 * (len(world.list_lengths) - 1))
        # A larger audience draws more ads, and also gives each of them more impressions.
        live_ads = max(2 * self._candidates, math.isqrt(users))
        self.users = Users(rng, world, users)
        self.ads = Ads(rng, world, live_ads, start_ms, duration_ms)
        self._sessions = Sessions(world, self.users, start_ms, duration_ms)

    def draw(self, rng: np.random.Generator, requests: int) -> Iterator[Requests]:
        """Draws exactly that many requests, in blocks. They do not depend on what is served or clicked."""
        drawn = 0
        for user, time_ms, end_ms in self._sessions.draw(rng, requests):
            topics = np.column_stack([self._draw_post_topic(rng, user, time_ms) for _ in range(_POSTS_PER_REQUEST)])
            yield Requests(
                number=drawn + np.arange(len(user)),
                time_ms=time_ms,
                user=user,
                post_topics=topics,
                post_wordings=rng.integers(len(POSTS[0]), size=topics.shape),
                candidates=self._draw_candidates(rng, time_ms),
                end_ms=end_ms,
            )
            drawn += len(user)

    def _draw_post_topic(self, rng: np.random.Generator, user: Ints, time_ms: Ints) -> Ints:
        sources = (
            self.users.passing_interest(user, time_ms),
            choose_by_row(rng, np.exp(self.users.taste[user])),
            rng.integers(len(TOPICS), size=len(user)),
        )
        return np.choose(rng.choice(len(sources), len(user), p=_POST_SOURCE_SHARES), sources)

    def _draw_candidates(self, rng: np.random.Generator, time_ms: Ints) -> Ints:
        """Samples lanes by weight without replacement, by taking the earliest of exponential arrival times."""
        finish = rng.exponential(size=(len(time_ms), len(self.ads.lane_budget))) / self.ads.lane_budget
        # They are sorted because the order that argpartition leaves differs between processors.
        lanes = np.sort(np.argpartition(finish, self._candidates)[:, : self._candidates])
        return self.ads.live(lanes, time_ms[:, None])
