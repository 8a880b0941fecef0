"""Runs an experiment on simulated users, who respond to what the auction shows them while the models learn.

The first day is served by the simulator's own ad server, and the published methods are tuned on it. From then on each
tick's requests are auctioned with the models as they stand, and their events go through ingest and the join.

The auctions get the newest weights every five simulated minutes, whereas live that takes seconds.
"""

from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np
from msgspec.structs import replace

from pipeline.config.arms import BINS, ArmSplit
from pipeline.config.settings import DEFAULT_MODEL, Arm, Experiment, Settings
from pipeline.config.streams import STREAMS
from pipeline.config.targets import all_kinds
from pipeline.evaluation.ab.ledger import Accounts, Ledger
from pipeline.evaluation.history import History
from pipeline.evaluation.model_selection import select_models
from pipeline.evaluation.replay import joined
from pipeline.evaluation.simulator import START_MS, WEEK_MS
from pipeline.evaluation.simulator.lines import Event, Sales
from pipeline.evaluation.simulator.market import Market
from pipeline.evaluation.simulator.serving import Served
from pipeline.evaluation.simulator.traffic import Requests
from pipeline.evaluation.spool import Spool
from pipeline.evaluation.tuning.search import Tuning, tune
from pipeline.ingest.parse import parse
from pipeline.ingest.step import Ingest, Selection
from pipeline.model.learner import Learner, ModelSpec
from pipeline.scoring.auction import hold_auctions
from pipeline.system.progress import Advance, ignore
from pipeline.times import DAY_MS, MINUTE_MS
from pipeline.types.counts import Counts
from pipeline.types.events import REQUESTS, Events
from pipeline.types.instances import Instances
from pipeline.types.raw_records import RawRecords

TICK_MS = 5 * MINUTE_MS
OPENING_MS = START_MS + DAY_MS
"""When the warm-up ends and the auctions begin."""
_WRITTEN_MS = START_MS + 2 * WEEK_MS
_BASELINE = "random-pointwise"


def with_published_arms(settings: Settings, random_share: float) -> Settings:
    """Adds the paper's three arms and one for the default model, each with a quarter of the users."""
    settings, models = select_models(settings, f"pointwise,combined,{DEFAULT_MODEL}")
    arms = {_BASELINE: Arm(model="pointwise", random_share=random_share)} | {name: Arm(model=name) for name in models}
    size = BINS // len(arms)
    arms = {name: replace(arm, bins=f"{n * size}-{(n + 1) * size - 1}") for n, (name, arm) in enumerate(arms.items())}
    return replace(settings, arms=arms, experiment=Experiment(name=settings.experiment.name, baseline=_BASELINE))


class ClosedLoop:
    def __init__(
        self,
        settings: Settings,
        requests: int,
        seed: int,
        on_events: Callable[[list[Event]], None] = ignore,
        advance: Advance = ignore,
    ) -> None:
        """`on_events` is called with every event that is logged, and `advance` counts the requests."""
        self._settings, self._on_events, self._advance = settings, on_events, advance
        self._market = Market(requests, seed, START_MS, WEEK_MS, settings.slots)
        self._split = ArmSplit(settings)
        self._ledger = Ledger(Selection(since_ms=OPENING_MS), settings.join.label_window)
        self._learners: dict[str, Learner] = {}
        self._warmup, self._tuning = Spool(), Tuning(settings, {}, [])

    def run(self) -> tuple[Accounts, Tuning]:
        """Returns the accounts after the warm-up, with the default model's predictions, and the result of tuning."""
        with closing(self._warmup):
            for instances in joined(self._settings, self._batches(), Counts()):
                (self._learn if self._learners else self._warmup.add)(instances)
        return self._ledger.accounts(), self._tuning

    def _batches(self) -> Iterator[tuple[Events, int]]:
        market, ingest = self._market, Ingest(all_kinds(self._settings), Selection(), Counts())
        for asked in market.ticks(TICK_MS):
            if asked.end_ms <= OPENING_MS:
                served, sales = market.serve_without_a_model(asked), None
            else:
                if not self._learners:
                    self._open()
                served, sales = self._auction(asked)
            market.show(asked, served)
            events = [*market.encoder.requests(asked, served, sales), *market.callbacks_before(asked.end_ms)]
            yield self._ingested(ingest, events), market.settled_by(asked.end_ms)
            self._advance(len(asked.user))
        yield self._ingested(ingest, market.callbacks_before(_WRITTEN_MS)), _WRITTEN_MS

    def _ingested(self, ingest: Ingest, events: list[Event]) -> Events:
        self._on_events(events)
        parts = []
        for stream, name in enumerate(STREAMS):
            if lines := [line for _, kind, _, line in events if kind == name]:
                texts = RawRecords.of(lines)
                parts += [ingested.events for ingested in ingest.step(texts, stream, _WRITTEN_MS)]
                if stream == REQUESTS:
                    self._ledger.add_requests(texts, _WRITTEN_MS)
        batch = Events.of(parts)
        return batch.take(np.arange(len(batch.rows)))

    def _open(self) -> None:
        names = list(dict.fromkeys([DEFAULT_MODEL, *(arm.model for arm in self._settings.arms.values())]))
        warmup = self._warmup
        history = History(warmup, lambda: warmup, start_ms=START_MS, scored_from_ms=OPENING_MS, counts=Counts())
        self._tuning = tune(history, self._settings, names)
        self._learners = {name: Learner(ModelSpec.of(self._tuning.settings, name)) for name in names}
        for instances in warmup:
            self._learn(instances)

    def _learn(self, instances: Instances) -> None:
        for name, learner in self._learners.items():
            learned = learner.learn(instances)
            if name == DEFAULT_MODEL:
                self._ledger.add_instances(*learned, instances.heap)

    def _auction(self, asked: Requests) -> tuple[Served, Sales]:
        slots, each = self._settings.slots, asked.candidates.shape[1]
        terms = [self._split.terms_of(f"u{user}") for user in asked.user.tolist()]
        slot, price, pctr = np.full(asked.candidates.size, -1), *np.zeros((2, asked.candidates.size))
        bodies = self._market.calls(asked)
        for parsed in parse(RawRecords.of(bodies), REQUESTS, _WRITTEN_MS) if bodies else ():
            theirs = terms[parsed.first : parsed.first + len(parsed.verdicts)]
            for arm in dict.fromkeys(theirs):
                in_arm = np.array([one == arm for one in theirs])
                winners, pctrs = hold_auctions(self._learners[arm.model], parsed.events_of(in_arm), arm, slots)
                won = parsed.first * each + np.flatnonzero(np.repeat(in_arm, each))[winners.candidates]
                slot[won], price[won], pctr[won] = winners.slots, winners.prices, pctrs
        won = np.flatnonzero(slot >= 0)
        won = won[np.lexsort((slot[won], won // each))]
        served = Served(won // each, asked.candidates.reshape(-1)[won], np.array(slots)[slot[won]])
        return served, Sales([one.arm for one in terms], price[won], pctr[won])
