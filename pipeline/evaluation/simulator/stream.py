"""Runs a simulation, and yields its events in time order."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from pipeline.config.settings import Settings
from pipeline.evaluation.simulator.lines import Event
from pipeline.evaluation.simulator.market import Market
from pipeline.evaluation.simulator.truth import Truth
from pipeline.evaluation.simulator.world import World
from pipeline.times import DAY_MS, MINUTE_MS

START_MS = 1_767_571_200_000
"""This is Monday 2026-01-05, at midnight UTC."""
WEEK_MS = 7 * DAY_MS

_DEFAULTS = Settings()
_DEFAULT_WORLD = World()
_timestamp = itemgetter(0)


class Slice(NamedTuple):
    """The events of a period, of which there may be none."""

    end_ms: int
    events: list[Event]
    """The events before `end_ms` that no earlier slice held, in time order."""
    truth: Truth
    """The truth about this slice's requests, whose callbacks may be in other slices."""


class _Block(NamedTuple):
    events: Iterable[Event]
    truth: Truth
    complete_until_ms: int


def simulate(
    requests: int,
    seed: int = 0,
    start_ms: int = START_MS,
    duration_ms: int = WEEK_MS,
    slots: Sequence[int] = _DEFAULTS.slots,
    *,
    slice_ms: int = 10 * MINUTE_MS,
    label_window_ms: int = _DEFAULTS.join.label_window,
    world: World = _DEFAULT_WORLD,
) -> Iterator[Slice]:
    """Simulates exactly `requests` requests within the duration. Slices go on past it until the last callback.

    The events depend neither on `slice_ms` nor on `label_window_ms`, which only defines the truth's label.
    """
    if min(requests, duration_ms, slice_ms, len(slots)) < 1:
        raise ValueError("a simulation needs at least one request, one slot, and a positive duration and slice")
    market = Market(requests, seed, start_ms, duration_ms, slots, world)

    def blocks() -> Iterator[_Block]:
        for block in market.blocks:
            served = market.serve_without_a_model(block)
            reports = market.reports(block, served, label_window_ms)
            events = chain(market.encoder.requests(block, served), market.encoder.callbacks(block, served, reports))
            yield _Block(events, Truth.of(block, served, reports), market.settled_by(block.end_ms) + 1)

    return _slices(blocks(), start_ms, slice_ms)


def _slices(blocks: Iterator[_Block], start_ms: int, slice_ms: int) -> Iterator[Slice]:
    events: list[Event] = []
    truth = Truth.empty()
    end_ms = start_ms

    def next_slice() -> Slice:
        nonlocal end_ms, truth
        end_ms += slice_ms
        due = events[: bisect_left(events, end_ms, key=_timestamp)]
        del events[: len(due)]
        due_truth, truth = truth.split(end_ms)
        return Slice(end_ms, due, due_truth)

    for block in blocks:
        events.extend(block.events)
        events.sort(key=_timestamp)
        truth = Truth.concatenate([truth, block.truth])
        while end_ms + slice_ms <= block.complete_until_ms:
            yield next_slice()
    while events:
        yield next_slice()
