"""The release gates, which say whether a version is fit to serve. They never touch what is learned.

They compare what the model predicted for recent ads with the clicks that arrived meanwhile. Clicks are counted when
they arrive and not by their ads, so the missing labels of the newest ads do not look like miscalibration.
"""

import math

import numpy as np

from pipeline.formats.container import record_type
from pipeline.model.outage import Unlearned, clicks_are_overdue, is_in_outage
from pipeline.model.tables import State
from pipeline.native.kernels import Array, Record, inline, kernel
from pipeline.times import HOUR_MS, MINUTE_MS, SECOND_MS
from pipeline.types.instances import NEGATIVE, POSITIVE, SERVED

_SAMPLE = record_type(key="i8", time="i8", pctr="f4", lift="f4")
_SAMPLES, _SAMPLE_KEPT_MS = 1 << 14, MINUTE_MS
"""A sampled prediction is not overwritten before its click has had time to come."""

_GUARD_STATE = record_type(
    **dict.fromkeys(
        (
            # These count the present instant. They join the window when the next instant's first impression comes.
            *("now_ms", "new_shown", "new_clicks", "new_noted", "new_predicted"),
            # These are the window's decaying sums.
            *("shown", "clicks", "noted", "predicted"),
            # A clicked ad's lift is the logarithm of its prediction over the mean of those around it.
            *("mean_pctr", "lifts", "lift_sum", "lift_squares"),
            # The mean prediction of the best calibrated version that was served lately.
            "anchor",
            # The time of the last version served, the end of the last outage and the click count then, and the click
            # count at which a repaired model may be served again.
            *("good_ms", "outage_ms", "outage_clicks", "mended_at_clicks"),
        ),
        "f8",
    )
)
_KEYS = _GUARD_STATE.names or ()
"""These are stored in manifests, so they must not be renamed."""
_WINDOW_CLICKS, _WINDOW_MS, _FEWEST_CLICKS = 200, 2 * SECOND_MS, 50
_MEAN_ADS, _LIFT_CLICKS = 100, 100

_WORST_LIFT, _LIFT_ERRORS = -0.15, 3.0
_CALIBRATED = math.log(1.1)
_MISCALIBRATED, _MISCALIBRATED_AFTER_OUTAGE, _RATE_ERRORS = math.log(1.3), math.log(1.1), 2.0
_LONGEST_HOLD_MS, _RELEARNING_CLICKS = HOUR_MS, 1000


class Gates:
    def __init__(self, model: State, saved: dict[str, float], *, are_on: bool, waits_for_labels: bool) -> None:
        self._model, self._are_on, self._waits_for_labels = model, are_on, waits_for_labels
        self._samples = np.zeros(_SAMPLES, _SAMPLE)
        self._state = np.array([tuple(saved.get(name, 0) for name in _KEYS)], _GUARD_STATE)

    @property
    def outage_since_ms(self) -> int | None:
        (totals,) = self._model.totals
        return int(totals["outage_from_ms"][0]) if totals["is_out"] else None

    def see(self, instances: Array, predictions: Array) -> None:
        """Takes the rows and predictions that `Learner.learn` returned."""
        _see(self._state, self._samples, self._model.totals, instances, predictions)

    def guard_state(self) -> dict[str, float]:
        """Returns what a manifest stores: the gates' own state, and the outage figures that status reports."""
        unlearned = Unlearned.of(self._model, self._waits_for_labels).impressions
        shown = {"outages": float(self._model.totals["outages"][0]), "unlearned": float(unlearned)}
        if self.outage_since_ms is not None:
            shown["outage_since_ms"] = float(self.outage_since_ms)
        return shown | dict(zip(_KEYS, self._state[0].tolist(), strict=True))

    def note_repair(self, clicks: int) -> None:
        self._state["mended_at_clicks"] = clicks + _RELEARNING_CLICKS

    def judge(self, clicks: int) -> str | None:
        """Returns why the model must not be served now, or None. `clicks` is how many it has learned in all."""
        (state,), (totals,) = self._state, self._model.totals
        if totals["outage_to_ms"][0] != state["outage_ms"]:
            state["outage_ms"], state["outage_clicks"] = totals["outage_to_ms"][0], clicks
        if clicks < state["mended_at_clicks"]:
            return (
                "Some weights were not finite, and were reset. It is held while it relearns, for "
                f"{state['mended_at_clicks'] - clicks:,.0f} more clicks. `pctr model rewind` or `import` is quicker."
            )
        if self._are_on and (reason := self._no_clicks() or self._misranked() or self._miscalibrated(clicks)):
            return reason
        self._note_release()
        return None

    def _note_release(self) -> None:
        (state,) = self._state
        state["good_ms"] = state["now_ms"]
        if figures := self._level_and_rate():
            level, rate = figures
            if state["anchor"] <= 0 or _log_distance(level, rate) <= max(
                _CALIBRATED, _log_distance(state["anchor"], rate)
            ):
                state["anchor"] = level

    def _no_clicks(self) -> str | None:
        """Only a method that learns its impressions at once is harmed by missing clicks."""
        (totals,) = self._model.totals
        if self._waits_for_labels or not clicks_are_overdue(totals):
            return None
        return (
            f"Clicks have stopped: impressions go on, and {totals['usual_rate']:.2%} or more are usually clicked. "
            "Check the click logger."
        )

    def _misranked(self) -> str | None:
        (state,) = self._state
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
        """Holds a version only if an earlier one is nearer. After a real change of rate, the newest is the best."""
        (state,) = self._state
        if not (figures := self._level_and_rate()) or state["anchor"] <= 0:
            return None
        level, rate = figures
        has_learned_outage = state["outage_ms"] and not self._waits_for_labels
        is_relearning = has_learned_outage and (
            abs(state["now_ms"] - state["outage_ms"]) < _LONGEST_HOLD_MS
            or clicks < state["outage_clicks"] + _RELEARNING_CLICKS
        )
        margin = _MISCALIBRATED_AFTER_OUTAGE if is_relearning else _MISCALIBRATED
        chance = _RATE_ERRORS / math.sqrt(state["clicks"])
        if _log_distance(level, rate) <= margin + max(chance, _log_distance(state["anchor"], rate)):
            return None
        if not is_relearning and abs(state["now_ms"] - state["good_ms"]) > _LONGEST_HOLD_MS:
            state["anchor"] = level
            return None
        return (
            f"It is miscalibrated: it predicts {level:.2%} on average, and the click rate is {rate:.2%}. "
            f"An earlier version predicted {state['anchor']:.2%}."
        )

    def _level_and_rate(self) -> tuple[float, float] | None:
        """Returns the window's mean prediction and click rate, if it holds enough clicks."""
        (state,) = self._state
        if state["clicks"] < _FEWEST_CLICKS or min(state["shown"], state["noted"], state["predicted"]) <= 0:
            return None
        return state["predicted"] / state["noted"], state["clicks"] / state["shown"]


def _log_distance(one: float, other: float) -> float:
    return abs(math.log(one) - math.log(other))


@kernel
def _see(states: Array, samples: Array, totals: Array, instances: Array, predictions: Array) -> None:
    state, outages = states[0], totals[0]
    for row in range(len(instances)):
        instance = instances[row]
        sample = samples[instance.key & _SAMPLES - 1]
        if instance.kind == SERVED:
            if predictions[row] > 0 and abs(instance.time - sample.time) > _SAMPLE_KEPT_MS:
                sample.key, sample.time, sample.pctr, sample.lift = (
                    instance.key,
                    instance.time,
                    predictions[row],
                    np.nan,
                )
        elif instance.kind == NEGATIVE:
            if instance.time != state.now_ms:
                _close_instant(state, instance.time, is_in_outage(outages, int(state.now_ms)))
            state.new_shown += 1
            if sample.key == instance.key and sample.pctr > 0:
                state.new_noted += 1
                state.new_predicted += sample.pctr
                state.mean_pctr += (sample.pctr - state.mean_pctr) / (_MEAN_ADS if state.mean_pctr else 1)
                sample.lift = math.log(sample.pctr / state.mean_pctr)
        elif instance.kind == POSITIVE and not is_in_outage(outages, instance.time):
            state.new_clicks += 1
            if sample.key == instance.key and math.isfinite(sample.lift):
                kept = 1 - 1 / _LIFT_CLICKS
                state.lifts = state.lifts * kept + 1
                state.lift_sum = state.lift_sum * kept + sample.lift
                state.lift_squares = state.lift_squares * kept + sample.lift**2


@inline
def _close_instant(state: Record, now_ms: int, in_outage: bool) -> None:
    """Adds an instant to the window. In an outage the click rate stays as it was, while the mean prediction moves."""
    expected = state.new_shown * state.clicks / max(state.shown, 1)
    kept = 1 / (1 + min(expected / _WINDOW_CLICKS, abs(now_ms - state.now_ms) / _WINDOW_MS))
    state.noted = state.noted * kept + state.new_noted
    state.predicted = state.predicted * kept + state.new_predicted
    if not in_outage:
        state.shown = state.shown * kept + state.new_shown
        state.clicks = state.clicks * kept + state.new_clicks
    state.now_ms = now_ms
    state.new_shown = state.new_clicks = state.new_noted = state.new_predicted = 0.0
