"""The monitor on real Kafka."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from pipeline.config.settings import Model
from pipeline.kafka.quality import QualityReader
from pipeline.kafka.topics import create_topics
from tests.support.commands import callback, ready, request, send, status_when
from tools.harness import RunningWorker, output, tailed, wait_for


def served(number):
    """Every fourth has no ads, and each of those comes twice."""
    ads = [{"ad_id": "a1", "pctr": 0.5, "price": 2}, {"ad_id": "a2", "pctr": 0.25, "price": 1}]
    return [request(number, number, user=f"u{number}", arm="ours") | {"ads": ads if number % 4 else []}] * (
        1 if number % 4 else 2
    )


def send_shown(settings, numbers):
    shown = [callback(number, number, ad, f"u{number}") for number in numbers if number % 4 for ad in ("a1", "a2")]
    send(settings, "impressions", shown)


def test_it_judges_live_predictions_and_not_a_backfills_and_goes_on_after_a_kill(settings, tmp_path):
    settings = replace(settings, models={"default": Model(bits=12), "shadow": Model(bits=12)})
    create_topics(settings, partitions=2)
    send(settings, "requests", [each for number in range(20) for each in served(number)])
    send_shown(settings, range(20))
    output("run", "ingest", "join", "train", "--until-caught-up", settings=settings)

    with closing(QualityReader(settings)) as reader:
        send(settings, "requests", [each for number in range(20, 40) for each in served(number)])
        with RunningWorker(settings, tmp_path / "first", "score", "monitor", "--port", 0) as worker:
            ready(worker)
            status_when(settings, lambda status: status["predictions"] == 2 * 50, "the predictions")
            wait_for(lambda: reader.now()["total"]["requests"] == 25, "the monitor")
            wait_for(lambda: reader.now()["total"]["left_out"] == 30, "the backfill")
            worker.kill()

        send_shown(settings, range(20, 40))
        send(settings, "engagements", [callback(number, 60, "a1", f"u{number}") for number in (1, 21, 22)])
        output(
            "run",
            "ingest",
            "join",
            "monitor",
            "--until-caught-up",
            "--port",
            0,
            "--state-dir",
            tmp_path / "first",
            settings=settings,
        )
        figures = reader.now()

    ours = figures["arms"]["ours"]
    assert (ours["requests"], ours["impressions"], ours["clicks"], ours["rpmq"]) == (40, 60, 3, 150)
    assert (ours["served"]["auc"], ours["served"]["calibration"]) == (1, pytest.approx(7.5))
    assert {name: (of["shown"], of["clicks"]) for name, of in figures["models"].items()} == dict.fromkeys(
        settings.models, (30, 2)
    )
    assert (figures["total"]["left_out"], figures["total"]["unscored"]) == (30, 0)
    assert sorted(each["model"] for each in tailed("predictions", settings) if each["request_id"] == "r1") == [
        "default",
        "shadow",
    ]
