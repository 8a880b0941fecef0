import csv
import gzip
import io
import json
from pathlib import Path

import duckdb
import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.importer import convert
from pipeline.storage.compression import zstd

NOON = "2024-03-01 12:00:00"
NOON_MS = 1_709_294_400_000
HEADER = "time,ad,click"
ROWS = [
    ["time", "user", "ad", "click", "score", "city", "new"],
    ["2024-03-01 12:00:05", "007", "a1", "1", "1.25", "Zürich", "true"],
    ["2024-03-01 12:00:00", "18446744073709551616", "a2", "0", "3", 'The "Big", Apple', "false"],
    ["2024-03-01 12:00:05", "7", "a1", "0", "", "two\nlines", "true"],
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(content, *flags, file="log.csv", output="events"):
    if content is not None:
        Path(file).write_bytes(content.encode() if isinstance(content, str) else content)
    roles = ["--time", "time", "--ad", "ad", "--click", "click"]
    return CliRunner().invoke(main, ["import", file, "--output", output, *roles, *flags], catch_exceptions=False)


def imported(content, *flags, **names):
    result = run(content, *flags, **names)
    assert result.exit_code == 0, result.output
    return result.stdout


def refused(content, *flags, **names):
    result = run(content, *flags, **names)
    assert result.exit_code == 1, result.output
    assert not [path for path in Path().iterdir() if path.is_dir()], "a failed import leaves nothing behind"
    (message,) = result.stderr.splitlines()
    return message.removeprefix("Error: ")


def events(stream):
    return [json.loads(line) for line in Path(f"events/{stream}.jsonl").read_bytes().splitlines()]


def feature(name="x"):
    return [request["ads"][0].get("features", {}).get(name) for request in events("requests")]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def text(rows=ROWS, delimiter=",", lineterminator="\n", **dialect):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator=lineterminator, **dialect).writerows(rows)
    return out.getvalue()


def with_column(values, name="x", clicks=None, delimiter=","):
    rows = ([NOON, "a", click, value] for value, click in zip(values, clicks or [0] * len(values), strict=True))
    return text([["time", "ad", "click", name], *rows], delimiter)


def respelled(column, spellings):
    at = ROWS[0].index(column)
    return [ROWS[0], *([*row[:at], new, *row[at + 1 :]] for row, new in zip(ROWS[1:], spellings, strict=True))]


def parquet(query):
    duckdb.connect().execute(f"COPY ({query}) TO 'log.parquet'")


def test_each_row_becomes_a_request_and_an_impression_in_time_order():
    imported(text(), "--user", "user", "--user-columns", "new", "--context-columns", "CITY")
    first = {"request_id": "1", "user_id": "007", "timestamp": NOON_MS + 5000}
    assert events("requests")[1] == first | {
        "user": {"new": True},
        "context": {"city": "Zürich"},
        "ads": [{"ad_id": "a1", "features": {"score": 1.25}}],
    }
    assert events("impressions") == [
        {"request_id": "2", "user_id": "18446744073709551616", "ad_id": "a2", "timestamp": NOON_MS},
        first | {"ad_id": "a1"},
        {"request_id": "3", "user_id": "7", "ad_id": "a1", "timestamp": NOON_MS + 5000},
    ]
    assert events("engagements") == [first | {"ad_id": "a1", "timestamp": NOON_MS + 35_000, "kind": "click"}]


def test_a_long_table_keeps_each_row_whole_when_it_is_sorted():
    rows = 140_000
    parquet(f"SELECT {NOON_MS} - range AS time, range AS ad, 0 AS click, range AS x FROM range({rows})")
    imported(None, file="log.parquet")
    written = [(int(r["request_id"]), r["timestamp"], r["ads"][0]["features"]["x"]) for r in events("requests")]
    assert written == [(row + 1, NOON_MS - row, row) for row in reversed(range(rows))]


SPELLINGS = {
    "tabs": text(delimiter="\t"),
    "gzip": gzip.compress(text().encode()),
    "zstd": zstd.compress(text().encode()),
    "decimal commas": text(respelled("score", ["1,25", "3,0", "NA"]), ";"),
    "byte-order mark and CRLF": "\ufeff" + text().replace("\n", "\r\n"),
    "mixed line ends": text().replace("\n", "\r\n", 2),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "title": 'Clicks by ad, "March\nad\n\n' + text(),
    "empty rows": text([ROWS[0], [], ROWS[1], [""] * 7, ["  "], *ROWS[2:], []]),
    "letter case": text([[f" {name.upper()}" for name in ROWS[0]], *ROWS[1:]]),
    "row index": text([[at or "", *row] for at, row in enumerate(ROWS)]),
    "pandas row index": text([[at or "Unnamed: 0", *row] for at, row in enumerate(ROWS)]),
    "trailing delimiter": text([[*row, ""] for row in ROWS]),
    "column order": text([row[::-1] for row in ROWS]),
    "clicks as words": text(respelled("click", ["Yes", "FALSE", "no"])),
    "epoch times": text(respelled("time", [NOON_MS + 5000, NOON_MS // 1000, (NOON_MS + 5000) * 10**6])),
}


@pytest.fixture(scope="module")
def plain_events(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    imported(text(), "--user", "user", file=str(folder / "log.csv"), output=str(folder / "events"))
    return contents(folder / "events")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_a_table_gives_the_same_bytes(spelling, plain_events):
    imported(SPELLINGS[spelling], "--user", "user")
    assert contents("events") == plain_events


def test_parquet_gives_the_same_bytes_as_text():
    imported(text(), "--user", "user", output="plain")
    parquet("""
        SELECT 5 AS __index_level_0__, * REPLACE (time::TIMESTAMP AS time, click::BOOLEAN AS click,
            score::FLOAT AS score, new::BOOLEAN AS new)
        FROM read_csv('log.csv', all_varchar = true)""")
    imported(None, "--user", "user", file="log.parquet")
    assert contents("events") == contents("plain")


def test_many_files_are_one_table_whose_rows_count_on():
    imported(text(), output="plain")
    Path("part-1.csv").write_text(text(ROWS[:2]), encoding="utf-8")
    Path("part-2.csv").write_text(text(ROWS[:1]), encoding="utf-8")
    Path("part-3.csv").write_text(text([row[::-1] for row in [ROWS[0], *ROWS[2:]]], ";"), encoding="utf-8")
    imported(None, file="part-*.csv")
    assert contents("events") == contents("plain")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (f"{HEADER},x\n{NOON},a,0,1\n", 'b.csv: only one of this file and a.csv has "x"'),
        (f"{HEADER}\n{NOON},a,2\n", 'b.csv:2: "2" in column "click"'),
    ],
)
def test_a_fault_in_one_of_many_files_names_that_file(second, message):
    Path("a.csv").write_text(f"{HEADER}\n{NOON},a,0\n")
    Path("b.csv").write_text(second)
    assert refused(None, file="*.csv").startswith(message)


def test_another_encoding_is_read_once_it_is_named():
    assert "--encoding cp1252" in refused(text().encode("cp1252"))
    imported(None, "--encoding", "cp1252")
    assert "Zürich" in feature("city")


def test_times_are_rounded_to_the_millisecond_in_any_unit_or_zone():
    times = [
        *("1709294400.1235", "1709294400,124", "1709294400123.5", "1709294400123500", "1709294400124499999"),
        *("2024-03-01T12:00:00.1235Z", "2024-03-01t12:00:00,124z", "2024/3/1 12:00:00.124 UTC"),
        *("2024-03-01 14:00:00.124 +02:00", "2024-03-01T06:30:00.124-0530"),
    ]
    imported(text([HEADER.split(","), *([time, "a", 0] for time in times)]))
    assert [event["timestamp"] for event in events("impressions")] == [NOON_MS + 124] * len(times)


@pytest.mark.parametrize(
    ("time", "time_format", "expected_ms"),
    [
        ("01/03/2024 12:00", "%d/%m/%Y %H:%M", NOON_MS),
        ("03/01/24 12:00", "%m/%d/%y %H:%M", NOON_MS),
        ("01.03.2024 12:00:00.25", "%d.%m.%Y %H:%M:%S.%f", NOON_MS + 250),
        ("1 Mar 2024 12:00:00", "%d %b %Y %H:%M:%S", NOON_MS),
        ("24030112", "%y%m%d%H", NOON_MS),
        ("20240301120000", "%Y%m%d%H%M%S", NOON_MS),
        ("45352.5", "excel", NOON_MS),
    ],
)
def test_an_ambiguous_time_is_refused_with_the_format_that_reads_it(time, time_format, expected_ms):
    message = refused(f"{HEADER}\n{time},a,0\n")
    assert message.startswith(f'log.csv:2: "{time}" in column "time"')
    assert f"--time-format '{time_format}'" in message
    imported(None, "--time-format", time_format)
    assert events("impressions")[0]["timestamp"] == expected_ms


def test_digits_that_look_like_a_date_can_be_declared_an_epoch():
    imported(f"{HEADER}\n24030112,a,0\n", "--time-format", "epoch")
    assert events("impressions")[0]["timestamp"] == 24_030_112_000


@pytest.mark.parametrize(
    ("values", "delimiter", "expected"),
    [
        (["1.234", "2"], ",", [1.234, 2]),
        (["1,234.5", "1,234"], ",", [1234.5, 1234]),
        (["1.234,5", "1.234", "1\xa0000"], ";", [1234.5, 1234, 1000]),
        (["(0.5)", "2.5-", "−3", "1e-3", "1e20"], ",", [-0.5, -2.5, -3, 0.001, 1e20]),
        (["$0.5", "-$1,200", "3"], ",", [0.5, -1200, 3]),
        (["0,5 €", "2 €"], ";", [0.5, 2]),
        (["6,7%", "12 %", "-0,5%"], ";", [0.067, 0.12, -0.005]),
        (["$5", "€5"], ",", ["$5", "€5"]),
        (["1", "NaN", "n/a", ""], ",", [1, None, None, None]),
        (["NZ", "NA"], ",", ["NZ", "NA"]),
        (["01234", "90210"], ",", ["01234", "90210"]),
        (["9223372036854775809", "1"], ",", ["9223372036854775809", "1"]),
        (["Yes", "no", ""], ",", [True, False, None]),
        (['["a", "NaN"]', '{"b": 1}', ""], ",", [["a", "NaN"], {"b": 1}, None]),
    ],
)
def test_a_column_is_typed_by_all_of_its_values(values, delimiter, expected):
    imported(with_column(values, delimiter=delimiter))
    assert feature() == expected


def test_the_summary_names_the_word_that_made_numbers_a_category():
    assert '"about 3" is no number): x' in imported(with_column(["1", "2", "about 3"]))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["--decimal", ","], [5, 1.234]), (["--decimal", "."], [5, 1234]), (["--categories", "x"], ["5", "1,234"])],
)
def test_an_ambiguous_number_is_refused_until_the_user_says_what_it_is(flags, expected):
    message = refused(with_column(["5", "1,234"], delimiter=";"))
    assert message.startswith('log.csv:3: "1,234" in column "x"')
    assert "--decimal" in message
    imported(None, *flags)
    assert feature() == expected


def test_other_columns_settle_the_decimal_mark():
    imported(f"time;ad;click;x;y\n{NOON};a;0;1.234;0,5\n")
    assert feature() == [1234]


def test_parquet_keeps_lists_objects_and_whole_ids():
    parquet(f"SELECT '{NOON}' AS time, 7::DOUBLE AS ad, 0 AS click, ['a', 'b'] AS x, {{'b': {{'c': 1}}}} AS y")
    imported(None, file="log.parquet")
    assert events("requests")[0]["ads"] == [{"ad_id": "7", "features": {"x": ["a", "b"], "y": {"b": {"c": 1}}}}]


def test_a_bad_parquet_row_is_named_by_its_number():
    parquet(f"SELECT '{NOON}' AS time, 'a' AS ad, range AS click FROM range(3)")
    assert refused(None, file="log.parquet").startswith('log.parquet, row 3: "2" in column "click"')


BAD_ROWS = {
    "short": (f"{NOON},a,0", "3 cells and the header has 5"),
    "long": (f"{NOON},a,0,1,2,3", "6 cells and the header has 5"),
    "open quote": (f'{NOON},a,0,1,"2', "a quote does not end"),
    "text after a quote": (f'{NOON},"a"b,0,1,2', "a quote does not end"),
    "total": ("Total,,1,,", '"Total" in column "time"'),
    "no such day": ("2024-02-30,a,0,1,2", '"2024-02-30" in column "time"'),
    "zone by name": (f"{NOON} CST,a,0,1,2", "not an ISO 8601 time"),
    "future": ("2999-01-01,a,0,1,2", "more than an hour from now"),
    "no click": (f"{NOON},a,,1,2", "whether the ad was clicked"),
    "no id": (f"{NOON},,0,1,2", "is no id"),
    "long id": (f"{NOON},{'é' * 129},0,1,2", "256 bytes"),
    "rounded id": (f"{NOON},1.23457E+18,0,1,2", "rounded"),
    "fractional position": (f"{NOON},a,0,1.5,2", "a whole number from 0 to 1,000,000"),
    "distant position": (f"{NOON},a,0,1000001,2", "a whole number from 0 to 1,000,000"),
    "infinity": (f"{NOON},a,0,1,-inf", "not a finite number"),
    "overflow": (f"{NOON},a,0,1,1e999", "not a finite number"),
    "two decimal marks": (f'{NOON},a,0,1,"2,5"', "decimal mark"),
    "large event": (f"{NOON},a,0,1,{'x' * 2**20}", "more than 1 MB"),
    "huge row": (f"{NOON},a,0,1,{'x' * 2_100_000}", "over 2 MB"),
}


@pytest.mark.parametrize("fault", BAD_ROWS)
def test_a_bad_row_is_named_by_the_line_that_an_editor_shows(fault):
    row, cause = BAD_ROWS[fault]
    good = f'{NOON},"a\nb",0,1,0.5'
    message = refused(f"Title\n{HEADER},slot,x\n\n{good}\n,,,,\n  \n\n{row}\n{NOON},a,0,1,2\n", "--position", "slot")
    assert message.startswith("log.csv:9: ")
    assert cause in message


@pytest.mark.parametrize(
    ("value", "cause"),
    [(json.dumps([0] * 4097), "4,096 feature values"), ("[1, NaN]", "not finite")],
    ids=["many", "NaN"],
)
def test_a_list_is_held_to_the_limits_too(value, cause):
    message = refused(with_column([json.dumps([0] * 4096), value]))
    assert message.startswith("log.csv:3: ")
    assert cause in message


def test_stray_quotes_cannot_swallow_the_rows_between_them():
    assert refused(f'time\tad\tclick\tx\n{NOON}\ta\t0\t"big\n{NOON}\tb\t0\t27"\n').startswith("log.csv:2: ")
    imported(None, "--no-quotes")
    assert feature() == ['"big', '27"']


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (None, [], "no such file"),
        ("", [], "the file is empty"),
        (HEADER, [], "no rows"),
        ("1,2,3\n", [], "add a header"),
        ("time,ad,clicked\n", [], 'no column "click" for --click. Did you mean "clicked"?'),
        (f"{HEADER},x,X\n", [], 'more than one column is named "x"'),
        (text(), ["--ignore", "citty"], 'Did you mean "city"?'),
        (text(), ["--user-columns", "city", "--ad-columns", "c*"], "Choose one"),
        (with_column(["$5", "€5"]), ["--price", "x"], "mixes currencies"),
        (text(), ["--time-format", "%Q"], "is not a format"),
        (text(), ["--time-format", "%d/%m/%Y"], "does not fit --time-format"),
        (gzip.compress(text().encode(), mtime=0)[:-20], [], "cut short"),
        (b"PAR1 and no more", [], "Parquet file cannot be read"),
        (b"PK\x03\x04", [], "Save the sheet as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_table_that_cannot_be_read_gets_one_line_with_the_cause(content, flags, cause):
    assert cause in refused(content, *flags)


def test_names_values_and_paths_stay_text():
    name, value = 'it\'s "odd"); -- {x} $1 ?', "'); drop view cells; -- \\ \0"
    imported(with_column([value], name), file="it's [1].csv", output="it's [2]*/events")
    request = json.loads(Path("it's [2]*/events/requests.jsonl").read_bytes())
    assert request["ads"][0]["features"] == {name: value}


def test_roles_are_fields_of_the_ad_and_not_features():
    flags = ["--position", "slot", "--advertiser", "brand", "--pctr", "p", "--price", "cpc", "--ignore", "debug*"]
    imported(f"{HEADER},slot,brand,p,cpc,debug1\n{NOON},a,0,2.0,042,0.03,1.5,x\n{NOON},b,0,,,,,y\n", *flags)
    assert [request["ads"] for request in events("requests")] == [
        [{"ad_id": "a", "advertiser_id": "042", "position": 2, "pctr": 0.03, "price": 1.5}],
        [{"ad_id": "b"}],
    ]


def test_clicks_are_in_the_order_of_their_own_times():
    rows = f"{NOON},a,1,2024-03-02 12:00\n{NOON},b,1,\n{NOON},c,1,2024-03-01 12:00:02\n{NOON},d,0,0\n"
    summary = imported(f"{HEADER},at\n{rows}", "--click-time", "at", "--click-delay", "5s")
    delays = [(click["ad_id"], click["timestamp"] - NOON_MS) for click in events("engagements")]
    assert delays == [("c", 2000), ("b", 5000), ("a", 86_400_000)]
    assert "will not match 1 click more than 8h" in summary
    assert "placed by --click-delay: 1 click" in summary
    assert "the click time is not used: 1 row" in summary


def test_rows_of_one_request_share_its_ids_and_a_repeated_ad_is_reported():
    summary = imported(f"{HEADER},page\n{NOON},a,0,p\n{NOON},b,0,p\n{NOON},a,0,q\n{NOON},a,1,p\n", "--request", "page")
    known_by = [(event["user_id"], event["request_id"], event["ad_id"]) for event in events("impressions")]
    assert known_by == [("p", "p", "a"), ("p", "p", "b"), ("q", "q", "a"), ("p", "p", "a")]
    assert 'in 1 row, such as ad "a" in request "p"' in summary
    assert "2 requests, 4 impressions and 1 click" in summary


def test_a_request_holds_at_most_a_thousand_ads():
    rows = [["time", "ad", "click", "page"], *([NOON, ad, 0, "p"] for ad in range(1001))]
    assert "more than 1,000 ads" in refused(text(rows), "--request", "page")
    assert "1 request, 1,000 impressions" in imported(text(rows[:-1]), "--request", "page")


CLICKS = [int(row % 10 == 0) for row in range(200)]
LEAKS = {
    "filled after the click": lambda row, click: f"t{row}" if click else "",
    "filled after some clicks": lambda row, click: "sale" if row % 40 == 0 else "",
    "emptied by the click": lambda row, click: "" if click else f"reason {row}",
    "zero without a click": lambda row, click: row + 1 if click else 0,
    "larger with a click": lambda row, click: row + 1000 * click,
    "a code for the outcome": lambda row, click: "abcdef"[row % 3 + 3 * click],
}
HONEST = {
    "unique": lambda row, click: f"id{row}",
    "a strong signal": lambda row, click: int(click or row % 10 == 1),
    "a score whose top is all clicks": lambda row, click: row + 100 * click,
    "rare": lambda row, click: "once" if row == 0 else "",
}


@pytest.mark.parametrize("kind", LEAKS | HONEST)
def test_only_a_column_that_gives_the_label_away_is_left_out(kind):
    value = (LEAKS | HONEST)[kind]
    summary = imported(with_column([value(row, click) for row, click in enumerate(CLICKS)], clicks=CLICKS))
    assert ('"x", which gives the label away' in summary) == (kind in LEAKS)
    assert (set(feature()) == {None}) == (kind in LEAKS)


def test_a_telling_name_needs_little_evidence_and_keep_overrules_it():
    assert "gives the label away" in imported(with_column([NOON, "", ""], "clicked_at", clicks=[1, 0, 0]))
    imported(None, "--keep", "clicked_at", "--overwrite")
    assert feature("clicked_at") == [NOON, None, None]


def test_thirty_columns_take_one_line_of_the_summary():
    summary = imported(text([["time", "ad", "click", *(f"f{n}" for n in range(30))], [NOON, "a", 0, *range(30)]]))
    assert "  ad feature (number): f0 to f29 (30 columns)" in summary.splitlines()


def test_event_files_are_replaced_only_on_request_and_others_never():
    Path("events").mkdir()
    Path("events/requests.jsonl.gz").write_text("old")
    Path("events/notes.txt").write_text("mine")
    before = contents("events")
    assert "--overwrite" in run(text()).stderr
    assert run(f"{HEADER}\nnever,a,0\n", "--overwrite").exit_code == 1
    assert contents("events") == before
    imported(text(), "--overwrite")
    assert set(contents("events")) == {"notes.txt", "requests.jsonl", "impressions.jsonl", "engagements.jsonl"}


def test_an_interrupted_import_leaves_nothing(monkeypatch):
    def interrupted(table, plan, folder, advance):
        (folder / "requests.jsonl").write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(convert, "write_events", interrupted)
    assert run(text()).exit_code == 130
    assert [path.name for path in Path().iterdir()] == ["log.csv"]


def test_the_fields_that_have_a_meaning_of_their_own_can_come_from_columns():
    header = ["time", "ad", "click", "Title", "cats", "tags", "likes", "feed", "cpc", "group"]
    rows = [
        [NOON, "a", 0, "Tyres, two for one", "bike|out doors", "gravel", "tea; bike", "Rode, at dawn", "0.8", "007"]
    ]
    flags = {"text": "title", "topics": "cats", "keywords": "tags", "interests": "likes", "posts": "feed"}
    flags |= {"bid": "cpc", "arm": "group"}
    summary = imported(text([header, *rows, [NOON, "b", 0, *[""] * 7]]), *(f"--{k}={v}" for k, v in flags.items()))
    full, bare = events("requests")
    assert full["ads"] == [
        {
            "ad_id": "a",
            "bid": 0.8,
            "text": "Tyres, two for one",
            "topics": ["bike", "out doors"],
            "keywords": ["gravel"],
        }
    ]
    assert (full["user"], full["context"]) == ({"interests": ["tea", "bike"]}, {"posts": ["Rode, at dawn"]})
    assert (full["arm"], "arm" in bare, bare["ads"]) == ("007", False, [{"ad_id": "b"}])
    assert "  topics: cats\n" in summary


def test_a_list_of_labels_may_be_written_in_any_usual_way():
    imported(with_column(["a,7", "a; 7;", '["a", 7, null]', "['a', '7']", "{a,7}", "[]"]), "--topics", "x")
    assert [request["ads"][0].get("topics") for request in events("requests")] == [*[["a", "7"]] * 5, None]


def test_two_columns_cannot_be_one_field():
    table = f"{HEADER},x,interests\n{NOON},a,0,tea,bikes\n"
    assert "would both be" in refused(table, "--interests", "x", "--user-columns", "interests")


def test_a_spreadsheets_error_among_numbers_is_absent():
    imported(with_column(["1.5", "#DIV/0!", "#VALUE!"]))
    assert feature() == [1.5, None, None]


@pytest.mark.parametrize(("start", "message"), [(b"BZh91AY", "bzip2"), (b"\xd0\xcf\x11\xe0\xa1", "workbook")])
def test_a_file_of_another_kind_is_named_for_what_it_is(start, message):
    assert message in refused(start)
