import random

import pytest

from pipeline.times import DAY_MS, now_ms, parse_time
from pipeline.types.events import IMPRESSIONS
from tests.ingest.parsing import Raw, callback, events_of


def test_a_person_and_an_event_mean_the_same_by_a_number():
    draw = random.Random(1)
    for _ in range(200):
        seconds = draw.randrange(10**9, 1_790_000_000)
        text = f"{seconds}{draw.choice(['', '.5', '.0005', '123', '123.5', '123500', '123456789'])}"
        assert parse_time(text) == events_of(callback(timestamp=Raw(text)), IMPRESSIONS).rows["time"][0], text


def test_a_person_may_also_give_a_date_or_an_age():
    assert (parse_time("0"), parse_time("1.7e12")) == (0, 1_700_000_000_000)
    assert parse_time("1970-01-03") == parse_time("1970-01-03T01:00+01:00") == 2 * DAY_MS
    assert now_ms() - 7 * DAY_MS <= parse_time("7d") <= now_ms() - 7 * DAY_MS


@pytest.mark.parametrize(
    "text",
    [
        "2026",
        "260105",
        "2026010509",
        "20260105",
        "202601050930",
        "20260105093000",
        "2026-13-01",
        "2026-W02",
        "soon",
        "",
    ],
)
def test_what_is_no_time_or_could_be_two_is_refused(text):
    with pytest.raises(ValueError, match="is not a time"):
        parse_time(text)
