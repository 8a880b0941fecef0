"""Decides whether an arm wins, which it does if CTR or RPMq rises and the other holds.

Each arm gets an equal part of the risk. It can win wrongly in two ways, which exclude each other. Either nothing truly
rises, and then each metric's test has half of that part; or one rises and the other falls by more than the tolerance,
and then the test that it holds has all of it. So the chance of any false winner is at most `RISK`.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from pipeline.evaluation.ab.ratios import FEWEST_USERS, Ratio

RISK = 0.05
TOLERANCE = 0.05
"""A metric holds if it has not clearly fallen, and a fall of more than this is ruled out."""

Outcome = Literal["wins", "loses", "trade-off", "undecided", "too few", "invalid"]
_Trend = Literal["rises", "falls", "holds", "unsure"]


class ArmVerdict(Struct, frozen=True):
    outcome: Outcome
    reason: str


def judge(ratios: Mapping[str, tuple[Ratio, Ratio]], challengers: int, tolerance: float = TOLERANCE) -> ArmVerdict:
    """`ratios` has the arm's "CTR" and the baseline's, and their "RPMq" too if both have prices."""
    tested = {metric: _trend(*both, RISK / challengers, tolerance) for metric, both in ratios.items()}
    findings = {metric: finding for metric, finding in tested.items() if finding}
    trends = {trend for trend, _ in findings.values()}
    if len(findings) < len(ratios) and "falls" not in trends:
        return ArmVerdict(
            "too few", f"it and the baseline each need {FEWEST_USERS} users who clicked, and paid if priced"
        )
    reason = ", and ".join(f"{metric} {words}" for metric, (_, words) in findings.items())
    if "RPMq" not in ratios:
        trends.add("unsure")
        reason += ", and RPMq is unknown without prices"
    if "falls" in trends:
        return ArmVerdict("trade-off" if "rises" in trends else "loses", reason)
    return ArmVerdict("wins" if "rises" in trends and "unsure" not in trends else "undecided", reason)


def _trend(ratio: Ratio, baseline: Ratio, risk: float, tolerance: float) -> tuple[_Trend, str] | None:
    if not (change := ratio.over(baseline)):
        # Zero has no logarithm, but a broken arm should not be taken for a small one.
        return ("falls", "falls to 0") if ratio.chance_of_nothing(baseline) < risk / 2 else None
    low, high = change.bounds(risk / 2)
    if low > 1:
        return "rises", "rises"
    if high < 1:
        return "falls", "falls"
    least, _ = change.bounds(risk)
    return ("holds", "holds") if least >= 1 - tolerance else ("unsure", f"may be up to {1 - least:.1%} lower")
