"""What Prometheus gets, whatever Kafka is doing, and the alert rules that read it."""

import asyncio
import re
import subprocess
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pipeline.ops import status_cache
from pipeline.ops.health import CHECKS
from pipeline.ops.prometheus import CATALOGUE
from pipeline.serving.metrics import HTTP_METRICS
from pipeline.times import HOUR_MS, MINUTE_MS, now_ms
from tests.support.commands import call
from tests.support.programs import require
from tests.support.statuses import UNREACHABLE, Pipeline, history, watched
from tools.harness import wait_for

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(status_cache, "_SHORTEST_PAUSE_S", 0)
    monkeypatch.setattr(status_cache, "_LONGEST_PAUSE_S", 0)


def text_of(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/metrics", timeout=30) as answer:
        assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        return answer.read().decode()


def scrape(url):
    """Each value by its metric's name and its labels' values, which are in the order of the labels' names."""
    samples = (sample for family in text_string_to_metric_families(text_of(url)) for sample in family.samples)
    return {(each.name, *(value for _, value in sorted(each.labels.items()))): each.value for each in samples}


def test_every_metric_in_the_catalogue_is_given_and_documented():
    with watched(Pipeline()) as url:
        metrics, text = scrape(url), text_of(url)
    declared = re.findall(r"^# TYPE (pctr_\w+)(?<!_created) (\w+)", text, re.MULTILINE)
    assert sorted(declared) == sorted((entry.name, entry.type) for entry in CATALOGUE)
    assert {entry.name for entry in {*CATALOGUE} - {*HTTP_METRICS}} <= {name for name, *_ in metrics}
    assert metrics["pctr_kafka_up",] == 1
    assert metrics["pctr_events_total", "duplicate", "impressions"] == 2000
    assert metrics["pctr_events_pending", "impressions"] == 1000
    assert metrics["pctr_dead_letters_total", "missing:user_id", "requests"] == 7
    assert metrics["pctr_model_served_version", "default"] == 412
    assert metrics["pctr_arm_ctr", "trial"] == 0.033
    assert not any(metrics["pctr_health", check] for check in CHECKS)


def test_what_is_undefined_is_left_out():
    with watched(Pipeline(is_empty=True)) as url:
        metrics = scrape(url)
    assert metrics["pctr_events_read_total", "requests"] == 0
    assert not [name for name, *_ in metrics if name.startswith(("pctr_clock", "pctr_arm", "pctr_model_age"))]


def test_an_arms_name_stays_one_label():
    pipeline, name = Pipeline(), 'a"} 1\npctr_kafka_up{x="\\ 広告'
    pipeline.figures = history(arms=[name])
    with watched(pipeline) as url:
        assert scrape(url)["pctr_arm_ctr", name] == 0.03


def test_an_old_model_is_stale_only_while_kafka_is_down_and_the_last_figures_stay():
    pipeline = Pipeline()
    pipeline.served["published_ms"] = now_ms() - HOUR_MS
    with watched(pipeline) as url:
        assert scrape(url)["pctr_model_staleness_seconds", "default"] == 0
        pipeline.is_down = True
        wait_for(lambda: not scrape(url)["pctr_kafka_up",], "the failure")
        metrics = scrape(url)
        assert 3600 <= metrics["pctr_model_staleness_seconds", "default"] < 4000
        assert (metrics["pctr_health", "kafka"], metrics["pctr_events_read_total", "requests"]) == (3, 90_000)
        assert call(f"{url}/v1/status")[1]["kafka_error"] == UNREACHABLE
        pipeline.is_down = False
        wait_for(lambda: scrape(url)["pctr_kafka_up",], "the recovery")


def test_a_kafka_that_hangs_holds_up_no_answer_and_is_asked_once():
    pipeline = Pipeline()
    pipeline.answers.clear()
    pipeline.served["answered_ms"] = now_ms() - MINUTE_MS
    with watched(pipeline) as url:
        assert [scrape(url)["pctr_kafka_up",] for _ in range(5)] == [0] * 5
        assert wait_for(lambda: pipeline.readings, "the reading") == 1


def test_kafka_is_read_only_while_someone_looks_and_once_for_them_all(monkeypatch):
    monkeypatch.setattr(status_cache, "_LINGER_S", 0.05)
    monkeypatch.setattr(status_cache, "_SHORTEST_PAUSE_S", 60)
    pipeline = Pipeline()

    async def look_and_leave():
        cache = pipeline.cache()
        await asyncio.sleep(0.05)
        assert pipeline.readings == 0
        await asyncio.gather(*(cache.report() for _ in range(20)))
        await asyncio.to_thread(wait_for, lambda: pipeline.closings, "the connections to be closed")

    asyncio.run(look_and_leave())
    assert (pipeline.readings, pipeline.spans) == (1, [])


def test_an_unknown_span_is_refused():
    with watched(Pipeline()) as url:
        status, answer = call(f"{url}/v1/status?history=1y")
    assert (status, "10m, 2h" in answer["error"]) == (400, True)


def test_the_alerts_use_only_metrics_and_checks_that_exist():
    rules = (ROOT / "deploy/alerts.yml").read_text()
    with watched(Pipeline()) as url:
        scrape(url)
        given = {name for name, *_ in scrape(url)}
    assert set() < set(re.findall(r"pctr_\w+", rules)) <= given
    assert (
        set() < {name for names in re.findall(r'check[!=~]+"(.*?)"', rules) for name in names.split("|")} <= {*CHECKS}
    )


def test_each_alert_has_a_summary_and_points_to_its_runbook_entry():
    alerts = (ROOT / "deploy/alerts.yml").read_text().split("- alert: ")[1:]
    assert alerts
    for alert in alerts:
        assert "summary: " in alert
        assert f"runbook: docs/runbook.md#{alert.split()[0].lower()}\n" in alert


def test_failures_are_counted_from_zero_so_that_a_rate_sees_the_first_of_them():
    with watched(Pipeline()) as url:
        metrics = scrape(url)
    assert [metrics["pctr_http_requests_total", "/v1/status", status] for status in ("500", "503")] == [0, 0]


def test_prometheus_accepts_the_metrics_and_the_alerts_fire_when_they_should():
    with watched(Pipeline()) as url:
        text = text_of(url)
    for *arguments, given in ("check", "metrics", text), ("test", "rules", Path(__file__).with_name("alerts.yml"), ""):
        result = subprocess.run([require("promtool"), *arguments], input=given, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
