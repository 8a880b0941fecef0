"""Formats an experiment's results as plain text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pipeline.cli.output.tables import metric_titles, table
from pipeline.times import format_instant
from pipeline.wording import printable

if TYPE_CHECKING:
    from pipeline.evaluation.ab.results import Figures, Metric, Results
    from pipeline.evaluation.ab.split import SplitCheck

_NO_ARM = "(no arm)"
_TITLES = ("CTR", "RPMq", "ads per request")
_NEGLIGIBLE_SHARE = 0.01
_QUALITIES = ("nrig", "auc", "calibration")


def describe_experiment(results: Results) -> str:
    parts = [_totals(results)]
    if results.verdicts:
        parts.append(describe_changes(results))
    if len(results.days) > 1:
        parts.append(_days(results))
    if results.quality:
        parts.append(_quality(results))
    return "\n\n".join([*parts, "\n".join(map(printable, _notes(results))), _verdicts(results)])


def describe_changes(results: Results) -> str:
    rows: list[list[object]] = [["", *_TITLES]]
    for arm in results.verdicts:
        each = results.arms[arm]
        rows.append([arm, *map(_change, (each.ctr, each.rpmq, each.ads_per_request))])
    return f"Relative to {printable(results.baseline or '')}, with 95% intervals by user:\n{table(rows)}"


def _totals(results: Results) -> str:
    rows: list[list[object]] = [["", "users", "requests", "impressions", "clicks", *_TITLES]]
    for arm, each in [*results.arms.items(), *([(_NO_ARM, results.no_arm)] if results.no_arm else [])]:
        rows.append([arm, each.users, each.requests, each.impressions, each.clicks, *_values(each)])
    span = f"{format_instant(results.first_request_ms)} to {format_instant(results.last_request_ms)}"
    return f"Requests from {span}:\n{table(rows)}"


def _days(results: Results) -> str:
    rows: list[list[object]] = [["", "requests", *_TITLES, "CTR, relative", "RPMq, relative"]]
    for day, arms in results.days.items():
        for arm, each in arms.items():
            changes = ["", ""] if arm == results.baseline else [_change(each.ctr), _change(each.rpmq)]
            rows.append([f"{day}  {arm}", each.requests, *_values(each), *changes])
    return "By day, in UTC:\n" + "\n".join(line.rstrip() for line in table(rows).splitlines())


def _quality(results: Results) -> str:
    first, *rest = (metric_titles()[name] for name in _QUALITIES)
    rows: list[list[object]] = [["", "shown", f"served: {first}", *rest, f"{results.model}: {first}", *rest]]
    for arm, both in results.quality.items():
        metrics = (getattr(quality, name, None) for quality in (both.served, both.model) for name in _QUALITIES)
        rows.append([arm or _NO_ARM, both.model.shown, *metrics])
    since = format_instant(results.first_request_ms + results.warmup_ms)
    return f"The pctr that was served, and what the model {results.model} would have said, from {since}:\n{table(rows)}"


def _notes(results: Results) -> list[str]:
    split = results.split
    notes = [_split(split)]
    if split.expected and (unplanned := [arm for arm in results.arms if arm not in split.expected]):
        notes.append(f"These arms are in the requests but not in the plan: {', '.join(unplanned)}.")
    if split.users_in_several_arms:
        notes.append(
            f"Users in more than one arm: {split.users_in_several_arms:,}. If the arms were changed, use --since."
        )
    apart = (each for arms in results.days.values() if len(arms) < len(results.arms) for each in arms.values())
    if sum(each.requests for each in apart) > _NEGLIGIBLE_SHARE * sum(each.requests for each in results.arms.values()):
        notes.append("Not every arm ran on every day, so a difference between arms may be one between days.")
    if results.unpriced_clicks:
        notes.append(f"Clicks on ads with no usable price, which add nothing to RPMq: {results.unpriced_clicks:,}.")
    return notes


def _split(split: SplitCheck) -> str:
    if split.ok is None:
        advice = "" if split.expected or len(split.users) < 2 else " Give the arms' intended shares with --split."
        return f"The split of users is not checked.{advice}"
    if split.ok:
        return f"The users are split as planned (p = {split.p_value:.2g})."
    total = sum(split.users[arm] for arm in split.expected)
    found = _shares({arm: split.users[arm] / total for arm in split.expected})
    return (
        f"THE USERS ARE NOT SPLIT AS PLANNED (p = {split.p_value:.2g}): {found}, in place of "
        f"{_shares(split.expected)}. Look for requests that an arm loses, or bins that were changed."
    )


def _shares(shares: Mapping[str, float]) -> str:
    return ", ".join(f"{arm} {share:.1%}" for arm, share in shares.items())


def _verdicts(results: Results) -> str:
    if not results.verdicts:
        return "No verdict: it takes requests in two arms. Add [arms.NAME] to the config, or send an `arm` field."
    lines = [f"{arm}: {verdict.outcome}. {_sentence(verdict.reason)}" for arm, verdict in results.verdicts.items()]
    winners = ", ".join(results.winners)
    lines.append(f"Better than {results.baseline}: {winners}." if winners else f"No arm has beaten {results.baseline}.")
    return "\n".join(map(printable, lines))


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _values(figures: Figures) -> list[str | None]:
    styled = (figures.ctr, ".3%"), (figures.rpmq, ",.2f"), (figures.ads_per_request, ".3f")
    return [None if metric.value is None else format(metric.value, style) for metric, style in styled]


def _change(metric: Metric) -> str | None:
    if metric.relative is None:
        return None
    bounds = metric.relative_interval
    doubt = f" ({bounds[0]:+z.1%} to {bounds[1]:+z.1%})" if bounds else " (too few users)" if metric.value else ""
    return f"{metric.relative:+z.1%}{doubt}"
