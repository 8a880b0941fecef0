"""Health, the dashboard, /metrics and the log of a real worker."""

import json

import orjson
from playwright.sync_api import expect

from pipeline.kafka.clients import producer
from pipeline.kafka.topics import create_topics
from pipeline.times import MINUTE_MS, now_ms
from tests.cli.test_report import cells
from tests.ops.test_prometheus import scrape
from tests.support.browser import chromium
from tests.support.commands import callback, pctr, ready, request, send
from tools.harness import RunningWorker, output, wait_for


def test_a_neglected_pipeline_is_unhealthy_until_a_worker_has_dealt_with_its_events(settings, tmp_path):
    create_topics(settings, 1)
    sender = producer(settings)
    for number in range(40):
        event = orjson.dumps(request(number, number, arm="<b>trial</b>"))
        sender.produce(f"{settings.prefix}requests", event, timestamp=now_ms() - 20 * MINUTE_MS)
    assert sender.flush(30) == 0
    send(settings, "impressions", [*(callback(number, number + 1) for number in range(40)), *[b"{"] * 12])
    send(settings, "engagements", [callback(number, number + 2) for number in range(0, 40, 4)])

    neglected = pctr("status", "--check", settings=settings)
    assert neglected.returncode == 3
    assert "ingest role has never run, and its input has waited over 15m." in neglected.stdout

    with RunningWorker(settings, tmp_path / "worker", "--port", 0, "--log-format", "json") as worker:
        url = ready(worker)

        def settled():
            metrics = scrape(url)
            is_served = metrics.get(("pctr_model_served_version", "default"))
            return is_served and metrics.get(("pctr_arm_ctr", "<b>trial</b>")) == 0.25 and metrics

        metrics = wait_for(settled, "every role", timeout_s=180, every_s=0.5)
        assert metrics["pctr_dead_letters_total", "not_json", "impressions"] == 12

        with chromium() as browser:
            page = browser.new_page()
            page.goto(url)
            expect(page.locator("#verdict")).to_have_text("Needs attention", timeout=60_000)
            expect(page.locator("#arm-table tbody th")).to_have_text("<b>trial</b>", timeout=60_000)
            assert "23.1% of recent impressions were rejected, mostly for not_json." in page.inner_text("#findings")
            assert ["used", "40", "40", "10"] in cells(page, "#event-table")

            version = int(metrics["pctr_model_served_version", "default"])
            output("model", "pin", version, settings=settings)
            expect(page.locator("#findings")).to_contain_text(f"Version {version} of default is pinned", timeout=60_000)

    entries = [json.loads(line) for line in worker.log.splitlines()]
    assert (entries[-1]["process"], entries[-1]["message"]) == ("run", "Stopped.")
