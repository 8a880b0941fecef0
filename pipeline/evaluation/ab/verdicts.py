"""Whether an arm wins: CTR or RPMq rises, and the other holds.

Each arm gets an equal part of the risk. It can win wrongly in two ways, which exclude each other. Either nothing truly
rises, and then each metric's test has half of that part; or one rises and the other falls by more than the tolerance,
and then the test that it holds has all of it. So the chance of any false winner is at most `RISK`.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from pipeline.evaluation.ab.ratios import FEWEST_USERS, Estimate

RISK = 0.05
TOLERANCE = 0.05
"""A metric holds if it has not clearly fallen, and a fall of more than this is ruled out."""

Outcome = Literal["wins", "loses", "trade-off", "undecided", "too few", "invalid"]
_Trend = Literal["rises", "falls", "holds", "unsure"]


class Verdict(Struct, frozen=True):
    outcome: Outcome
    reason: str


def judge(changes: Mapping[str, Estimate | None], challengers: int, tolerance: float = TOLERANCE) -> Verdict:
    """`changes` has the arm's "CTR" over the baseline's, and its "RPMq" too if both have prices."""
    known = {metric: change for metric, change in changes.items() if change}
    if len(known) < len(changes):
        return Verdict("too few", f"it and the baseline each need {FEWEST_USERS} users who clicked, and paid if priced")
    findings = {metric: _trend(change, RISK / challengers, tolerance) for metric, change in known.items()}
    trends = {trend for trend, _ in findings.values()}
    reason = ", and ".join(f"{metric} {words}" for metric, (_, words) in findings.items())
    if "RPMq" not in changes:
        trends.add("unsure")
        reason += ", and RPMq is unknown without prices"
    if "falls" in trends:
        return Verdict("trade-off" if "rises" in trends else "loses", reason)
    return Verdict("wins" if "rises" in trends and "unsure" not in trends else "undecided", reason)


def _trend(change: Estimate, risk: float, tolerance: float) -> tuple[_Trend, str]:
    low, high = change.bounds(risk / 2)
    if low > 1:
        return "rises", "rises"
    if high < 1:
        return "falls", "falls"
    least, _ = change.bounds(risk)
    return ("holds", "holds") if least >= 1 - tolerance else ("unsure", f"may be up to {1 - least:.1%} lower")
