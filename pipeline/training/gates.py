"""The release gates, which say whether a version is fit to serve. They never touch what is learned.

They compare what the model predicted for recent ads with the clicks that arrived meanwhile. Clicks are counted when
they arrive and not by their ads, so the missing labels of the newest ads do not look like miscalibration.
"""

import math

import numpy as np

from pipeline.formats.container import record_type
from pipeline.model.outage import Unlearned, clicks_are_overdue, is_in_outage
from pipeline.model.state import ModelState
from pipeline.native.kernels import Array, Record, inline, kernel
from pipeline.times import HOUR_MS, MINUTE_MS, SECOND_MS
from pipeline.types.instances import NEGATIVE, POSITIVE, SERVED

_NOTE = record_type(key="i8", time="i8", pctr="f4", lift="f4")
_NOTES, _NOTE_KEPT_MS = 1 << 14, MINUTE_MS
"""A note is not overwritten before its click has had time to come, so heavy traffic is sampled."""

_STANDING = record_type(
    **dict.fromkeys(
        (
            # Since the present instant's first impression. They join the window when the next instant's comes.
            *("now_ms", "new_shown", "new_clicks", "new_noted", "new_predicted"),
            # The window, as fading sums.
            *("shown", "clicks", "noted", "predicted"),
            # A clicked ad's lift is the logarithm of its prediction over the mean of those around it.
            *("mean_pctr", "lifts", "lift_sum", "lift_squares"),
            # The mean prediction of the best calibrated version that was served lately.
            "anchor",
            # The time of the last version served; the end of the last outage; and the clicks learned by some events.
            *("good_ms", "outage_ms", "outage_clicks", "mended_at_clicks"),
        ),
        "f8",
    )
)
_WINDOW_CLICKS, _WINDOW_MS, _FEWEST_CLICKS = 200, 2 * SECOND_MS, 50
_MEAN_ADS, _LIFT_CLICKS = 100, 100

_WORST_LIFT, _LIFT_ERRORS = -0.15, 3.0
_CALIBRATED = math.log(1.1)
_MISCALIBRATED, _MISCALIBRATED_AFTER_OUTAGE, _RATE_ERRORS = math.log(1.3), math.log(1.1), 2.0
_LONGEST_HOLD_MS, _RELEARNING_CLICKS = HOUR_MS, 1000


class Gates:
    def __init__(self, model: ModelState, standing: dict[str, float], *, are_on: bool, waits_for_labels: bool) -> None:
        self._model, self._are_on, self._waits_for_labels = model, are_on, waits_for_labels
        self._notes = np.zeros(_NOTES, _NOTE)
        self._standing = np.array([tuple(standing.get(name, 0) for name in _names())], _STANDING)

    @property
    def outage_since_ms(self) -> int | None:
        (totals,) = self._model.totals
        return int(totals["outage_from_ms"][0]) if totals["is_out"] else None

    def see(self, instances: Array, predictions: Array) -> None:
        """Takes what `Learner.learn` gave."""
        _see(self._standing, self._notes, self._model.totals, instances, predictions)

    def standing(self) -> dict[str, float]:
        """For the manifest. With the gates' own state come the figures of outages, for whoever watches."""
        unlearned = Unlearned.of(self._model, self._waits_for_labels).impressions
        shown = {"outages": float(self._model.totals["outages"][0]), "unlearned": float(unlearned)}
        if self.outage_since_ms is not None:
            shown["outage_since_ms"] = float(self.outage_since_ms)
        return shown | dict(zip(_names(), self._standing[0].tolist(), strict=True))

    def note_repair(self, clicks: int) -> None:
        self._standing["mended_at_clicks"] = clicks + _RELEARNING_CLICKS

    def judge(self, clicks: int) -> str | None:
        """Why the model as it is now, having had that many clicks in all, is not to be served."""
        (state,), (totals,) = self._standing, self._model.totals
        if totals["outage_to_ms"][0] != state["outage_ms"]:
            state["outage_ms"], state["outage_clicks"] = totals["outage_to_ms"][0], clicks
        if clicks < state["mended_at_clicks"]:
            return (
                "Some weights were not finite, and were reset. It is held while it relearns, for "
                f"{state['mended_at_clicks'] - clicks:,.0f} more clicks. `pctr model rewind` or `import` is quicker."
            )
        if self._are_on and (reason := self._silence() or self._worse() or self._miscalibrated(clicks)):
            return reason
        self._note_release()
        return None

    def _note_release(self) -> None:
        (state,) = self._standing
        state["good_ms"] = state["now_ms"]
        if figures := self._figures():
            level, rate = figures
            if state["anchor"] <= 0 or _apart(level, rate) <= max(_CALIBRATED, _apart(state["anchor"], rate)):
                state["anchor"] = level

    def _silence(self) -> str | None:
        """Only a method that learns its impressions at once is harmed."""
        (totals,) = self._model.totals
        if self._waits_for_labels or not clicks_are_overdue(totals):
            return None
        return (
            f"Clicks have stopped: impressions go on, and {totals['usual_rate']:.2%} or more are usually clicked. "
            "Check the click logger."
        )

    def _worse(self) -> str | None:
        (state,) = self._standing
        if state["lifts"] < _FEWEST_CLICKS:
            return None
        lift = state["lift_sum"] / state["lifts"]
        error = math.sqrt(max(0, state["lift_squares"] / state["lifts"] - lift**2) / state["lifts"])
        if lift + _LIFT_ERRORS * error >= _WORST_LIFT:
            return None
        return (
            f"It predicts worse than a constant would: it gave the last {state['lifts']:,.0f} clicked ads "
            f"{math.exp(lift):.2g} times its mean prediction."
        )

    def _miscalibrated(self, clicks: int) -> str | None:
        """Only if an earlier version is nearer: after a real change of rate, the newest is the best that there is."""
        (state,) = self._standing
        if not (figures := self._figures()) or state["anchor"] <= 0:
            return None
        level, rate = figures
        has_learned_outage = state["outage_ms"] and not self._waits_for_labels
        is_relearning = has_learned_outage and (
            abs(state["now_ms"] - state["outage_ms"]) < _LONGEST_HOLD_MS
            or clicks < state["outage_clicks"] + _RELEARNING_CLICKS
        )
        margin = _MISCALIBRATED_AFTER_OUTAGE if is_relearning else _MISCALIBRATED
        chance = _RATE_ERRORS / math.sqrt(state["clicks"])
        if _apart(level, rate) <= margin + max(chance, _apart(state["anchor"], rate)):
            return None
        if not is_relearning and abs(state["now_ms"] - state["good_ms"]) > _LONGEST_HOLD_MS:
            state["anchor"] = level
            return None
        return (
            f"It is miscalibrated: it predicts {level:.2%} on average, and the click rate is {rate:.2%}. "
            f"An earlier version predicted {state['anchor']:.2%}."
        )

    def _figures(self) -> tuple[float, float] | None:
        """The window's mean prediction and click rate, if it holds enough."""
        (state,) = self._standing
        if state["clicks"] < _FEWEST_CLICKS or min(state["shown"], state["noted"], state["predicted"]) <= 0:
            return None
        return state["predicted"] / state["noted"], state["clicks"] / state["shown"]


def _names() -> tuple[str, ...]:
    return _STANDING.names or ()


def _apart(one: float, other: float) -> float:
    return abs(math.log(one) - math.log(other))


@kernel
def _see(standing: Array, notes: Array, totals: Array, instances: Array, predictions: Array) -> None:
    state, outages = standing[0], totals[0]
    for row in range(len(instances)):
        instance = instances[row]
        note = notes[instance.key & _NOTES - 1]
        if instance.kind == SERVED:
            if predictions[row] > 0 and abs(instance.time - note.time) > _NOTE_KEPT_MS:
                note.key, note.time, note.pctr, note.lift = instance.key, instance.time, predictions[row], np.nan
        elif instance.kind == NEGATIVE:
            if instance.time != state.now_ms:
                _close_instant(state, instance.time, is_in_outage(outages, int(state.now_ms)))
            state.new_shown += 1
            if note.key == instance.key and note.pctr > 0:
                state.new_noted += 1
                state.new_predicted += note.pctr
                state.mean_pctr += (note.pctr - state.mean_pctr) / (_MEAN_ADS if state.mean_pctr else 1)
                note.lift = math.log(note.pctr / state.mean_pctr)
        elif instance.kind == POSITIVE and not is_in_outage(outages, instance.time):
            state.new_clicks += 1
            if note.key == instance.key and math.isfinite(note.lift):
                kept = 1 - 1 / _LIFT_CLICKS
                state.lifts = state.lifts * kept + 1
                state.lift_sum = state.lift_sum * kept + note.lift
                state.lift_squares = state.lift_squares * kept + note.lift**2


@inline
def _close_instant(state: Record, now_ms: int, in_outage: bool) -> None:
    """Through an outage the click rate stays as it was, while the mean prediction moves on."""
    expected = state.new_shown * state.clicks / max(state.shown, 1)
    kept = 1 / (1 + min(expected / _WINDOW_CLICKS, abs(now_ms - state.now_ms) / _WINDOW_MS))
    state.noted = state.noted * kept + state.new_noted
    state.predicted = state.predicted * kept + state.new_predicted
    if not in_outage:
        state.shown = state.shown * kept + state.new_shown
        state.clicks = state.clicks * kept + state.new_clicks
    state.now_ms = now_ms
    state.new_shown = state.new_clicks = state.new_noted = state.new_predicted = 0.0
