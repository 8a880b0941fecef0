import json
import math

import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.config.settings import METHOD_NAMES
from pipeline.config.streams import STREAMS
from pipeline.model.learner import Learner, ModelSpec
from pipeline.scoring.scores import read_request
from tests.features.worlds import log_of, settings_for
from tests.support.driver import by_stream, history_of

REQUEST = {
    "user_id": "u",
    "user": {"country": "NZ", "card": 12345678901234, "note": "\x1b[2Jgone\n"},
    "ads": [{"ad_id": "a", "features": {"format": "image"}}, {"ad_id": 7, "features": {"format": "video"}}],
}


def videos_do_well(random):
    is_video = random.random() < 0.3
    ad = {"features": {"format": "video" if is_video else "image"}}
    return {"country": f"c{random.integers(50)}"}, {}, ad, 0.4 if is_video else 0.01


LOG = log_of(videos_do_well, 1500)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    for stream, events in zip(STREAMS, by_stream(LOG), strict=True):
        (folder / f"{stream}.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    return folder


def explain(folder, *flags, request=REQUEST):
    arguments = ["explain", "--replay", folder, "--set", "models.default.bits=18", *flags]
    return CliRunner().invoke(main, list(map(str, arguments)), json.dumps(request, indent=1), catch_exceptions=False)


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_the_parts_add_up_to_the_score_for_every_method(folder, method):
    found = json.loads(explain(folder, "--model", method, "--ad", 7, "--json").stdout)
    parts = [part["log_odds"] for part in found["contributions"]]
    assert 1 / (1 + math.exp(-found["base"] - sum(parts))) == pytest.approx(found["pctr"], rel=1e-6)
    assert parts == sorted(parts, key=abs, reverse=True)
    assert (found["model"], found["ad_id"]) == (method, "7")


def test_the_feature_that_matters_comes_first_with_its_value(folder):
    found = json.loads(explain(folder, "--ad", 7, "--json").stdout)
    first = next(part for part in found["contributions"] if part["feature"] != "bias")
    assert (first["feature"], first["value"], first["group"]) == ("ad.features.format", "video", "ad:meta")
    assert first["log_odds"] > 0.5
    assert {part["feature"]: part["value"] for part in found["contributions"]}["user.card"] == "12345678901234"

    learner, (parsed, _) = Learner(ModelSpec.of(settings_for(), "default")), read_request(json.dumps(REQUEST).encode())
    with history_of(settings_for(), LOG) as history:
        for instances in history.batches():
            learner.learn(instances)
    assert found["pctr"] == learner.predict(parsed.events.heap, parsed.events.rows["place"])[1]


def test_users_text_stays_text_in_the_terminal(folder):
    result = explain(folder, "--top", 100)
    assert r"\x1b[2Jgone\n" in result.stdout
    assert all(line.isprintable() for line in result.stdout.split("\n"))
    assert "first of 2 ads" in result.stderr


def test_a_misspelled_field_in_the_settings_draws_a_warning(folder):
    result = explain(
        folder, "--ad", 7, "--set", "models.default.crosses=user.contry * position, features.format * ad_id"
    )
    assert (
        result.stderr
        == "The settings name 'user.contry', but no request has that field. Did you mean 'user.country'?\n"
    )


def test_a_short_list_still_adds_up(folder):
    *parts, total = (float(line.split()[0]) for line in explain(folder, "--top", 2).stdout.splitlines()[3:])
    assert len(parts) == 4
    assert sum(parts) == pytest.approx(total, abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "request_", "cause"),
    [
        (["--ad", "b"], REQUEST, "The request has no ad 'b'. It has 'a', '7'."),
        ([], {"user_id": "u", "ads": []}, "has no ads"),
        ([], {"ads": []}, "user_id"),
        ([], REQUEST | {"model": "other"}, "There is no model or method 'other'"),
        (["--set", "models.default.drop=usr.age"], REQUEST, "Did you mean 'user.age'?"),
    ],
)
def test_a_mistake_is_one_line_before_any_event_is_read(tmp_path, flags, request_, cause):
    result = explain(tmp_path / "missing", *flags, request=request_)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert cause in result.stderr
