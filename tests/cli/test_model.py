"""`pctr model`, on a pipeline that runs. The commands are called in this process, which is quicker."""

import json

import pytest
from click.testing import CliRunner
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from pipeline.cli.main import main
from pipeline.config.settings import Model
from pipeline.kafka.clients import Cluster, client_config
from pipeline.kafka.topics import create_topics
from pipeline.storage.model_file import read_model
from tests.support.commands import call, ready
from tests.support.traffic import at, between, in_order, traffic, write_folder
from tools.harness import RunningWorker, environment_for, output, pctr, wait_for

ASK = {"user_id": "new", "ads": [{"ad_id": "dull"}]}
LOG = in_order(traffic(0, 600) + traffic(300, 400, bots=True))
WAVE = f"{at(300)}..{at(400)}"


@pytest.fixture
def settings(settings):
    settings = replace(settings, models={"default": Model(bits=12, gates=False)})
    create_topics(settings, partitions=2)
    return settings


@pytest.fixture
def run(settings):
    def run(*arguments, status=0):
        result = CliRunner().invoke(
            main, list(map(str, arguments)), env=environment_for(settings), catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


def test_a_warm_start_then_a_wave_of_bots_is_pinned_away_rewound_and_exported(settings, run, tmp_path):
    def replayed(*flags):
        return run("replay", events, "--json", *flags)["models"]["default"]["checksum"]

    def newest_when(checksum):
        def found():
            versions = run("model", "list", "--json")["versions"]
            return versions and versions[-1]["checksum"] == checksum and not versions[-1]["held"] and versions[-1]

        return wait_for(found, f"the checksum {checksum}", timeout_s=120, every_s=0.5)["version"]

    def score_when(version):
        answer = wait_for(lambda: (answer := call(url, ASK)[1])["version"] == version and answer, f"version {version}")
        return answer["ads"][0]["pctr"]

    events, file = write_folder(tmp_path / "events", LOG), tmp_path / "warm.model"
    warm = replayed("--until", at(275), "--save-model", file)
    assert "No trainer is running" in run("model", "import", file)
    assert run("model", "list", "--json")["waiting"] == "import"
    output("run", "train", "--until-caught-up", settings=settings)
    assert [(each["version"], each["checksum"]) for each in run("model", "list", "--json")["versions"]] == [(1, warm)]

    run("produce", events)
    with RunningWorker(settings, settings.state_dir, "ingest", "join", "train", "score", "--port", 0) as worker:
        url, poisoned = f"{ready(worker)}/v1/score", newest_when(replayed())
        spoiled = score_when(poisoned)

        run("model", "pin", 1)
        honest = score_when(1)
        assert spoiled > 1.5 * honest
        assert "Choose an earlier version" in run("model", "rewind", poisoned, "--skip", WAVE, status=1)
        said = run("model", "rewind", 1, "--skip", WAVE)
        assert ("The trainer has" in said, "until `pctr model unpin`" in said) == (True, True)
        mended = newest_when(replayed("--skip", WAVE))
        assert (mended > poisoned, score_when(1)) == (True, honest)

        run("model", "unpin")
        assert score_when(mended) < spoiled / 1.5
        run("model", "export", file)
        assert read_model(file).manifest.checksum == replayed("--skip", WAVE)

        run("model", "export", file, "--version", 1)
        run("model", "import", file)
        last = newest_when(replayed())

    output("run", "train", "--until-caught-up", settings=settings)
    versions = run("model", "list", "--json")["versions"]
    assert [each["version"] for each in versions] == list(range(1, last + 1))
    assert [each["origin"] for each in versions if each["origin"]] == ["import", "rewind to version 1", "import"]
    assert run("status", "--json")["lag"]["train"] == 0
    assert f"serves its newest version, {last}" in run("model", "list")
    assert "has no version 999" in run("model", "pin", 999, status=1)

    ends = Cluster(settings).end_offsets([f"{settings.prefix}instances"])
    admin = AdminClient(client_config(settings))
    for deleted in admin.delete_records([TopicPartition(*tp, end) for tp, end in ends.items()]).values():
        deleted.result(30)
    assert "Retention has deleted" in run("model", "rewind", 1, "--skip", WAVE, status=1)


def test_a_file_that_does_not_fit_is_refused_by_the_command_or_else_by_the_trainer(settings, run, tmp_path):
    file, other_size = tmp_path / "small.model", ("--set", "models.default.bits=10")
    run("replay", write_folder(tmp_path / "events", between(LOG, 0, 20)), "--save-model", file, *other_size)
    assert "has bits 10, and models.default.bits is 12" in run("model", "import", file, status=1)
    assert "No version of default" in run("model", "export", file, status=1)
    assert "no model 'other'" in run("model", "list", "--model", "other", status=1)
    assert "not before" in run("model", "rewind", 0, "--skip", "1h..2h", status=2)

    run("model", "import", file, *other_size)
    result = pctr("run", "train", "--until-caught-up", settings=settings)
    assert (result.returncode, "The import was refused" in result.stderr) == (1, True)
    listing = run("model", "list", "--json")
    assert (listing["newest"], listing["waiting"], "has bits 10" in listing["refusal"]) == (0, None, True)


def test_a_model_from_the_future_is_imported_only_with_the_time_that_it_really_reached(run, tmp_path, monkeypatch):
    file = tmp_path / "ahead.model"
    run("replay", write_folder(tmp_path / "events", between(LOG, 0, 20)), "--save-model", file)
    monkeypatch.setattr("pipeline.ops.model_admin.now_ms", lambda: at(-2 * 3600))
    assert "which is in the future" in run("model", "import", file, status=1)
    run("model", "import", file, "--learned-until", at(-2 * 3600))
    assert run("model", "list", "--json")["waiting"]
