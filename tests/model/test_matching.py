from functools import partial

import numpy as np
import pytest

from pipeline.evaluation.shards import Shards
from pipeline.formats.container import record_type
from pipeline.model.matching import Matcher, MemoryTable
from pipeline.model.metrics import measure
from pipeline.training import scoreboard
from pipeline.types.instances import INSTANCE, NEGATIVE, POSITIVE, SERVED, SESSION_PAIR


def rows_of(kind, keys, target=0):
    """Ads 2n and 2n + 1 are of one request, which is made in hour n."""
    rows = np.zeros(len(keys), INSTANCE)
    rows["kind"], rows["key"], rows["target"] = kind, keys, target
    rows["request"] = rows["key"] // 2
    rows["request_time"] = rows["request"] * 3_600_000
    return rows


@pytest.mark.parametrize(("new_table", "shards"), [(MemoryTable, 1), (partial(Shards, 3), 3)])
def test_each_shown_ad_gets_its_prediction_and_its_targets_label(new_table, shards):
    matcher = Matcher(new_table, record_type(key="i8", pctr="f8"))
    matcher.add(rows_of(SERVED, range(8)), pctr=np.arange(8) / 10)
    for rows in (
        rows_of(NEGATIVE, [5, 4, 99, 2, 1]),
        rows_of(POSITIVE, [4, 99]),
        rows_of(POSITIVE, [1], target=7),
        rows_of(SESSION_PAIR, [2]),
    ):
        matcher.add(rows, pctr=np.empty(0))
    found = [
        (matcher.served[shard]["pctr"][ad], *(matcher.clicked(shard, target)[ad] for target in (0, 7, None)))
        for shard in range(shards)
        for ad in matcher.shown(shard)
    ]
    expected = [(0.5, 0, 0, 0), (0.4, 1, 0, 1), (0.2, 0, 0, 0), (0.1, 0, 1, 1)]
    assert found == (expected if shards == 1 else [expected[index] for index in (3, 2, 0, 1)])


def test_the_scoreboard_takes_late_clicks_and_forgets_what_is_over_a_day_old(monkeypatch):
    monkeypatch.setattr(scoreboard, "_FEWEST_RECENT", 10)
    board, pctr = scoreboard.RecentScoreboard(), np.random.default_rng(0).random(200)
    for keys in np.arange(200).reshape(-1, 20):
        board.add(rows_of(SERVED, keys), pctr[keys])
        board.add(rows_of(NEGATIVE, keys), np.full(20, np.nan))
        board.quality()
        board.add(rows_of(POSITIVE, keys[keys % 3 == 0]), np.full((keys % 3 == 0).sum(), np.nan))
    # The median of the last nine ads is in hour 97, so the day starts with hour 73.
    recent = np.arange(2 * 73, 200)
    assert board.quality() == measure(pctr[recent], recent % 3 == 0, recent // 2)
