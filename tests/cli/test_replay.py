import gzip
import json
import math
import re
from collections import Counter
from datetime import datetime, timedelta, timezone
from random import Random

import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.config.streams import STREAMS
from pipeline.storage.compression import zstd
from pipeline.times import HOUR_MS
from tests.ingest.parsing import NOW_MS, OMIT, callback, request


def run(folder, *flags):
    arguments = ["replay", folder, "--set", "models.default.bits=16", *flags]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def summary_of(folder, *flags):
    result = run(folder, "--json", *flags)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def objects_in(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def write(folder, **lines):
    for stream in STREAMS:
        (folder / f"{stream}.jsonl").write_bytes(b"".join(line + b"\n" for line in lines.get(stream, [])))
    return folder


@pytest.fixture
def story(tmp_path):
    """A user clicks the first of two ads, and an hour later passes over a third."""
    later = {"request_id": "r2", "timestamp": NOW_MS + HOUR_MS}
    return write(
        tmp_path,
        requests=[request(ads=[{"ad_id": "a1"}, {"ad_id": 2}]), request(**later)],
        impressions=[callback(), callback(), callback(ad_id=2), callback(ad_id="lost"), callback(**later)],
        engagements=[callback(timestamp=NOW_MS + 9000), callback(kind="Dismiss")],
    )


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("week")
    assert CliRunner().invoke(main, ["simulate", str(folder), "--requests", "5000"]).exit_code == 0
    return folder


def test_the_summary_puts_every_event_in_one_count(story):
    summary, none = summary_of(story), dict.fromkeys(["duplicate", "unmatched", "ignored", "rejected"], 0)
    assert summary["events"] == {
        "requests": none | {"read": 2, "used": 2},
        "impressions": none | {"read": 5, "used": 3, "duplicate": 1, "unmatched": 1},
        "engagements": none | {"read": 2, "used": 1, "ignored": 1},
    }
    assert summary["instances"] == {"negative": 3, "positive": 1, "session_pair": 1, "pseudo_pair": 1}
    assert summary["ignored_kinds"] == {"dismiss": 1}
    assert summary["models"]["default"].keys() >= {"nrig", "rig", "auc", "log_loss", "calibration", "checksum"}


def test_without_json_the_summary_is_for_people(story):
    text = run(story).stdout
    assert "Instances: 3 negative, 1 positive, 1 session_pair, 1 pseudo_pair" in text
    assert f"checksum {summary_of(story)['models']['default']['checksum']}" in text


def test_instances_are_written_in_the_order_that_they_are_learned(story):
    summary_of(story, "--instances", story / "out")
    instances, first = objects_in(story / "out"), {"request_id": "r1", "ad_id": "a1"}
    assert [each.get("label", each["kind"]) for each in instances] == [0, 0, 1, "session_pair", 0, "pseudo_pair"]
    assert instances[2] == {"kind": "single", "label": 1, "timestamp": NOW_MS + 9000, "user_id": "u1", **first}
    assert instances[3] == {
        "kind": "session_pair",
        "weight": 1,
        "timestamp": NOW_MS + 9000,
        "user_id": "u1",
        "clicked": first,
        "skipped": {"request_id": "r1", "ad_id": "2"},
    }


def test_predictions_include_the_warm_up_and_give_the_summarys_log_loss(week, tmp_path):
    summary_of(week, "--predictions", tmp_path / "out")
    lines, model = objects_in(tmp_path / "out"), summary_of(week, "--warmup", "0s")["models"]["default"]
    losses = [-math.log(line["pctr"] if line["label"] else 1 - line["pctr"]) for line in lines]
    assert (len(lines), sum(losses) / len(lines)) == (model["shown"], pytest.approx(model["log_loss"]))
    assert lines[0].keys() == {"model", "user_id", "request_id", "ad_id", "pctr", "label"}


@pytest.mark.parametrize(("warmup", "shown"), [("0s", 3), ("1ms", 1), ("1h", 1), ("61m", 0)])
def test_the_warm_up_is_learned_but_not_scored(story, warmup, shown):
    model = summary_of(story, "--warmup", warmup)["models"]["default"]
    assert (model["shown"], model["checksum"]) == (shown, summary_of(story)["models"]["default"]["checksum"])
    assert (model["nrig"] is None) == (shown < 3)


@pytest.mark.parametrize(
    ("flags", "impressions"),
    [
        (["--since", NOW_MS], 5),
        (["--since", NOW_MS + 1], 1),
        (["--since", NOW_MS // 1000 + 3600], 1),
        (["--until", "2026-09-21T15:13:20Z"], 4),
        (["--until", "2026-09-21T15:13:20.001Z"], 5),
        (["--since", "2026-09-21", "--until", "2026-09-22"], 5),
    ],
)
def test_a_time_range_includes_its_start_and_not_its_end(story, flags, impressions):
    assert summary_of(story, *flags)["events"]["impressions"]["read"] == impressions


def test_a_sample_of_users_keeps_all_the_instances_of_each(week, tmp_path):
    def by_user(*flags):
        summary_of(week, "--instances", tmp_path / "out", *flags)
        return Counter(instance["user_id"] for instance in objects_in(tmp_path / "out"))

    everyone, sample = by_user(), by_user("--sample-users", 0.3)
    assert 0.15 < len(sample) / len(everyone) < 0.45
    assert sample.items() <= everyone.items()


def test_the_counts_are_the_simulators(week):
    summary, truth = summary_of(week), json.loads((week / "simulation.json").read_text())
    assert {stream: counts.pop("read") for stream, counts in summary["events"].items()} == truth["events"]
    assert {stream: sum(counts.values()) for stream, counts in summary["events"].items()} == truth["events"]
    assert (summary["instances"]["negative"], summary["instances"]["positive"]) == (truth["shown"], truth["clicks"])
    assert summary["models"]["default"]["shown"] == truth["best"]["shown"]


def shuffled(text):
    lines = text.splitlines(keepends=True)
    return b"".join(Random(0).sample(lines, len(lines)))


def respelled(text):
    return b"\n".join(json.dumps(json.loads(line), sort_keys=True).encode() for line in text.splitlines())


def with_times(spell):
    return lambda text: re.sub(rb'(?<="timestamp":)\d+', lambda found: spell(int(found[0])).encode(), text)


FORMS = {
    "seconds": ("", with_times(lambda ms: f"{ms // 1000}.{ms % 1000:03}")),
    "nanoseconds": ("", with_times(lambda ms: f"{ms}000000")),
    "microseconds in quotes": ("", with_times(lambda ms: f'"{ms}000"')),
    "RFC 3339": ("", with_times(lambda ms: f'"{datetime.fromtimestamp(ms / 1000, timezone(timedelta(hours=-3)))}"')),
    "gzip": (".gz", lambda text: gzip.compress(text, 1)),
    "zstd in frames": (".zst", lambda text: zstd.compress(text[:1000]) + zstd.compress(text[1000:])),
    "byte-order mark": ("", lambda text: b"\xef\xbb\xbf" + text),
    "CRLF": ("", lambda text: text.replace(b"\n", b"\r\n")),
    "blank lines": ("", lambda text: b"\xef\xbb\xbf\n" + text.replace(b"\n", b"\n\n \t\n")),
    "shuffled": ("", shuffled),
    "respelled, with no last newline": ("", respelled),
}


@pytest.mark.parametrize(("suffix", "change"), FORMS.values(), ids=FORMS)
def test_the_form_of_the_files_changes_no_count_and_no_weight(week, tmp_path, suffix, change):
    for stream in STREAMS:
        (tmp_path / f"{stream}.jsonl{suffix}").write_bytes(change((week / f"{stream}.jsonl").read_bytes()))
    assert summary_of(tmp_path) == summary_of(week)


def test_a_rejected_line_is_reported_by_file_and_line_and_stops_nothing(tmp_path):
    write(tmp_path, requests=[request()], impressions=[callback(), b"", callback(timestamp="yesterday\x9b")])
    result = run(tmp_path, "--json")
    assert (result.exit_code, json.loads(result.stdout)["instances"]["negative"]) == (0, 1)
    assert result.stderr == (
        f'{tmp_path}/impressions.jsonl:3: timestamp "yesterday\\x9b" is not a time. '
        "Use milliseconds since 1970, or RFC 3339.\n"
    )


def test_a_flood_of_one_reason_hides_no_other(tmp_path):
    write(tmp_path, requests=[request(), *[b"?"] * 100_000, request(user_id=OMIT)])
    *shown, other, rest = run(tmp_path).stderr.splitlines()
    assert len(shown) == 20
    assert other.endswith("requests.jsonl:100002: user_id is missing.")
    assert rest == "... and 99,980 more rejected as not_json."


@pytest.mark.parametrize(
    ("lines", "flags", "cause"),
    [
        ([b"?"], [], "all were rejected"),
        ([b""], [], "there are none"),
        ([request()], ["--until", 0], "in the time range"),
    ],
)
def test_it_fails_if_nothing_was_usable(tmp_path, lines, flags, cause):
    result = run(write(tmp_path, requests=lines), "--json", *flags)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


def test_a_file_that_is_cut_short_fails_and_leaves_an_old_output_alone(story):
    plain = story / "engagements.jsonl"
    plain.with_suffix(".jsonl.gz").write_bytes(gzip.compress(plain.read_bytes())[:-1])
    plain.unlink()
    (story / "out").write_text("old")
    files, result = set(story.iterdir()), run(story, "--instances", story / "out")
    assert (result.exit_code, (story / "out").read_text(), set(story.iterdir())) == (1, "old", files)
    assert "engagements.jsonl.gz is damaged or cut short" in result.stderr


def test_an_output_may_not_replace_an_input_or_lie_in_no_folder(story):
    assert "is an input" in run(story, "--predictions", story / "requests.jsonl").stderr
    assert run(story, "--instances", story / "no/out").stderr == f"Error: {story}/no/out: No such file or directory.\n"


@pytest.mark.parametrize("share", ["0", "1.5", "nan"])
def test_a_share_of_users_must_be_a_fraction(story, share):
    assert run(story, "--sample-users", share).exit_code == 2
