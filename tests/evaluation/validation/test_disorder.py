import numpy as np
import pytest

from pipeline.evaluation.validation.disorder import Disorder
from pipeline.join.progress import ProgressTracker
from pipeline.times import NEVER
from tests.support.driver import EPOCH_MS


@pytest.mark.parametrize("gap_ms", [10, 2000, 60_000])
def test_lateness_is_measured_against_the_progress_that_the_live_join_sees(gap_ms):
    times = EPOCH_MS + gap_ms * np.arange(400)
    times[100:150] = np.roll(times[100:150], -10)
    times[250:258] += 10**9
    tracker, progress_ms, lateness = ProgressTracker(0, 0, 0), NEVER, []
    for time_ms in times:
        lateness.append(progress_ms - time_ms)
        tracker.observe(np.array([time_ms]), 0, NEVER, 0)
        progress_ms = max(progress_ms, tracker.progress_ms)

    disorder = Disorder("requests", 0)
    for batch in np.array_split(times, 7):
        disorder.observe(batch)
    assert (disorder.worst_ms, disorder.beyond) == (max(lateness), 10)
    assert disorder.worst_ms == 47 * gap_ms
