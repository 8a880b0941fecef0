"""Checks for a sample ratio mismatch, which means that something has lost or moved users, and not at random."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct
from scipy.special import bdtr, bdtrc

from pipeline.native.kernels import Array

_FALSE_ALARMS = 0.001


class SplitCheck(Struct, frozen=True, kw_only=True):
    users: dict[str, int]
    expected: dict[str, float]
    """Each planned arm's share of the users in planned arms. It is empty if no split was given."""
    p_value: float | None
    ok: bool | None
    """This is None if there was nothing to check."""
    users_in_several_arms: int


def check_split(users: Mapping[str, Array], planned: Mapping[str, float]) -> SplitCheck:
    """Counts users and not requests, since an arm may truly change how many requests its users make.

    Each arm gets an exact binomial test, since a chi-squared test raises false alarms when an arm is small.
    """
    counts = dict.fromkeys(planned, 0) | {arm: len(members) for arm, members in users.items()}
    expected = {arm: weight / sum(planned.values()) for arm, weight in planned.items()}
    _, arms_each = np.unique(np.concatenate([np.empty(0, np.int64), *users.values()]), return_counts=True)
    total, p_value = sum(counts[arm] for arm in planned), None
    if total and len(planned) > 1:
        tail = min(
            min(bdtr(counts[arm], total, share), bdtrc(counts[arm] - 1, total, share))
            for arm, share in expected.items()
        )
        # With two arms, the two tests are the same one.
        p_value = min(1.0, 2 * float(tail) * (len(planned) if len(planned) > 2 else 1))
    return SplitCheck(
        users=counts,
        expected=expected,
        p_value=p_value,
        ok=None if p_value is None else p_value >= _FALSE_ALARMS,
        users_in_several_arms=int((arms_each > 1).sum()),
    )
