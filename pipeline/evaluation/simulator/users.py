"""The simulated users: what their profiles say, and what they really like."""

import numpy as np

from pipeline.evaluation.simulator.arrays import Floats, Ints
from pipeline.evaluation.simulator.vocabulary import TOPICS
from pipeline.evaluation.simulator.world import World
from pipeline.times import SECOND_MS

COUNTRIES = ("US", "BR", "GB", "DE", "IN", "JP")
UTC_OFFSETS_H = np.array([-6, -3, 0, 1, 5.5, 9])
DEVICES = ("ios", "android", "web")
BRAND_TRAITS = 4
"""The dimensions of a brand's image, and of a user's liking for it."""
MAX_SKEW_MS = 30 * SECOND_MS

_COUNTRY_SHARES = (0.42, 0.14, 0.16, 0.10, 0.08, 0.10)
_DEVICE_SHARES = (0.45, 0.40, 0.15)
_GENDERS = ("female", "male", None)
_GENDER_SHARES = (0.42, 0.43, 0.15)
_MOST_STATED_INTERESTS = 4
_INTEREST_CYCLE = 1 << 16


class Users:
    """The population, as arrays with a row for each user."""

    def __init__(self, rng: np.random.Generator, world: World, count: int) -> None:
        self.country = rng.choice(len(COUNTRIES), count, p=_COUNTRY_SHARES)
        self.device = rng.choice(len(DEVICES), count, p=_DEVICE_SHARES)
        self._gender = rng.choice(len(_GENDERS), count, p=_GENDER_SHARES)
        self._age = np.minimum(18 + rng.gamma(2.2, 8, count), 90).astype(np.int64)
        maturity = (self._age - 35) / 12
        reach = rng.normal(size=count)
        self._followers = np.exp(5 + 1.6 * reach).astype(np.int64)

        self.activity: Floats = np.exp(1.2 * np.clip(0.4 * reach + 0.9 * rng.normal(size=count), -3, 3))
        """How often each user opens the app, relative to the others."""
        self.eagerness: Floats = 0.2 * maturity - 0.15 * reach + rng.normal(0, 0.55, count)
        """The log odds that each user adds to any ad."""
        self.taste = self._draw_tastes(rng, maturity)
        """Each user's long-term interest in each topic, with a mean near 0 and a spread near 1."""
        self.brand_liking = rng.normal(size=(count, BRAND_TRAITS))
        self.skew_ms: Ints = np.clip(rng.laplace(0, SECOND_MS, count), -MAX_SKEW_MS, MAX_SKEW_MS).astype(np.int64)
        """How far each user's clock is from the server's."""

        # People list a few topics or none, and only roughly those that they like most.
        claimed_rank = np.argsort(np.argsort(-self.taste - rng.normal(size=self.taste.shape)))
        self.states_interest = claimed_rank < rng.integers(0, _MOST_STATED_INTERESTS + 1, (count, 1))

        # Each user steps through one long cycle of topics from their own start, so short-term interests need no state.
        self._interest_cycle = rng.integers(len(TOPICS), size=_INTEREST_CYCLE)
        self._interest_ms = world.passing_interest_ms
        self._interest_phase_ms = rng.integers(_INTEREST_CYCLE * self._interest_ms, size=count)

    def __len__(self) -> int:
        return len(self.country)

    def passing_interest(self, user: Ints, time_ms: Ints) -> Ints:
        """Returns the topic that each user is briefly interested in at that time."""
        step: Ints = (time_ms + self._interest_phase_ms[user]) // self._interest_ms
        return self._interest_cycle[step % _INTEREST_CYCLE]

    def profile(self, user: int) -> dict[str, object]:
        """Returns all that a request reveals about a user."""
        return {
            "country": COUNTRIES[self.country[user]],
            "gender": _GENDERS[self._gender[user]],
            "age": int(self._age[user]),
            "followers": int(self._followers[user]),
            "interests": [TOPICS[topic] for topic in np.flatnonzero(self.states_interest[user])],
        }

    def _draw_tastes(self, rng: np.random.Generator, maturity: Floats) -> Floats:
        """Draws tastes that depend on country, gender and age, plus a skewed personal part: a few strong interests."""
        topics = len(TOPICS)
        taste: Floats = (
            rng.normal(0, 0.25, (len(COUNTRIES), topics))[self.country]
            + rng.normal(0, 0.3, (len(_GENDERS), topics))[self._gender]
            + np.outer(maturity, rng.normal(0, 0.3, topics))
            + 0.6 * (rng.gamma(2, size=(len(self), topics)) - 2)
        )
        return taste
