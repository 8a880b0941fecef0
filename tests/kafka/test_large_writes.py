"""Weights that take longer to write than one transaction may stay open.

To be quick, transactions here time out after 2 s, pieces are small, and each takes 0.1 s. `tools.faults` has a quota.
"""

import itertools
import json
import os

import pytest
from msgspec.structs import replace

from pipeline.config.settings import Model
from pipeline.formats import framing
from pipeline.kafka import clients, releases, transactions
from pipeline.kafka.clients import Cluster
from pipeline.kafka.reader import Reader
from pipeline.kafka.topics import create_topics
from pipeline.ops.model_admin import ModelAdmin
from tests.support.commands import callback, request, send, status_when
from tools.harness import RunningWorker, output, wait_for

ADS = 380
SLOW_KAFKA = """
import time
from pipeline.formats import framing
from pipeline.kafka import clients, transactions

def slowly(client, topic, value, send=transactions.send, **arguments):
    send(client, topic, value, **arguments)
    if value and topic.endswith("weights"):
        client.flush(2)
        time.sleep(0.1)

framing.PIECE_BYTES, clients._SILENCE_S = 1000, 2
transactions.TIMEOUT_S, transactions._AHEAD_S, transactions.send = 2, 0.2, slowly
"""


def stored(settings):
    """The keys in the weights topic that compaction would leave."""
    cluster, topics = Cluster(settings), [f"{settings.prefix}weights"]
    with Reader(settings) as reader:
        batches = reader.seek(cluster.start_offsets(topics)).until(cluster.end_offsets(topics))
        values = {record.key().decode(): record.value() for records in batches for record in records}
    return {key for key, value in values.items() if value}


def interrupted_at(last):
    numbers, send = itertools.count(1), transactions.send

    def interrupted(*arguments, **keywords):
        if next(numbers) == last:
            raise KeyboardInterrupt
        send(*arguments, **keywords)

    return interrupted


def test_snapshots_and_pins_get_through_and_a_crash_leaves_nothing_behind(settings, tmp_path, monkeypatch):
    settings = replace(settings, models={"default": Model(bits=16)})
    create_topics(settings, partitions=1)
    send(settings, "requests", [request(n, n, ads=[f"a{n}"], user=f"u{n}") for n in range(ADS)])
    send(settings, "impressions", [callback(n, n, ad=f"a{n}", user=f"u{n}") for n in range(ADS)])
    output("run", "ingest", "join", "--until-caught-up", settings=settings)
    expected = json.loads(output("replay", "--json", settings=settings))["models"]["default"]["checksum"]
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nif 'pipeline.agents' in sys.orig_argv: exec({SLOW_KAFKA!r})"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    with RunningWorker(settings, settings.state_dir, "train", PYTHONPATH=path) as worker:
        wait_for(lambda: stored(settings), "the first pieces", timeout_s=30)
        worker.roles()["train"].kill()
        assert ModelAdmin(settings, "default").newest is None
        status_when(settings, lambda s: s["models"].get("default", {}).get("checksum") == expected, "the checksum")

        releasing, chains = ModelAdmin(settings, "default"), stored(settings)
        assert chains == {f"default/{number}" for number in range(releasing._state.retention.next_piece)}
        assert len(chains) > 30

    patched = {framing: ["PIECE_BYTES"], clients: ["_SILENCE_S"], transactions: ["TIMEOUT_S", "_AHEAD_S", "send"]}
    for module, name in ((module, name) for module, names in patched.items() for name in names):
        monkeypatch.setattr(module, name, getattr(module, name))  # so that it is put back
    exec(SLOW_KAFKA, {})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(releases, "now_ms", lambda: 0)
        patch.setattr(transactions, "send", interrupted_at(8))
        releasing.pin(releasing.newest.version)
    assert ModelAdmin(settings, "default").pinned is None
    assert stored(settings) > chains
    with RunningWorker(settings, settings.state_dir, "train") as worker:
        wait_for(lambda: stored(settings) == chains, "the trainer to delete a copy that was abandoned long ago")
        worker.kill()

    releasing.pin(releasing.newest.version)
    pinned = ModelAdmin(settings, "default")
    assert pinned.load(pinned.pinned.manifest.version).manifest.checksum == expected
