"""Which processes a worker starts, and when it gives up. Shell commands stand in for them."""

import pytest

from pipeline.agents import worker
from pipeline.config.settings import Http, Settings
from pipeline.errors import PctrError
from pipeline.runtime.worker_options import EXIT_FATAL, EXIT_WITHOUT_KAFKA, WorkerOptions
from pipeline.system.processes import spawn
from tools.harness import wait_for


@pytest.fixture
def started(monkeypatch):
    """The names of the processes so far. Each finds no Kafka."""
    names = []

    def stand_in(command, **options):
        names.append(command[-1])
        return spawn(["sh", "-c", f"exit {EXIT_WITHOUT_KAFKA}"], stdin=options["stdin"])

    monkeypatch.setattr(worker, "spawn", stand_in)
    monkeypatch.setattr(worker, "_KAFKA_BACKOFF_S", 0)
    monkeypatch.setattr("pipeline.serving.listening._USUAL_PORT", 0)
    return names


@pytest.mark.parametrize(
    ("role", "port", "listens"),
    [("score", None, True), ("monitor", None, True), ("join", None, False), ("join", 0, True)],
)
def test_a_worker_listens_if_it_scores_or_monitors_or_is_given_a_port(started, tmp_path, role, port, listens):
    with worker.Worker([role], WorkerOptions(Settings(state_dir=str(tmp_path), http=Http(port=port)))) as running:
        assert ("http" in started) == bool(running.url) == listens


def test_a_role_that_finds_no_kafka_is_restarted_for_as_long_as_it_takes(started, tmp_path):
    with worker.Worker(["join"], WorkerOptions(Settings(state_dir=str(tmp_path)))) as running:
        wait_for(lambda: running.tend() or len(started) > 8, "more restarts than a fault gets", every_s=0.01)


def failing(monkeypatch, name, status):
    """Gives a list that grows each time that process is started. The others run on."""
    starts = []

    def stand_in(command, **options):
        if command[-1] == name:
            starts.append(name)
            if status is None:
                raise OSError("Cannot allocate memory")
        return spawn(["sh", "-c", f"exit {status}" if command[-1] == name else "exec sleep 60"], stdin=options["stdin"])

    monkeypatch.setattr(worker, "spawn", stand_in)
    monkeypatch.setattr(worker, "_FIRST_BACKOFF_S", 0)
    return starts


@pytest.mark.parametrize("status", [1, EXIT_FATAL, None])
@pytest.mark.parametrize("role", ["join", "score"])
def test_a_worker_that_scores_outlasts_a_role_that_keeps_failing(monkeypatch, tmp_path, caplog, role, status):
    starts, settings = failing(monkeypatch, role, status), Settings(state_dir=str(tmp_path), http=Http(port=0))
    monkeypatch.setattr(worker.log, "handlers", [caplog.handler])
    with worker.Worker(["join", "score"], WorkerOptions(settings)) as running:
        wait_for(lambda: running.tend() or len(starts) > 8, "more restarts than a fault gets", every_s=0.005)
    assert f"The {role} role" in caplog.text
    assert "Calls are still answered" in caplog.text


@pytest.mark.parametrize(
    ("roles", "ends", "name"),
    [(["join"], None, "join"), (["join", "score"], {("t", 0): 1}, "join"), (["score"], None, "http")],
)
def test_a_worker_gives_up_if_it_has_no_calls_to_answer_or_is_only_to_catch_up(
    monkeypatch, tmp_path, roles, ends, name
):
    failing(monkeypatch, name, 1)
    options = WorkerOptions(Settings(state_dir=str(tmp_path), http=Http(port=0)), ends=ends)
    with worker.Worker(roles, options) as running, pytest.raises(PctrError, match="6 times in a row"):
        wait_for(running.tend, "the worker to give up", every_s=0.005)
