"""States the result of a comparison in plain words. It claims a difference only if the interval excludes zero."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pipeline.config.settings import DEFAULT_MODEL
from pipeline.config.streams import STREAMS
from pipeline.evaluation.comparison import Comparison, Row
from pipeline.evaluation.report.wording import number, p_value, side_of_zero, span
from pipeline.model.metrics import Quality
from pipeline.types.counts import Counts
from pipeline.wording import counted

FEWEST_CLICKS = 30
"""With fewer clicks, a bootstrap's interval is itself unreliable."""
SIGNIFICANT = 0.05
_Z_95 = 1.96
_NOTABLE_LOSS = 0.05

Tone = Literal["better", "worse", "unclear"]
TONES: dict[int, Tone] = {1: "better", -1: "worse", 0: "unclear"}


class Conclusion(NamedTuple):
    tone: Tone
    headline: str
    points: list[str]


def subject_of(comparison: Comparison) -> Row:
    """Returns the report's main model. It is chosen by name, since the best of several is flattered by luck."""
    models = [row for row in comparison.rows if row.name != comparison.incumbent]
    return min(models, key=lambda row: (row.name != DEFAULT_MODEL, row.name == comparison.baseline))


def verdict_on(comparison: Comparison, counts: Counts) -> Conclusion:
    subject, rows = subject_of(comparison), {row.name: row for row in comparison.rows}
    if reason := _why_unjudged(subject.quality):
        return Conclusion("unclear", "This log is too thin to judge a model by.", [reason, *_lost_events(counts)])
    rivals = [rows[name] for name in (comparison.incumbent, comparison.baseline) if name in subject.versus]
    judged = [rival for rival in rivals if rival.quality.nrig is not None and not _why_unjudged(rival.quality)]
    if judged:
        sign = side_of_zero(subject.versus[judged[0].name].nrig_difference_interval)
        other = _title(judged[0], comparison)
    else:
        sign, other = side_of_zero(subject.nrig_interval), "guessing the average click rate"
    ours = _title(subject, comparison)
    headline = (
        f"{ours[0].upper()}{ours[1:]} predicts clicks {TONES[sign]} than {other}."
        if sign
        else f"This log shows no clear difference between {ours} and {other}."
    )
    points = [
        *([_against(subject, rival, comparison) for rival in judged] or [_alone(subject)]),
        _calibration(subject.quality),
        *_lost_events(counts),
        *_reservations(subject, judged, comparison),
    ]
    return Conclusion(TONES[sign], headline, points)


def _title(row: Row, comparison: Comparison) -> str:
    return "the system in use" if row.name == comparison.incumbent else f"the “{row.name}” model"


def _why_unjudged(quality: Quality) -> str | None:
    if not quality.shown:
        return "No ad was shown after the warm-up. Check what became of the events below, or shorten --warmup."
    if quality.clicks < FEWEST_CLICKS:
        return (
            f"After the warm-up there {'is' if quality.clicks == 1 else 'are'} {counted(quality.clicks, 'click')} on "
            f"{counted(quality.shown, 'shown ad')}. It takes {FEWEST_CLICKS} to say anything, and thousands to tell "
            "close models apart. Any figure below is mostly luck."
        )
    if quality.clicks == quality.shown:
        return "Every shown ad was clicked, so there is nothing to tell apart. The log may lack its other impressions."
    return None


def _alone(row: Row) -> str:
    likely = f" (95% interval: {span(row.nrig_interval, '.1%')})" if row.nrig_interval else ""
    text = f"It removes {number(row.quality.nrig, '.1%')} of the uncertainty about which ads are clicked{likely}."
    if row.quality.auc is not None:
        text += f" It ranks a clicked ad above a skipped one {row.quality.auc:.0%} of the time; chance is 50%."
    return text


def _against(row: Row, rival: Row, comparison: Comparison) -> str:
    contrast = row.versus[rival.name]
    interval, gain = contrast.nrig_difference_interval, contrast.relative["nrig"]
    # A share of a score that may itself be 0 would be a large and meaningless number.
    size = (
        f"{abs(gain):.1%} {'higher' if gain >= 0 else 'lower'}"
        if gain is not None and side_of_zero(rival.nrig_interval) > 0
        else ("higher" if (contrast.nrig_difference or 0) >= 0 else "lower")
    )
    likely = f"; 95% interval {span(interval, '+.4f')}" if interval else ""
    text = (
        f"Its accuracy score is {size} than that of {_title(rival, comparison)}, "
        f"{'by more than chance would explain' if side_of_zero(interval) else 'but that may be chance'} "
        f"(NRIG {number(contrast.nrig_difference, '+.4f')}{likely})"
    )
    p, auc_gain = contrast.auc_p_value, contrast.relative["auc"]
    if p is None or not auc_gain:
        return f"{text}."
    if p < SIGNIFICANT and contrast.auc_requests >= FEWEST_CLICKS:
        order = "better" if auc_gain > 0 else "worse"
        return f"{text}. It ranks the ads of a request {order} (AUC {number(auc_gain, '+.1%')}, p {_is(p)})."
    return f"{text}. In ranking the ads of a request, neither is clearly ahead."


def _is(p: float) -> str:
    return text if (text := p_value(p)).startswith("<") else f"= {text}"


def _calibration(quality: Quality) -> str:
    error = (quality.calibration or 0) - 1
    noise = _Z_95 * math.sqrt(1 / quality.clicks - 1 / quality.shown)
    text = f"It predicted {abs(error):.1%} {'more' if error >= 0 else 'fewer'} clicks than there were"
    if abs(error) <= noise:
        return f"{text}, which is within chance (±{noise:.1%})."
    return f"{text}, which is beyond chance (±{noise:.1%}). Prices that rest on its predictions would be off."


def _lost_events(counts: Counts) -> Iterator[str]:
    for stream in STREAMS:
        lost, read = counts[f"{stream}.rejected"] + counts[f"{stream}.unmatched"], counts[f"{stream}.read"]
        if lost > _NOTABLE_LOSS * read:
            yield f"{lost / read:.0%} of the {stream} were invalid or matched nothing, which may bias every figure."


def _reservations(subject: Row, judged: list[Row], comparison: Comparison) -> Iterator[str]:
    mentioned = (subject.name, comparison.incumbent, *(rival.name for rival in judged))
    best = max((row for row in comparison.rows if row.target == subject.target), key=lambda row: row.quality.nrig or 0)
    if best.name not in mentioned and (best.quality.nrig or 0) > max(0, subject.quality.nrig or 0):
        yield f"The “{best.name}” model scored highest of all. The table shows by how much."
    for rival in judged:
        if rival.method not in (None, "default") and not rival.tuned:
            yield f"The “{rival.name}” model was not tuned on this log, and might do better if it were."
    incumbent = next((row for row in comparison.rows if row.name == comparison.incumbent), None)
    if incumbent is None:
        yield "The log holds no predictions from the system in use (an ad’s pctr), so that is not compared."
    elif incumbent.quality.shown < subject.quality.shown:
        yield (
            f"The system in use logged a prediction for only {incumbent.quality.shown:,} of the "
            f"{subject.quality.shown:,} ads. It is measured, and compared, on those alone."
        )
    yield "This is a replay of ads that were already chosen. Only a live A/B test can show the effect on revenue."
