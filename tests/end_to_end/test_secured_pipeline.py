"""Every command and agent works on a secured cluster, from one set of settings."""

import pytest
from msgspec.structs import replace

from pipeline.kafka.topics import create_topics
from tests.support.commands import ready, status_when
from tests.support.secured import LIMITED_USER, MODES
from tools.harness import RunningWorker, differences_from_replay, output, pctr


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    output("simulate", folder, "--requests", 300)
    return folder


@pytest.mark.parametrize("mode", MODES)
def test_the_pipeline_runs_and_shows_no_secret(secured, prefix, mode, folder, tmp_path):
    settings = replace(secured.settings(mode, prefix), state_dir=str(tmp_path / "state"), log_level="debug")
    shown = [
        output("topics", "create", "--partitions", 1, settings=settings),
        output("produce", folder, settings=settings),
    ]
    with RunningWorker(settings, settings.state_dir, "--port", 0) as worker:
        ready(worker)
        status_when(
            settings,
            lambda s: s["models"] and not any(s["lag"].values()) and not s["events"]["requests"]["pending"],
            "the pipeline",
        )
        shown += [" ".join(role.cmdline()) for role in worker.processes().values()]
    shown += (
        worker.log,
        output("status", "--json", settings=settings),
        output("tail", "--exit-at-end", settings=settings),
    )
    shown.append(output("replay", "--json", settings=settings))

    for secret in filter(None, (settings.security.password, settings.security.key_password)):
        assert not any(secret in text for text in shown)


def test_the_documented_acls_are_enough_and_a_missing_one_is_named(secured, prefix, folder, tmp_path):
    create_topics(secured.settings("plain", prefix), partitions=1)
    guest = replace(secured.settings("plain", prefix, username=LIMITED_USER), state_dir=str(tmp_path / "state"))
    secured.allow(prefix, "READ", "WRITE")
    output("produce", folder, settings=guest)

    for resource, operation in ("GROUP", "READ"), ("TRANSACTIONAL_ID", "WRITE"):
        result = pctr("run", "ingest", settings=guest, timeout=60)
        assert result.returncode == 1
        assert "permission" in result.stderr
        assert "Traceback" not in result.stderr
        secured.allow(prefix, operation, resource=resource)

    output("run", "--until-caught-up", settings=guest)
    assert differences_from_replay(guest, tmp_path, folder) == []
