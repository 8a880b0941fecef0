"""The dashboard, as the person on call sees it in a browser."""

import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from pipeline.config.settings import Http, Secret, Settings
from pipeline.ops import status_cache
from pipeline.times import HOUR_MS, MINUTE_MS, now_ms
from tests.cli.test_report import HOSTILE, PHONE, cells
from tests.support.browser import chromium
from tests.support.statuses import UNREACHABLE, Pipeline, history, watched

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def dashboard(browser, monkeypatch):
    """Opens it on a phone. It must always ask only its worker, fit, and show nothing undefined."""
    monkeypatch.setattr(status_cache, "_SHORTEST_PAUSE_S", 0)
    monkeypatch.setattr(status_cache, "_LONGEST_PAUSE_S", 0)
    with ExitStack() as stack:
        requested, errors, pages = [], [], []

        def opened(pipeline, settings=None, **options):
            url = stack.enter_context(watched(pipeline, settings))
            page = stack.enter_context(browser.new_context(viewport=PHONE, **options)).new_page()
            page.clock.install()
            page.on("request", lambda request: requested.append(request.url.removeprefix(url)))
            page.on("pageerror", lambda error: errors.append(str(error)))
            page.on("console", lambda message: "ERR_INTERNET" in message.text or errors.append(message.text))
            assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
            expect(page.locator("#verdict")).not_to_contain_text("Reading")
            pages.append(page)
            return page

        yield opened
        assert (errors, [path for path in requested if not path.startswith("/")]) == ([], [])
        for page in pages:
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
            assert not re.search(r"\b(NaN|undefined|null|Infinity|object)\b", page.inner_text("body") + page.content())


def skip_to_next_refresh(page):
    page.clock.fast_forward(2000)


def test_a_healthy_pipeline_says_so_and_shows_everything(dashboard):
    page = dashboard(pipeline := Pipeline())
    assert page.title() == "Healthy · pctr"
    assert page.locator(".role h3").all_inner_texts() == list(pipeline.status["lag"])
    assert cells(page, "#version-table")[0][:2] == ["default", "up to date"]
    assert ["duplicate", "0", "2,000", "0"] in cells(page, "#event-table")
    assert cells(page, "#model-table")[0][:4] == ["default", "0.0600", "0.660", "1.00"]
    assert [row[:3] for row in cells(page, "#arm-table")] == [
        ["control", "3.00%", "15.00"],
        ["trial", "3.30%", "16.50"],
    ]
    assert cells(page, "#letter-table")[0] == ["missing:user_id", "requests", "0", "7"]
    expect(page.locator(".plot path")).to_have_count(3 * 2 + 3 * 2)

    page.locator("#model-charts .plot").last.hover()
    expect(page.locator(".readout b")).to_have_text(["1.00", "1.00"])
    page.get_by_role("button", name="7d").click()
    expect(page.get_by_role("button", pressed=True)).to_have_text("7d")


def test_a_bucket_with_hardly_a_click_does_not_flatten_the_calibration_chart(dashboard):
    pipeline = Pipeline()
    for bucket in pipeline.figures["series"][-20:]:
        bucket["models"]["default"]["predicted"] *= 300
    plot = dashboard(pipeline).locator("#model-charts .plot").last
    expect(plot.locator("text.y").last).to_have_text("4")


def test_trouble_appears_by_itself_and_a_command_can_be_copied_through_a_refresh(dashboard):
    page = dashboard(pipeline := Pipeline())
    pipeline.status["pins"]["default"] = 400
    pipeline.status["models"]["default"]["held"] = "It is miscalibrated."
    pipeline.status["processes"]["join"] |= {"wait_ms": 5 * MINUTE_MS, "committed_ms": now_ms() - HOUR_MS}
    skip_to_next_refresh(page)
    expect(page.locator("#verdict")).to_have_text("Unhealthy: 3 problems")
    assert page.locator("#findings .tag").all_inner_texts() == ["critical", "warning", "warning"]
    assert page.locator(".role.critical h3").all_inner_texts() == ["join"]
    assert re.search("pinned to 400.*newest held.*miscalibrated", cells(page, "#version-table")[0][1], re.DOTALL)

    page.locator("#findings code").first.select_text()
    pipeline.status["pins"].clear()
    skip_to_next_refresh(page)
    expect(page.locator("#verdict")).to_have_text("Unhealthy: 2 problems")
    assert page.evaluate("getSelection().toString()") == "pctr run join"


def test_with_kafka_down_it_keeps_the_last_state_and_says_how_stale_the_model_is(dashboard):
    page = dashboard(pipeline := Pipeline())
    pipeline.is_down, pipeline.served["published_ms"] = True, now_ms() - 3 * HOUR_MS
    skip_to_next_refresh(page)
    expect(page.locator("#findings")).to_contain_text(UNREACHABLE)
    assert cells(page, "#version-table")[0][1] == "stale for 3 h"
    assert "Last known state" in page.inner_text("header")
    assert ["used", "89,990", "117,000", "3,600"] in cells(page, "#event-table")


def test_a_scorer_that_has_never_reached_kafka_still_shows_its_version(dashboard):
    pipeline = Pipeline()
    pipeline.is_down = True
    page = dashboard(pipeline)
    assert page.locator("main h2:visible").all_inner_texts() == ["Model versions"]
    assert cells(page, "#version-table")[0][2].startswith("412")


def test_a_page_that_has_lost_its_worker_does_not_go_on_saying_healthy(dashboard):
    page = dashboard(Pipeline())
    page.context.set_offline(True)
    skip_to_next_refresh(page)
    expect(page.locator("#verdict")).to_have_text("This worker does not answer")
    page.context.set_offline(False)
    skip_to_next_refresh(page)
    expect(page.locator("#verdict")).to_have_text("Healthy")


def test_a_new_pipeline_says_what_to_do_and_takes_the_token_as_its_password(dashboard):
    login = {"username": "anyone", "password": "sesame"}
    page = dashboard(Pipeline(is_empty=True), Settings(http=Http(token=Secret("sesame"))), http_credentials=login)
    text = page.inner_text("body")
    for expected in "pctr produce events", "not started", "the prior", "No figures yet", "No event has been rejected":
        assert expected in text


def test_users_text_stays_text_and_many_arms_fit_in_the_dark(dashboard):
    pipeline, names = Pipeline(), [*HOSTILE, "__proto__", "constructor", "W" * 256]
    pipeline.figures = history(arms=[*names, "a\u202eb"])
    pipeline.status["ignored_kinds"] = dict.fromkeys(names, 1)
    pipeline.status["rejected_reasons"] = {"requests": {HOSTILE[0]: 1}}
    pipeline.status["models"]["default"]["held"] = HOSTILE[1]
    # Without the content policy, which is only the second line of defence.
    page = dashboard(pipeline, bypass_csp=True, color_scheme="dark")
    assert {row[0] for row in cells(page, "#arm-table")} == {*names, "a\\u202eb"}
    assert page.locator("#ignored bdi").all_inner_texts() == names
    assert HOSTILE[1] in page.inner_text("#findings")
    assert cells(page, "#letter-table")[0][0] == HOSTILE[0]
    assert page.evaluate("window.ran") is None
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(13, 17, 23)"
