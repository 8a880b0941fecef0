import numpy as np
import pytest

from pipeline.config.settings import Join
from pipeline.join.behind import LagDetector
from pipeline.join.progress import SOURCE, ProgressTracker
from pipeline.times import DAY_MS, FOREVER, NEVER
from pipeline.types.events import IMPRESSIONS, REQUESTS
from tests.support.driver import EPOCH_MS


@pytest.mark.parametrize(
    ("every_s", "backlogged", "is_waited_for"),
    [(1, None, False), (6, None, False), (1, (IMPRESSIONS, 1), False), (1, (REQUESTS, 0), True)],
    ids=["steady", "sparse", "beside a backlog", "in a backlog of its own"],
)
def test_a_partition_that_stays_a_day_behind_is_not_waited_for(every_s, backlogged, is_waited_for):
    detector = LagDetector(Join())
    for second in range(31):
        walls_ms = [EPOCH_MS + 1000 * (second - second % every_s), *[EPOCH_MS + 1000 * second] * 3]
        times_ms = [walls_ms[0] - DAY_MS, *walls_ms[1:]]
        sources = [
            ProgressTracker(REQUESTS, number, second, time_ms, time_ms, time_ms, wall_ms)
            for number, (time_ms, wall_ms) in enumerate(zip(times_ms, walls_ms, strict=True))
        ]
        detector.judge(sources, set(), {backlogged} if backlogged and second % 4 == 0 else set())
    row = dict(zip(SOURCE.names, detector.row_of(sources[0], NEVER), strict=True))
    assert (row["progress_ms"] != FOREVER) == is_waited_for


def test_a_dozen_events_from_a_fast_clock_are_not_trusted_once_sparse_traffic_draws_near():
    source = ProgressTracker(IMPRESSIONS, 0, 0)
    for minute in range(0, 120, 2):
        time_ms = EPOCH_MS + minute * 60_000
        source.observe(np.array([time_ms]), EPOCH_MS, NEVER, 1000)
        if minute == 80:
            source.observe(np.full(12, time_ms + 50 * 60_000), EPOCH_MS, NEVER, 1000)
        assert source.reach_ms <= time_ms
