"""Which processes a worker starts, and when it gives up. No process is really started."""

import pytest

from pipeline.agents import worker
from pipeline.config.settings import Http, Settings
from pipeline.errors import PctrError
from pipeline.runtime.worker_options import EXIT_FATAL, EXIT_WITHOUT_KAFKA, WorkerOptions
from tools.harness import wait_for


def stand_in(monkeypatch, statuses):
    """Returns the names of the processes that are started. Those in `statuses` end at once, or cannot start if None."""
    started = []

    class Processes:
        def __init__(self, *_):
            self.running = set()

        def start(self, name):
            started.append(name)
            if statuses.get(name, 0) is None:
                raise OSError("Cannot allocate memory")
            self.running.add(name)

        def exits(self):
            ended = {name: statuses[name] for name in self.running & statuses.keys()}
            self.running -= ended.keys()
            return ended

        def close(self, grace_s):
            pass

    monkeypatch.setattr(worker, "ForkServer", Processes)
    monkeypatch.setattr(worker, "_KAFKA_BACKOFF_S", 0)
    monkeypatch.setattr(worker, "_FIRST_BACKOFF_S", 0)
    monkeypatch.setattr("pipeline.serving.listening._USUAL_PORT", 0)
    return started


@pytest.fixture
def started(monkeypatch):
    return stand_in(monkeypatch, {"join": EXIT_WITHOUT_KAFKA})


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


@pytest.mark.parametrize("status", [1, EXIT_FATAL, None])
@pytest.mark.parametrize("role", ["join", "score"])
def test_a_worker_that_scores_outlasts_a_role_that_keeps_failing(monkeypatch, tmp_path, caplog, role, status):
    starts, settings = stand_in(monkeypatch, {role: status}), Settings(state_dir=str(tmp_path), http=Http(port=0))
    monkeypatch.setattr(worker.log, "handlers", [caplog.handler])
    with worker.Worker(["join", "score"], WorkerOptions(settings)) as running:
        wait_for(lambda: running.tend() or starts.count(role) > 8, "more restarts than a fault gets", every_s=0.005)
    assert f"The {role} role" in caplog.text
    assert "Calls are still answered" in caplog.text


@pytest.mark.parametrize(
    ("roles", "ends", "name"),
    [(["join"], None, "join"), (["join", "score"], {("t", 0): 1}, "join"), (["score"], None, "http")],
)
def test_a_worker_gives_up_if_it_has_no_calls_to_answer_or_is_only_to_catch_up(
    monkeypatch, tmp_path, roles, ends, name
):
    stand_in(monkeypatch, {name: 1})
    options = WorkerOptions(Settings(state_dir=str(tmp_path), http=Http(port=0)), ends=ends)
    with worker.Worker(roles, options) as running, pytest.raises(PctrError, match="6 times in a row"):
        wait_for(running.tend, "the worker to give up", every_s=0.005)
