"""Finds, for each sampled callback, the ad that it belongs to or else the one that it was most likely meant for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.config.limits import MAX_TIME_MS
from pipeline.config.targets import DEFAULT_TARGET
from pipeline.evaluation.exports.columns import Column
from pipeline.evaluation.validation.fingerprints import fingerprints
from pipeline.evaluation.validation.sample import Ids, SampledEvent
from pipeline.evaluation.validation.spellings import UNRELATED, Difference, differences
from pipeline.native.kernels import Array
from pipeline.times import FOREVER, MINUTE_MS
from pipeline.types.ads import text_spans
from pipeline.types.instances import NEGATIVE, SERVED, Instances

_EXACT, _LOOSE, _BUT_USER, _BUT_AD, _REQUEST_ALONE, _BUT_REQUEST = _WAYS = range(6)
"""The ways to look up a callback, from the most reliable to the least."""
_SAME_VISIT_MS = 10 * MINUTE_MS
"""A user sees an ad in many requests, so a match on just the user and the ad counts only within this time."""


class Match(NamedTuple):
    """A callback, with the ad that it belongs to or was probably meant for, if one was found."""

    callback: SampledEvent
    ad: Ids | None = None
    request_ms: int = 0
    differences: Sequence[Difference] = ()
    is_shown: bool = False

    @property
    def delay_ms(self) -> int:
        return self.callback.time_ms - self.request_ms


class _Nearest:
    """Finds, for each of some keys and times, the ad with that key that was requested nearest to that time."""

    def __init__(self, keys: Array, times: Array) -> None:
        self._keys, ranks = np.unique(keys, return_inverse=True)
        self._ranks, self._times = ranks, times
        self.request_ms = np.full(len(keys), FOREVER)
        self.ids: dict[int, list[bytes]] = {}

    def see(self, keys: Array, times: Array, text: Array, starts: Array, ends: Array) -> None:
        ranks = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        hits = np.flatnonzero(self._keys[ranks] == keys)
        if not len(hits):
            return
        # There are few enough keys for a rank and a time to share one integer.
        line = ranks[hits] * (MAX_TIME_MS + 1) + times[hits]
        hits, line = hits[np.argsort(line, kind="stable")], np.sort(line)
        asking = np.flatnonzero(np.isin(self._ranks, ranks[hits]))
        wanted_ms = self._times[asking]
        after = np.searchsorted(line, self._ranks[asking] * (MAX_TIME_MS + 1) + wanted_ms)
        for ads in hits[np.maximum(after - 1, 0)], hits[np.minimum(after, len(hits) - 1)]:
            better = ranks[ads] == self._ranks[asking]
            better &= np.abs(times[ads] - wanted_ms) < np.abs(self.request_ms[asking] - wanted_ms)
            self.request_ms[asking[better]] = times[ads[better]]
            for index, ad in zip(asking[better].tolist(), ads[better].tolist(), strict=True):
                spans = zip(starts[:, ad].tolist(), ends[:, ad].tolist(), strict=True)
                self.ids[index] = [text[start:end].tobytes() for start, end in spans]

    def ad(self, index: int) -> Ids:
        return Ids(*map(bytes.decode, self.ids[index]))


class AdSearch:
    def __init__(self, callbacks: Sequence[SampledEvent], label_window_ms: int) -> None:
        self._callbacks, self._window_ms = callbacks, label_window_ms
        ids = Column.of([text.encode() for callback in callbacks for text in callback.ids])
        keys = _keys(ids.data, ids.starts.reshape(-1, 3).T, ids.ends.reshape(-1, 3).T)
        times = np.array([callback.time_ms for callback in callbacks], np.int64)
        self._served, self._shown = [_Nearest(each, times) for each in keys], _Nearest(keys[_EXACT], times)

    def see(self, instances: Instances) -> None:
        """Call this with every batch of instances that the join makes."""
        rows, text = instances.rows, instances.heap.view(np.uint8)
        for kind, ways in ((SERVED, self._served), (NEGATIVE, [self._shown])) if self._callbacks else ():
            chosen = (rows["kind"] == kind) & (rows["target"] == DEFAULT_TARGET)
            spans, times = text_spans(instances.heap, rows["place"][chosen]), rows["request_time"][chosen]
            for nearest, keys in zip(ways, _keys(text, *spans), strict=False):
                nearest.see(keys, times, text, *spans)

    def matches(self) -> list[Match]:
        return [self._match(index, callback) for index, callback in enumerate(self._callbacks)]

    def _match(self, index: int, callback: SampledEvent) -> Match:
        guesses = []
        for way in _WAYS:
            if index not in (nearest := self._served[way]).ids:
                continue
            ad, request_ms = nearest.ad(index), int(nearest.request_ms[index])
            if ad == callback.ids:
                is_shown = abs(int(self._shown.request_ms[index]) - callback.time_ms) <= self._window_ms
                return Match(callback, ad, request_ms, is_shown=is_shown)
            guess = Match(callback, ad, request_ms, differences(callback.ids, ad))
            if all(each.misspelling != UNRELATED for each in guess.differences):
                return guess
            if way != _LOOSE and abs(guess.delay_ms) <= (_SAME_VISIT_MS if way == _BUT_REQUEST else self._window_ms):
                guesses.append(guess)
        return guesses[0] if guesses else Match(callback)


def _keys(text: Array, starts: Array, ends: Array) -> list[Array]:
    """Returns the keys for each of _WAYS. The loose key does not depend on which id is in which field."""
    (user, request, ad), loose = fingerprints(text, starts, ends)
    user, ad = 3 * user, 5 * ad
    return [user + request + ad, loose.sum(axis=0), request + ad, user + request, request, user + ad]
