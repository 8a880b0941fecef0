import json
import math

import pytest
from msgspec.structs import replace

from pipeline.config.settings import Model
from pipeline.kafka.topics import create_topics
from tests.support.commands import call, callback, ready, refusal, request, send
from tools.harness import RunningWorker, output, pctr


def test_it_explains_the_score_that_is_served_with_no_config_and_no_vectors_file(settings, tmp_path):
    asked = {"user_id": "u1", "context": {"posts": ["Tea"], "device": "ios"}, "ads": [{"ad_id": "a1", "text": "chai"}]}
    file, vectors = tmp_path / "request.json", tmp_path / "vectors.txt"
    file.write_text(json.dumps(asked))
    vectors.write_text("tea 3 4\nchai 4 3\n")
    create_topics(settings, partitions=1)
    assert "No version of the model 'default'" in refusal(pctr("explain", file, settings=settings))

    send(settings, "requests", [request(number, number) | asked for number in range(40)])
    send(settings, "impressions", [callback(number, number) for number in range(40)])
    send(settings, "engagements", [callback(number, number + 1) for number in range(0, 40, 3)])
    model = Model(bits=14, word_vectors=str(vectors), crosses=("context.device * position",))
    training = replace(settings, models={"default": model})
    output("run", "ingest", "join", "train", "--until-caught-up", settings=training)
    vectors.unlink()
    assert "models.default.word_vectors" in refusal(pctr("run", "train", settings=training))

    with RunningWorker(training, tmp_path / "scorer", "score", "--port", 0) as worker:
        _, answer = call(f"{ready(worker)}/v1/score", asked)
    found = json.loads(output("explain", file, "--json", settings=settings))

    assert (found["version"], found["pctr"]) == (answer["version"], answer["ads"][0]["pctr"])
    log_odds = found["base"] + sum(part["log_odds"] for part in found["contributions"])
    assert 1 / (1 + math.exp(-log_odds)) == pytest.approx(found["pctr"])
    learned = {part["feature"]: part["value"] for part in found["contributions"] if part["log_odds"] > 0}
    assert learned["cosine similarity of context.posts and ad.text"] == "cosine 0.96"
    assert learned["context.device * position"] == "ios × 1"
