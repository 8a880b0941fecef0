"""Several models, with their own methods, targets and features, on one pipeline."""

import json

from msgspec.structs import replace

from pipeline.config.settings import Model
from pipeline.kafka.topics import create_topics
from tests.support.commands import call, callback, ready, request, send
from tools.harness import RunningWorker, output, pctr, read_status, tailed


def catch_up(settings, *roles):
    output("run", *roles, "--until-caught-up", "--port", 0, settings=settings)


def test_each_model_is_trained_as_a_replay_would_and_served_by_name(settings, tmp_path):
    config = tmp_path / "pctr.toml"
    output("simulate", tmp_path / "events", "--requests", 5000)
    output("tune", tmp_path / "events", "--method", "all", "--output", config)
    config.write_text(f'{config.read_text()}\n[models.dislikes]\ntargets = ["dismiss"]\nbits = 16\n')
    create_topics(settings, partitions=2)
    output("produce", tmp_path / "events", settings=settings)

    catch_up(settings, "--config", config)

    replayed = json.loads(output("replay", tmp_path / "events", "--json", "--config", config))
    status = read_status(settings)
    assert len(status["models"]) == 6
    assert {name: model["checksum"] for name, model in status["models"].items()} == {
        name: model["checksum"] for name, model in replayed["models"].items()
    }
    assert status["events"]["engagements"]["ignored"] == 0
    assert 0 < status["models"]["dislikes"]["counts"]["positive"] < status["instances"]["positive"]

    # This scorer's config names none of them.
    with RunningWorker(settings, tmp_path / "scorer", "score", "--port", 0) as worker:
        url, scores = f"{ready(worker)}/v1/score", set()
        for name, model in status["models"].items():
            _, answer = call(url, {"user_id": "u1", "ads": [{"ad_id": "a1"}], "model": name})
            assert (answer["model"], answer["version"]) == (name, model["version"])
            scores.add(answer["ads"][0]["pctr"])
    assert len(scores) == 6


def test_features_and_models_change_on_a_running_pipeline_with_no_wipe(settings):
    def send_some(numbers):
        send(settings, "requests", [request(number, number, context={"device": "ios"}) for number in numbers])
        send(settings, "impressions", [callback(number, number) for number in numbers])
        send(settings, "engagements", [callback(number, number) for number in numbers[::2]])

    create_topics(settings, partitions=1)
    send_some(range(20))
    catch_up(settings, "ingest", "join", "train")
    send_some(range(20, 40))
    changed = replace(settings, models={"default": Model(drop=("context.device",)), "newcomer": Model()})
    catch_up(changed)

    newest = {version["model"]: version for version in tailed("models", settings)}
    assert [newest[name]["counts"]["negative"] for name in ("default", "newcomer")] == [40, 40]
    assert newest["default"]["features"]["drop"] == ["context.device"]
    # The newcomer learned all the instances under the first settings, as a replay under those does.
    replayed = json.loads(output("replay", "--json", settings=settings))["models"]["default"]["checksum"]
    assert newest["newcomer"]["checksum"] == replayed != newest["default"]["checksum"]

    result = pctr("run", "train", "--set", "models.default.bits=12", settings=settings)
    assert result.returncode == 1
    assert "a name of its own" in result.stderr
