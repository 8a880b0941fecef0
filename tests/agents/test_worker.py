"""Which processes a worker starts, and when it gives up. Shell commands stand in for them."""

import pytest

from pipeline.adapters.processes import spawn
from pipeline.agents import worker
from pipeline.agents.orders import WITHOUT_KAFKA, Orders
from pipeline.settings import Http, Settings
from tools.harness import wait_for


@pytest.fixture
def started(monkeypatch):
    """The names of the processes so far. Each finds no Kafka."""
    names = []

    def stand_in(command, **options):
        names.append(command[-1])
        return spawn(["sh", "-c", f"exit {WITHOUT_KAFKA}"], stdin=options["stdin"])

    monkeypatch.setattr(worker, "spawn", stand_in)
    monkeypatch.setattr(worker, "_KAFKA_BACKOFF_S", 0)
    monkeypatch.setattr("pipeline.adapters.listening._USUAL_PORT", 0)
    return names


@pytest.mark.parametrize(
    ("role", "port", "listens"),
    [("score", None, True), ("monitor", None, True), ("join", None, False), ("join", 0, True)],
)
def test_a_worker_listens_if_it_scores_or_monitors_or_is_given_a_port(started, tmp_path, role, port, listens):
    with worker.Worker([role], Orders(Settings(state_dir=str(tmp_path), http=Http(port=port)))) as running:
        assert ("http" in started) == bool(running.url) == listens


def test_a_role_that_finds_no_kafka_is_restarted_for_as_long_as_it_takes(started, tmp_path):
    with worker.Worker(["join"], Orders(Settings(state_dir=str(tmp_path)))) as running:
        wait_for(lambda: running.tend() or len(started) > 8, "more restarts than a fault gets", every_s=0.01)
