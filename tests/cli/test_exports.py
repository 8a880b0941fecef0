import re
from collections import Counter
from urllib.parse import unquote

import duckdb
import numpy as np
import pytest
from click.testing import CliRunner
from vowpalwabbit import Workspace

from pipeline.cli.main import main
from pipeline.evaluation import names
from pipeline.evaluation.exports import rows, wide
from pipeline.model.metrics import measure
from tests.cli.test_replay import objects_in, run, summary_of, write
from tests.ingest.parsing import NOW_MS, callback, request
from tests.support import oracle
from tests.support.traffic import traffic, write_folder

USER = {"country": "NZ", "age": 31, "interests": ["Coffee", "cycling"]}
ADS = [
    {
        "ad_id": "a1",
        "position": 2,
        "bid": 0.8,
        "text": "Two TYRES",
        "features": {"format": "video", "size": {"w": 0.1}},
    },
    {"ad_id": 2, "features": {"format": "video", "size": {"w": 3}}},
]
NASTY = [
    "a b",
    "x|y",
    "n:1",
    "line\nbreak\r",
    "tab\t",
    '"q" \\',
    "100%",
    "k=v",
    "a/b",
    "'",
    "\0",
    "é\u2028",
    "#00000000",
]


@pytest.fixture
def story(tmp_path):
    return write(
        tmp_path,
        requests=[request(user=USER, ads=ADS, arm="b")],
        impressions=[callback(), callback(ad_id=2, timestamp=NOW_MS + 1)],
        engagements=[callback(timestamp=NOW_MS + 9000)],
    )


@pytest.fixture
def busy(tmp_path):
    return write_folder(tmp_path / "busy", traffic(0, 300))


def exported(folder, suffix, *flags):
    file = folder / f"out{suffix}"
    summary_of(folder, "--instances", file, *flags)
    if suffix == ".vw":
        return file.read_bytes().decode().split("\n")[:-1]
    return table_in(file) if suffix == ".parquet" else objects_in(file)


def table_in(file):
    """Each row, without its nulls."""
    table = duckdb.connect().read_parquet(str(file))
    return [{k: v for k, v in zip(table.columns, row, strict=True) if v is not None} for row in table.fetchall()]


def read_vw(line):
    """The label, the weight, the parts of the tag, and each feature's value."""
    head, *spaces = line.split(" |")
    (label, weight, tag), values = head.split(" "), Counter()
    for space, *features in (text.split(" ") for text in spaces):
        for feature in features:
            name, _, value = feature.partition(":")
            values[space, *map(unquote, name.split("="))] += float(value or 1)
    return int(label), float(weight), [unquote(part) for part in tag[1:].split("/")], values


def test_parquet_has_a_column_for_each_field_and_both_ads_of_a_pair(story):
    shown, _, clicked, pair = exported(story, ".parquet")
    assert {name: sorted(value) if isinstance(value, list) else value for name, value in shown.items()} == {
        **{"kind": "single", "label": 0, "weight": 1, "timestamp": NOW_MS, "request_timestamp": NOW_MS},
        **{"user_id": "u1", "request_id": "r1", "ad_id": "a1", "position": 2, "arm": "b", "bid": 0.8},
        **{"user.country": "NZ", "user.age": 31, "user.interests": ["coffee", "cycling"]},
        **{"ad.text": ["two", "tyres"], "ad.features.format": "video", "ad.features.size.w": 0.1},
    }
    assert clicked == shown | {"label": 1, "timestamp": NOW_MS + 9000}
    assert (pair["kind"], pair["ad_id"], pair["skipped.ad_id"], "label" in pair) == ("session_pair", "a1", "2", False)
    assert (pair["ad.features.size.w"], pair["skipped.ad.features.size.w"]) == (0.1, 3)


def test_a_vw_single_is_its_ads_features_and_a_pair_is_their_difference(story):
    shown, skipped, clicked, pair = map(read_vw, exported(story, ".vw"))
    assert shown[:3] == (-1, 1, ["single", "u1", "r1", "a1"])
    assert skipped[3] == {
        **{("user", "user_id", "u1"): 1, ("user", "country", "NZ"): 1, ("user", "age"): 31},
        **{("user", "interests", "coffee"): 1, ("user", "interests", "cycling"): 1},
        **{("ad", "ad_id", "2"): 1, ("ad", "features.format", "video"): 1, ("ad", "features.size.w"): 3},
        ("position", "position", "1"): 1,
    }
    assert clicked == (1, *shown[1:])
    label, _, tag, values = pair
    difference = {key: label * (shown[3][key] - skipped[3][key]) for key in {*shown[3], *skipped[3]}}
    assert tag == ["session_pair", "u1", "r1", "a1", "r1", "2"]
    assert values == pytest.approx({key: value for key, value in difference.items() if value})


def test_every_format_has_the_instances_of_the_join_rules_and_flips_the_same_half_of_the_pairs(busy, monkeypatch):
    monkeypatch.setattr(rows, "_WORDS_AT_A_TIME", 5000)
    lines, table, text = (exported(busy, suffix) for suffix in (".jsonl", ".parquet", ".vw"))
    assert len(oracle.canonical(lines)) == sum(summary_of(busy)["instances"].values())
    for line, row, (label, weight, tag, values) in zip(lines, table, map(read_vw, text), strict=True):
        ads = [line] if line["kind"] == "single" else [line["clicked"], line["skipped"]]
        ids = [line["kind"], line["user_id"], *(ad[name] for ad in ads for name in ("request_id", "ad_id"))]
        columns = "kind", "user_id", "request_id", "ad_id", "skipped.request_id", "skipped.ad_id"
        assert ids == tag == [row[name] for name in columns if name in row]
        assert weight == pytest.approx(line.get("weight", 1)) == row["weight"]
        assert (row["timestamp"], row.get("label")) == (line["timestamp"], line.get("label"))
        assert label == (-1 if row.get("flipped") or line.get("label") == 0 else 1)
        if len(ads) == 2:
            assert values["ad", "ad_id", ads[0]["ad_id"]] == label * (ads[0]["ad_id"] != ads[1]["ad_id"])
    assert 0.45 < np.mean([row["flipped"] for row in table if "flipped" in row]) < 0.55


def test_final_labels_give_each_shown_ad_once_and_say_whether_it_was_ever_clicked(busy):
    singles = [each for each in exported(busy, ".jsonl") if each["kind"] == "single"]
    clicked = {(each["request_id"], each["ad_id"]) for each in singles if each["label"]}
    assert exported(busy, ".jsonl", "--final-labels", "--no-pairs") == [
        each | {"label": int((each["request_id"], each["ad_id"]) in clicked)} for each in singles if not each["label"]
    ]
    assert clicked


def test_users_text_comes_back_whole_and_never_breaks_a_line(tmp_path):
    ids = [{"user_id": text, "request_id": text, "timestamp": NOW_MS + at} for at, text in enumerate(NASTY)]
    folder = write(
        tmp_path,
        requests=[request({"ad_id": t}, user={t: t, "n": 1e300}, **each) for t, each in zip(NASTY, ids, strict=True)],
        impressions=[callback(ad_id=text, **each) for text, each in zip(NASTY, ids, strict=True)],
    )
    assert [each["ad_id"] for each in exported(folder, ".jsonl")] == NASTY
    learner = Workspace(quiet=True, noconstant=True, strict_parse=True)
    for text, line, row in zip(NASTY, exported(folder, ".vw"), exported(folder, ".parquet"), strict=True):
        _, _, tag, values = read_vw(line)
        assert (tag, values["user", text, text], values["ad", "ad_id", text]) == (["single", *[text] * 3], 1, 1)
        assert len(list(learner.example(line).iter_features())) == len(values) == 6
        assert row["user_id"] == row["ad_id"] == text
        assert [
            value
            for name, value in row.items()
            if (name.startswith("user.") and name[:6] != "user.n") or name == "user.n:1"
        ] == [text]


def test_a_field_of_several_types_or_letter_cases_loses_nothing_in_parquet(tmp_path):
    users = [{"x": 1, "X": True, "bag": 1}, {"x": "one", "bag": [2.5, 1]}, {"x": 12345678901}]
    folder = write(
        tmp_path,
        requests=[request(request_id=at, user=user) for at, user in enumerate(users)],
        impressions=[callback(request_id=at, timestamp=NOW_MS + at) for at in range(3)],
    )
    found = [
        {re.sub("#[0-9a-f]{8}", "", name[5:]): value for name, value in row.items() if name.startswith("user.")}
        for row in exported(folder, ".parquet")
    ]
    assert found == [
        {"x": 1, "X": "true", "bag": [1]},
        {"x#text": "one", "bag": [1, 2.5]},
        {"x": pytest.approx(12345678901), "x#text": "12345678901"},
    ]


def test_past_the_limit_of_names_a_value_is_its_hash_in_both_formats(story, monkeypatch):
    monkeypatch.setattr(names, "_MOST_VALUES", 0)
    country = exported(story, ".parquet")[0]["user.country"]
    assert re.fullmatch("#[0-9a-f]{8}", country)
    assert f" country={country}" in exported(story, ".vw")[0]


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", ".vw"])
def test_a_log_with_no_shown_ad_gives_a_file_with_no_rows(tmp_path, suffix):
    assert exported(write(tmp_path, requests=[request()]), suffix) == []


def test_predictions_are_the_same_in_parquet(busy):
    for name in "out.jsonl", "out.parquet":
        summary_of(busy, "--predictions", busy / name)
    assert table_in(busy / "out.parquet") == objects_in(busy / "out.jsonl") != []


def test_what_cannot_be_exported_is_refused_and_leaves_nothing(story, monkeypatch):
    files = set(story.iterdir())
    assert "End the name in .jsonl or .parquet or .vw" in run(story, "--instances", story / "out.csv").stderr
    assert "cannot be written as .vw" in run(story, "--predictions", story / "out.vw").stderr
    assert "Add --instances" in run(story, "--final-labels").stderr
    monkeypatch.setattr(wide, "MOST_FIELDS", 3)
    assert "Export to .vw" in run(story, "--instances", story / "out.parquet").stderr
    assert set(story.iterdir()) == files


@pytest.mark.parametrize("flags", [["--final-labels", "--no-pairs"], []])
def test_vowpal_wabbit_reads_the_export_and_learns_from_it(tmp_path, flags):
    assert CliRunner().invoke(main, ["simulate", str(tmp_path), "--requests", "20000"]).exit_code == 0
    test = exported(tmp_path, ".vw", "--final-labels", "--no-pairs")
    lines, held_out = exported(tmp_path, ".vw", *flags), test[2 * len(test) // 3 :]
    first_tag = held_out[0].split(" ")[2]
    train = lines[: next(at for at, line in enumerate(lines) if line.split(" ")[2] == first_tag)]
    (tmp_path / "train.vw").write_text("".join(f"{line}\n" for line in train))
    options = "--loss_function logistic --link logistic --noconstant --strict_parse -l 0.1 --quiet"
    learner = Workspace(f"-d {tmp_path}/train.vw {options}")
    learner.run_parser()
    scores = np.array([learner.predict(line) for line in held_out])
    labels = np.array([line.startswith("1") for line in held_out])
    assert learner.get_weighted_examples() >= len(test) // 2
    # As one request, so that the AUC is over all the ads.
    assert measure(scores, labels, np.zeros(len(labels), np.int64)).auc > 0.57
