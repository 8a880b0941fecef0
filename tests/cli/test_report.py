"""The report, as a reader sees it in a browser."""

import re

import pytest

from pipeline.evaluation.studies import study
from pipeline.times import MINUTE_MS, SECOND_MS
from tests.support.browser import chromium
from tests.support.studies import by_device, json_of, output_of, pctr, write_log

PHONE = {"width": 360, "height": 740}
HOSTILE = [
    "<script>window.ran = 1</script>",
    '"><img src="http://127.0.0.1:9/x" onerror="window.ran = 1">',
    "</table></svg><svg onload='window.ran = 1'>",
    "{{ 7 * 7 }} &amp; $\\frac{$",
    "広告 إعلان",
]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def report(browser, tmp_path):
    """Runs a command and opens its report on a phone. Every report must load nothing else, fit, and hold no NaN."""
    file, requested, complaints = tmp_path / "report.html", [], []
    # Without the page's own content policy, so that escaping is tested and not just the second line of defence.
    with browser.new_context(viewport=PHONE, offline=True, bypass_csp=True) as context:
        page = context.new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))

        def opened(folder, *flags, command="replay"):
            output_of(command, folder, "--report", file, *flags)
            page.goto(file.as_uri())
            assert (set(requested), complaints) == ({file.as_uri()}, [])
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
            assert not re.search(r"\b(nan|inf|None)\b", page.inner_text("body"))
            return page

        yield opened


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log"), 1500, by_device)


def cells(page, table):
    return page.locator(f"{table} tbody tr").evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.innerText))")


def test_a_plain_report_on_a_small_log_has_everything(report, folder):
    page, model = report(folder), json_of("replay", folder)["models"]["default"]
    assert "predicts clicks better than guessing" in page.inner_text("#verdict h2")
    assert cells(page, "#standings")[0][1:3] == [f"{model['nrig']:.4f}", f"{model['auc']:.4f}"]
    charts = {section: page.locator(f"#{section} svg").count() for section in ("curves", "calibration", "sweeps")}
    assert charts == {"curves": 3, "calibration": 1, "sweeps": 6}
    assert "by day" in page.text_content("#curves svg")
    slices = ["Position", "Advertiser", "New and known ads", "New and known users"]
    assert page.locator("#slices h3").all_inner_texts() == slices
    assert "context:position" in page.text_content("#ablations table")
    assert cells(page, "#events")[1][:3] == ["impressions", "3,000", "3,000"]


def test_on_paper_no_table_is_cut_off(report, folder):
    page = report(folder, "--method", "all", "--no-tune", "--sweep", "pair_weight=0,1")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4, less the margins
    overhangs = page.locator(".wide").evaluate_all("boxes => boxes.map(box => box.scrollWidth - box.clientWidth)")
    assert max(overhangs) <= 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    assert "“pointwise” model was not tuned" in page.inner_text("#verdict")


def test_a_large_log_is_spared_the_extra_passes_and_told_how_to_get_them(report, folder, monkeypatch):
    monkeypatch.setattr(study, "MOST_ADS_UNASKED", 1000)
    page = report(folder)
    assert "--ablate" in page.inner_text("#ablations")
    assert "--sweep" in page.inner_text("#sweeps")


@pytest.mark.parametrize(
    ("served", "headline"),
    [
        (lambda request: 0.2, "better than the system in use"),
        (lambda request: by_device(request, None), "worse than the system in use"),
    ],
)
def test_the_verdict_goes_whichever_way_the_data_does(report, tmp_path, served, headline):
    def decorate(request, random):
        for ad in request["ads"]:
            ad["pctr"] = served(request) if random.random() < 0.9 else None

    write_log(tmp_path, 500, by_device, decorate=decorate)
    page = report(tmp_path, "--quick", "--warmup", "0s")
    assert headline in page.inner_text("#verdict h2")
    assert "logged a prediction for only" in page.inner_text("#verdict")


def test_two_equal_models_get_no_winner(report, folder):
    same_as_default = "--set", "models.pointwise.method=default", "--set", "models.pointwise.bits=14"
    page = report(folder, "--quick", *same_as_default)
    assert "no clear difference" in page.inner_text("#verdict h2")
    assert page.locator(".tag").all_inner_texts() == ["unclear"]


def test_the_verdict_warns_when_many_events_were_lost(report, tmp_path):
    write_log(tmp_path, 300, by_device)
    with (tmp_path / "impressions.jsonl").open("a") as impressions:
        impressions.write("garbage\n" * 200)
    assert "25% of the impressions were invalid" in report(tmp_path, "--quick").inner_text("#verdict")


@pytest.mark.parametrize(
    ("requests", "chance", "flags"),
    [(1, 0, []), (3, 0.5, []), (200, 0, []), (200, 1, []), (200, 0.2, ["--warmup", "1w"])],
    ids=["one request", "tiny", "no clicks", "all clicked", "nothing scored"],
)
def test_a_log_that_can_show_nothing_says_so(report, tmp_path, requests, chance, flags):
    write_log(tmp_path, requests, lambda *_: chance, every_ms=SECOND_MS)
    page = report(tmp_path, "--method", "all", "--sweep", "pair_weight=0,1", "--slice", "user.age", *flags)
    assert "too thin" in page.inner_text("#verdict h2")
    assert set(page.locator(".tag").all_inner_texts()) == {"unclear"}


def test_requests_with_no_impressions_still_get_a_page(report, tmp_path):
    write_log(tmp_path, 5, lambda *_: 0)
    (tmp_path / "impressions.jsonl").write_text("")
    assert "No ad was shown" in report(tmp_path, "--ablate").inner_text("#verdict")


def test_thousands_of_advertisers_make_one_short_table(report, tmp_path):
    def decorate(request, random):
        for ad in request["ads"]:
            ad["advertiser_id"] = f"{request['request_id']}-{ad['ad_id']}-{'x' * 200}"

    write_log(tmp_path, 1500, by_device, every_ms=MINUTE_MS, decorate=decorate)
    page = report(tmp_path, "--quick", "--warmup", "0s")
    rows = cells(page, ".slicing:has-text('Advertiser')")
    assert (len(rows), rows[-1][:2]) == (13, ["2,988 others", "2,988"])
    assert "by hour" in page.text_content("#curves svg")


def test_text_from_the_log_stays_text(report, tmp_path):
    field, folder = "<b onclick=x>$a$", tmp_path / "<img src=x onerror='window.ran = 1'>"

    def decorate(request, random):
        request["user"][field] = random.choice([*HOSTILE, "\u202egnirts\x00"])
        request["ads"][0]["advertiser_id"] = request["ads"][1]["advertiser_id"] = random.choice(HOSTILE)

    write_log(folder, 400, by_device, decorate=decorate)
    kinds = ["click", "$\\nope$", "<script>"]
    flags = "--slice", f"user.{field}", "--ablate-field", f"user.{field}", "--sweep", f"targets={','.join(kinds)}"
    page = report(folder, *flags)
    assert page.evaluate("window.ran") is None
    assert page.locator("script, img, [onload], [onerror], [onclick]").count() == 0
    assert page.title().endswith(folder.name)
    assert {row[0] for row in cells(page, ".slicing:has-text('Advertiser')")} == set(HOSTILE)
    assert {row[0] for row in cells(page, "#slices .slicing:last-child")} == {*HOSTILE, "\\u202egnirts\\x00"}
    assert f"user.{field}" in page.inner_text("#ablations")
    assert set(kinds) <= set(page.locator("#sweeps svg text").all_text_contents())


@pytest.mark.parametrize(("command", "section"), [("sweep", "#sweeps"), ("ablate", "#ablations")])
def test_sweep_and_ablate_write_a_report_too(report, folder, command, section):
    assert "default" in report(folder, command=command).inner_text(section)


def test_a_failed_run_leaves_the_last_report_alone(folder, tmp_path):
    file = tmp_path / "report.html"
    file.write_text("last week's")
    result = pctr("replay", folder, "--report", file, "--slice", "user.agee")
    assert "Did you mean 'user.age'?" in result.stderr
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "last week's")
