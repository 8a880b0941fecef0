"""A simulated world for any ad server to serve. It makes requests, is told what was sent, and sends callbacks."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.config.settings import Join
from pipeline.evaluation.simulator.audience import Audience
from pipeline.evaluation.simulator.callbacks import Reports, report
from pipeline.evaluation.simulator.lines import Event, EventEncoder
from pipeline.evaluation.simulator.serving import Served, serve
from pipeline.evaluation.simulator.traffic import Requests, Traffic
from pipeline.evaluation.simulator.users import MAX_SKEW_MS
from pipeline.evaluation.simulator.world import World

_DEFAULT_WORLD = World()
_LABEL_WINDOW_MS = Join().label_window
_PILOT_REQUESTS = 16_000


class Market:
    def __init__(
        self,
        requests: int,
        seed: int,
        start_ms: int,
        duration_ms: int,
        slots: Sequence[int],
        world: World = _DEFAULT_WORLD,
    ) -> None:
        world_rng, pilot_rng, traffic_rng, self._serving_rng, self._response_rng = np.random.default_rng(seed).spawn(5)
        self._world, self._slots, self._start_ms = world, slots, start_ms
        self._traffic = traffic = Traffic(world_rng, world, world.population(requests), start_ms, duration_ms)
        self._audience = Audience(world_rng, world, traffic.users, traffic.ads, top_position=min(slots))
        pilots = traffic.draw(pilot_rng, _PILOT_REQUESTS)
        self._audience.calibrate((pilot, serve(pilot_rng, world, traffic, pilot, slots)) for pilot in pilots)
        self.encoder = EventEncoder(traffic.users, traffic.ads)
        self.blocks = traffic.draw(traffic_rng, requests)
        """Yields all the requests, once. Use either this or `ticks`."""
        self._unsent: list[Event] = []

    def ticks(self, tick_ms: int) -> Iterator[Requests]:
        """Yields the requests of each period of `tick_ms` in turn, until the last request."""
        end_ms, waiting = self._start_ms + tick_ms, None
        for block in self.blocks:
            waiting = waiting.followed_by(block) if waiting else block
            while end_ms <= block.end_ms:
                due, waiting = waiting.split(end_ms)
                yield due
                end_ms += tick_ms
        if waiting and len(waiting.user):
            yield waiting._replace(end_ms=end_ms)

    def calls(self, block: Requests) -> list[bytes]:
        """Returns the body of each request's call to the auction."""
        count, each = block.candidates.shape
        ads = block.candidates.reshape(-1)
        candidates = Served(np.repeat(np.arange(count), each), ads, np.full(len(ads), self._slots[0]))
        return [line for *_, line in self.encoder.requests(block, candidates)]

    def serve_without_a_model(self, block: Requests) -> Served:
        return serve(self._serving_rng, self._world, self._traffic, block, self._slots)

    def reports(self, block: Requests, served: Served, label_window_ms: int = _LABEL_WINDOW_MS) -> Reports:
        reactions = self._audience.react(self._response_rng, block, served)
        return report(self._response_rng, self._world, self._traffic.users, block, served, reactions, label_window_ms)

    def show(self, block: Requests, served: Served) -> None:
        """Lets people react to the ads, and queues their callbacks for `callbacks_before`."""
        for event in self.encoder.callbacks(block, served, self.reports(block, served)):
            heapq.heappush(self._unsent, event)

    def callbacks_before(self, time_ms: int) -> list[Event]:
        """Removes and returns the queued callbacks before a time, in time order."""
        due = []
        while self._unsent and self._unsent[0][0] < time_ms:
            due.append(heapq.heappop(self._unsent))
        return due

    @staticmethod
    def settled_by(end_ms: int) -> int:
        """Returns the latest time at which no request from `end_ms` on has an event, allowing for slow clocks."""
        return end_ms - MAX_SKEW_MS - 1
