"""The parameters of a simulated world."""

from dataclasses import dataclass

from pipeline.times import DAY_MS, HOUR_MS

_FEWEST_USERS = 20


@dataclass(frozen=True, kw_only=True)
class World:
    click_rate: float = 0.02
    """The expected share of impressions that get a positive engagement."""
    requests_per_user: float = 50
    """The population follows the size of the run, so that a small run is still learnable."""
    users: int | None = None
    """Sets the population directly, in place of `requests_per_user`."""
    requests_per_session: float = 3.5
    list_lengths: tuple[float, ...] = (0.06, 0.68, 0.19, 0.05, 0.02)
    """How often a request gets 0, 1, 2, ... ads. A list longer than the feed's slots is cut."""
    ad_lifetime_ms: int = DAY_MS
    """The median lifetime. Lifetimes run from an eighth of it to eight times it."""
    passing_interest_ms: int = 4 * HOUR_MS
    """How long a user's short-term interest in a topic lasts."""
    position_bias: float = 0.6
    """The odds of engaging fall as (1 + places below the top slot) to this power."""
    loss_rate: float = 0.02
    """The share of callbacks that never arrive."""
    duplicate_rate: float = 0.01
    """The share of callbacks that arrive twice."""

    def __post_init__(self) -> None:
        if not (0 <= self.loss_rate < 1 and 0 < self.click_rate < 1 - self.loss_rate):
            raise ValueError("click_rate must be above 0, and below the share of callbacks that are not lost")
        if not any(self.list_lengths[1:]):
            raise ValueError("list_lengths must give some requests an ad")
        if self.users is not None and self.users < 1:
            raise ValueError("users must be at least 1")

    def population(self, requests: int) -> int:
        return self.users or max(_FEWEST_USERS, round(requests / self.requests_per_user))
