"""Assigns users to the arms of an experiment."""

import hashlib
import re
from typing import NamedTuple

from pipeline.config.settings import Arm, Settings
from pipeline.errors import PctrError
from pipeline.wording import quoted

BINS = 200
_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", re.ASCII)


class AuctionTerms(NamedTuple):
    """The model and the rules for one user's auctions."""

    arm: str | None
    model: str
    reserve_price: float
    pctr_floor: float
    random_share: float

    @classmethod
    def of(cls, settings: Settings, name: str | None) -> AuctionTerms:
        arm, defaults = Arm() if name is None else settings.arms[name], settings.auction
        return cls(
            arm=name,
            model=arm.model,
            reserve_price=defaults.reserve_price if arm.reserve_price is None else arm.reserve_price,
            pctr_floor=defaults.pctr_floor if arm.pctr_floor is None else arm.pctr_floor,
            random_share=arm.random_share,
        )


class ArmSplit:
    """Knows the arm of each bin. Creating one also checks the experiment's settings."""

    def __init__(self, settings: Settings) -> None:
        _check_names(settings)
        self._experiment = settings.experiment.name
        self._terms = [AuctionTerms.of(settings, None)] * BINS
        for name, arm in settings.arms.items():
            terms = AuctionTerms.of(settings, name)
            for number in _bins_of(name, arm.bins):
                if (other := self._terms[number].arm) not in (None, name):
                    raise PctrError(f"arms.{name}.bins: bin {number} is also in arms.{other}. Give each bin one arm.")
                self._terms[number] = terms

    def terms_of(self, user_id: str) -> AuctionTerms:
        return self._terms[bin_of(self._experiment, user_id)]

    def share_of(self, arm: str | None) -> float:
        """Returns the fraction of all users that an arm has. None stands for the users in no arm."""
        return sum(terms.arm == arm for terms in self._terms) / BINS


def bin_of(experiment: str, user_id: str) -> int:
    """Uses SHA-256, so that any language or SQL engine can compute which bin a user is in."""
    return int.from_bytes(hashlib.sha256(f"{experiment}:{user_id}".encode()).digest()[:4], "big") % BINS


def _bins_of(name: str, text: str) -> list[int]:
    advice = f'Give it some of the bins 0 to {BINS - 1}, as in bins = "0-49" or "0-9,100-109".'
    if not text.strip():
        raise PctrError(f"arms.{name} has no bins. {advice}")
    numbers: list[int] = []
    for part in text.split(","):
        found = _RANGE.fullmatch(part)
        if not found or not (first := int(found[1])) <= (last := int(found[2] or found[1])) < BINS:
            raise PctrError(f"arms.{name}.bins: {quoted(part.strip())} is not a range of bins. {advice}")
        numbers += range(first, last + 1)
    return numbers


def _check_names(settings: Settings) -> None:
    for name, arm in settings.arms.items():
        if arm.model not in settings.models:
            raise PctrError(
                f'arms.{name}.model: there is no model "{arm.model}". '
                f"Add [models.{arm.model}], or use one of: {', '.join(settings.models)}."
            )
    # If the config has no arms, the baseline names an arm that the team's own auction logged.
    baseline = settings.experiment.baseline
    if settings.arms and baseline is not None and baseline not in settings.arms:
        raise PctrError(
            f"experiment.baseline: there is no arm {quoted(baseline)}. Use one of: {', '.join(settings.arms)}."
        )
