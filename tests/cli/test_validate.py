import json
import uuid
from datetime import UTC, datetime
from random import Random

import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.evaluation.validation import sample
from pipeline.evaluation.validation.sample import Ids
from pipeline.evaluation.validation.spellings import UNRELATED, differences
from pipeline.times import HOUR_MS, MINUTE_MS
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from tests.cli.test_replay import summary_of, write
from tests.ingest.parsing import OMIT, Raw, callback, request
from tests.support.driver import EPOCH_MS
from tests.support.traffic import in_order, write_folder

CALLBACKS = IMPRESSIONS, ENGAGEMENTS
END_MS = EPOCH_MS + 600 * MINUTE_MS


def pctr(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def result_of(folder, *flags):
    result = pctr("validate", folder, "--json", *flags)
    found = json.loads(result.stdout)
    assert result.exit_code == (0 if found["ok"] else 1)
    return found


def problems(result):
    return {(each["stream"], each["code"]): each for each in result["findings"] if each["is_problem"]}


def clean_log():
    """A request a minute. Users have long integers for ids, requests UUIDs, and ads small integers."""
    random, log = Random(1), []
    users = [random.randrange(10**18, 9 * 10**18) for _ in range(50)]
    for time_ms in range(EPOCH_MS, END_MS, MINUTE_MS):
        ids = {"user_id": random.choice(users), "request_id": str(uuid.UUID(int=random.getrandbits(128)))}
        ads = random.sample(range(1, 200), 2)
        log.append((REQUESTS, ids | {"timestamp": time_ms, "ads": [{"ad_id": ad} for ad in ads]}))
        for ad in ads:
            log.append((IMPRESSIONS, ids | {"ad_id": ad, "timestamp": time_ms + random.randrange(1000, 3000)}))
            if random.random() < 0.2:
                log.append((ENGAGEMENTS, ids | {"ad_id": ad, "timestamp": time_ms + random.randrange(5000, 50_000)}))
    return in_order(log)


def changed(streams, share=1.0, **changes):
    """A change is given the event. Those that are changed stay where they were."""
    random = Random(2)
    return [
        (stream, event | {name: change(event) for name, change in changes.items()})
        if stream in streams and random.random() < share
        else (stream, event)
        for stream, event in clean_log()
    ]


def without(stream, unwanted):
    return [(of, event) for of, event in clean_log() if not (of == stream and unwanted(event))]


@pytest.fixture
def validated(tmp_path):
    return lambda log, *flags: result_of(write_folder(tmp_path / "events", log), *flags)


def test_a_clean_log_has_its_rates_and_delays_and_nothing_to_say(validated):
    clicks = sum(stream == ENGAGEMENTS for stream, _ in clean_log())
    result = validated(clean_log())
    assert (result["ok"], result["findings"]) == (True, [])
    assert list(result["rates"].values()) == [1, 1, 1, clicks / 1200]
    assert result["delays_ms"]["impressions"]["p50"] == pytest.approx(2000, abs=100)
    assert result["delays_ms"]["engagements"]["p90"] == pytest.approx(45_500, abs=2500)


@pytest.mark.parametrize(("requests", "seed"), [(30, 0), (300, 1), (1500, 2), (1500, 3), (8000, 4)])
def test_simulated_traffic_raises_no_alarm_and_has_the_counts_of_a_replay(tmp_path, requests, seed):
    assert pctr("simulate", tmp_path, "--requests", requests, "--seed", seed).exit_code == 0
    for flags in [], ["--sample-users", "0.5", "--since", "2026-01-06"]:
        result, replayed = result_of(tmp_path, *flags), summary_of(tmp_path, *flags)
        assert [result[name] for name in ("events", "instances")] == [replayed["events"], replayed["instances"]]
        assert {code for _, code in problems(result)} <= (
            {"empty"} if not result["events"]["engagements"]["read"] else set()
        )


def test_an_imported_table_with_hours_for_times_raises_no_alarm(tmp_path):
    random = Random(3)
    rows = [f"141021{row // 200:02},{random.randrange(30)},{int(random.random() < 0.17)}\n" for row in range(3000)]
    (tmp_path / "log.csv").write_text("hour,ad,click\n" + "".join(rows))
    flags = "--time", "hour", "--time-format", "%y%m%d%H", "--ad", "ad", "--click", "click"
    assert pctr("import", tmp_path / "log.csv", "--output", tmp_path / "events", *flags).exit_code == 0
    (note,) = result_of(tmp_path / "events")["findings"]
    assert (note["code"], note["stream"], note["is_problem"]) == ("coarse_times", "requests", False)
    assert "in steps of 1h" in note["what"]


@pytest.mark.parametrize(
    ("field", "respell", "how"),
    [
        ("request_id", str.upper, "letter_case"),
        ("request_id", lambda text: text.replace("-", ""), "punctuation"),
        ("request_id", lambda text: f"v2:{text}", "prefix"),
        ("request_id", lambda text: text[:32], "cut_short"),
        ("request_id", lambda text: text[::-1], "unrelated"),
        ("user_id", lambda number: f"{number} ", "padding"),
        ("user_id", lambda number: int(float(number)), "float"),
        ("user_id", lambda number: str(float(number)), "float"),
        ("user_id", lambda number: f"user_{number}", "prefix"),
        ("user_id", lambda number: f"{number * 31 % 2**64:x}", "unrelated"),
        ("ad_id", lambda number: f"{number:06}", "leading_zeros"),
        ("ad_id", lambda number: f"{number}.0", "float"),
        ("ad_id", lambda number: f"ad{number}", "prefix"),
        ("ad_id", lambda number: 7919 * number + 1, "unrelated"),
    ],
)
def test_an_id_that_differs_between_topics_is_named_with_how_it_differs(validated, field, respell, how):
    result = validated(changed([IMPRESSIONS], **{field: lambda event: respell(event[field])}))
    assert problems(result).keys() == {("impressions", f"ids:{field}:{how}")}
    (finding,) = problems(result).values()
    assert finding["events"] > 0.95 * result["events"]["impressions"]["unmatched"] > 1000
    assert f"impressions.jsonl:1 has {field} " in finding["example"]


def test_three_ids_that_all_differ_are_each_named(validated):
    log = changed(
        [ENGAGEMENTS],
        user_id=lambda event: int(float(event["user_id"])),
        request_id=lambda event: event["request_id"].upper(),
        ad_id=lambda event: f"ad-{event['ad_id']}",
    )
    codes = "ids:user_id:float", "ids:request_id:letter_case", "ids:ad_id:prefix"
    assert problems(validated(log)).keys() == {("engagements", code) for code in codes}


def test_swapped_fields_are_named(validated):
    log = changed([ENGAGEMENTS], user_id=lambda event: event["ad_id"], ad_id=lambda event: event["user_id"])
    assert "user_id and ad_id are swapped" in problems(validated(log))["engagements", "ids:swapped"]["what"]


def test_a_fault_in_a_few_events_is_found_and_counted_from_a_sample(validated, monkeypatch):
    monkeypatch.setattr(sample, "MOST_ADS", 300)
    monkeypatch.setattr("pipeline.storage.event_folder._MOST_LINES", 100)
    result = validated(changed([IMPRESSIONS], 0.03, request_id=lambda event: event["request_id"].upper()))
    assert result["delays_ms"]["impressions"]["sampled"] == 300
    finding = problems(result)["impressions", "ids:request_id:letter_case"]
    assert finding["events"] == result["events"]["impressions"]["unmatched"]
    assert finding["what"].startswith("About ")


@pytest.mark.parametrize(
    ("first", "second"), [("12", "112"), ("r12", "r123"), ("a1", "a10"), ("10", "100"), ("é", "ü")]
)
def test_ids_that_merely_look_alike_are_not_called_one(first, second):
    assert differences(Ids("u", "r", first), Ids("u", "r", second)) == [("ad_id", UNRELATED)]


def shifted(by_ms):
    return lambda event: event["timestamp"] + by_ms


def in_local_time(event):
    return datetime.fromtimestamp(event["timestamp"] / 1000 - 9 * 3600, UTC).strftime("%Y-%m-%d %H:%M:%S")


@pytest.mark.parametrize(
    ("streams", "share", "timestamp", "code", "words"),
    [
        (CALLBACKS, 1, in_local_time, "time_zone", "9h before"),
        (CALLBACKS, 1, shifted(HOUR_MS), "time_zone", "1h after"),
        ([IMPRESSIONS], 0.1, shifted(11 * HOUR_MS // 2), "time_zone", "5.5h after"),
        ([IMPRESSIONS], 1, shifted(-92_000), "clock_offset", "1.5m before"),
        ([ENGAGEMENTS], 1, shifted(17 * MINUTE_MS), "clock_offset", "hardly any within 17"),
        ([IMPRESSIONS], 1, lambda event: event["timestamp"] // MINUTE_MS, "time_unit", "count minutes"),
        (
            [ENGAGEMENTS],
            0.3,
            lambda event: event["timestamp"] + 9 * HOUR_MS + event["ad_id"] * 99_000,
            "outside_window",
            "8h",
        ),
    ],
)
def test_a_fault_of_time_is_named_and_nothing_else_is(validated, streams, share, timestamp, code, words):
    found = problems(validated(changed(streams, share, timestamp=timestamp)))
    assert [found_code for _, found_code in found] == [code] * len(streams)
    assert all(words in each["what"] and ".jsonl:" in each["example"] for each in found.values())


def test_the_window_that_is_advised_matches_the_late_callbacks(validated, tmp_path):
    log = changed(
        [ENGAGEMENTS], 0.3, timestamp=lambda event: event["timestamp"] + 9 * HOUR_MS + event["ad_id"] * 99_000
    )
    window = problems(validated(log))["engagements", "outside_window"]["advice"].split('"')[1]
    assert (
        result_of(tmp_path / "events", "--set", f"join.label_window={window}")["rates"]["engagements_matched"] >= 0.99
    )


def is_late(event):
    return event["timestamp"] > END_MS - 200 * MINUTE_MS


def is_midway(event):
    return 200 * MINUTE_MS < event["timestamp"] - EPOCH_MS < 300 * MINUTE_MS


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (lambda: without(IMPRESSIONS, lambda event: event["ad_id"] % 3 == 0), {"engagements no_impression"}),
        (lambda: without(IMPRESSIONS, is_late), {"impressions missing_period"}),
        (lambda: without(ENGAGEMENTS, is_midway), {"engagements missing_period"}),
        (lambda: without(REQUESTS, is_late), {"impressions other_period", "engagements other_period"}),
        (lambda: without(REQUESTS, is_midway), {"impressions no_request", "engagements no_request"}),
        (lambda: without(REQUESTS, bool), {"requests empty"}),
        (lambda: without(IMPRESSIONS, bool), {"impressions empty"}),
        (lambda: without(ENGAGEMENTS, bool), {"engagements empty"}),
        (list, {"requests empty", "impressions empty", "engagements empty"}),
        (lambda: changed([ENGAGEMENTS], kind=lambda _: "tap"), {"engagements unknown_kind"}),
        (lambda: changed([ENGAGEMENTS], 0.1, kind=lambda _: "Favourite"), {"engagements misspelled_kind"}),
        (lambda: changed([ENGAGEMENTS], 0.1, kind=lambda _: "ad_click"), {"engagements misspelled_kind"}),
        (lambda: changed([ENGAGEMENTS], 0.2, kind=lambda _: "unfavorite"), set()),
        (lambda: clean_log() + without(REQUESTS, bool), {"impressions duplicates", "engagements duplicates"}),
        (
            lambda: clean_log() + [each for each in changed([REQUESTS], timestamp=shifted(9)) if each[0] == REQUESTS],
            {"requests reused_ids"},
        ),
        (
            lambda: without(ENGAGEMENTS, bool) + [(ENGAGEMENTS, e) for of, e in clean_log() if of == IMPRESSIONS],
            {"engagements click_rate"},
        ),
    ],
)
def test_what_is_missing_or_too_many_is_named_and_nothing_else_is(validated, log, expected):
    assert set(map(" ".join, problems(validated(log())))) == expected


def test_a_mapping_applies_and_places_are_still_the_files_own_lines(tmp_path):
    shared = [callback(type="scroll"), callback(type="view"), callback(type="tap", user_id=OMIT, who={"id": "U1"})]
    mapping = "impressions.types=view", "engagements.types=tap", "engagements.user_id=who.id", "requests.arm=bucket"
    folder = write(tmp_path, requests=[request()], impressions=shared, engagements=shared)
    result = result_of(folder, *(f"--set=mapping.{setting}" for setting in mapping))
    found = {each["code"]: each for each in result["findings"]}
    assert found.keys() == {"ids:user_id:letter_case", "unclaimed_type", "unused_path"}
    assert 'engagements.jsonl:3 has user_id "U1"' in found["ids:user_id:letter_case"]["example"]


def test_disorder_is_measured_for_each_file_and_a_stray_time_is_none(validated):
    log = [each for each in clean_log() if each[0] == REQUESTS]
    log[10] = REQUESTS, log[10][1] | {"timestamp": END_MS}
    log[100:150] = log[110:150] + log[100:110]
    result = validated(log + without(REQUESTS, bool))
    assert result["disorder"]["requests.jsonl"] == {
        **{"events": 600, "beyond": 10, "worst_ms": 47 * MINUTE_MS},
        "p99_ms": pytest.approx(43 * MINUTE_MS, rel=0.1),
    }
    assert result["disorder"]["impressions.jsonl"]["beyond"] == 0
    assert ("disorder", False) in [(each["code"], each["is_problem"]) for each in result["findings"]]


def test_rejections_are_grouped_by_reason_with_their_lines(tmp_path):
    impressions = [callback(), b"", *[callback(user_id=OMIT)] * 7, b"{"]
    result = pctr("validate", write(tmp_path, requests=[request()], impressions=impressions, engagements=[callback()]))
    assert result.exit_code == 1
    assert f"7 events rejected in {tmp_path}/impressions.jsonl, as missing:user_id." in result.stdout
    assert "impressions.jsonl:7: user_id is missing.\n  ... and 2 more." in result.stdout
    assert "impressions.jsonl:10: not valid JSON" in result.stdout
    assert result.stdout.endswith("Found 2 problems.\n")


def test_every_spelling_of_an_id_that_the_join_matches_is_no_cause_and_users_text_stays_text(tmp_path):
    impressions = [
        callback(user_id=Raw("7.0"), ad_id=Raw('"\\u00611"')),
        callback(user_id="7", ad_id="a1\x1b[2J\u202e"),
    ]
    folder = write(
        tmp_path, requests=[request(user_id=7)], impressions=impressions, engagements=[callback(kind="\x9b")]
    )
    text = pctr("validate", folder).stdout
    assert "1 of 2 impressions (50.0%): ad_id differs" in text
    assert text.replace("\n", "").isprintable()
