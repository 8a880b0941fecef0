"""Which version a scorer holds. The versions are written here as a trainer would write them."""

import socket
from contextlib import closing

import msgspec
import pytest
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from pipeline.adapters.disk_copy import DiskCopy
from pipeline.adapters.kafka import Cluster, client_config
from pipeline.adapters.published import piece_records
from pipeline.adapters.releases import Pin, ReleaseWriter
from pipeline.adapters.serving import Serving
from pipeline.adapters.topics import TopicNames, create_topics
from pipeline.adapters.transactions import Outgoing, Transactor
from pipeline.model.state import checksum
from pipeline.stages.train import Trainer
from tests import specimens
from tools.harness import wait_for


class Publisher:
    def __init__(self, settings):
        create_topics(settings, partitions=1)
        self.settings, self._names = replace(settings, models=specimens.SETTINGS.models), TopicNames.of(settings)
        self._trainer, self._instances = (
            Trainer(self.settings, "default", specimens.prior()),
            specimens.instance_batch()[1],
        )
        self._transactor = Transactor(settings, f"{settings.prefix}test", [self._names.weights, self._names.models])
        self.manifests = {}

    def publish(self, held=None, *, snapshot=False):
        self._trainer.step(self._instances.take(self._instances.rows["kind"] >= 0))
        version = self._trainer.publish(0 if snapshot or not self.manifests else None)
        before = self.manifests.get(len(self.manifests))
        manifest = replace(version.manifest, held=held, last_good=before.servable if held and before else None)
        self.manifests[manifest.version] = manifest
        records = piece_records(
            self._names.weights, "default", manifest.version, version._replace(manifest=manifest).pack()
        )
        self._transactor.commit([*records, Outgoing(self._names.models, 0, b"default", msgspec.json.encode(manifest))])

    def serving(self, folder=None):
        return closing(Serving(self.settings, folder))

    def expect(self, serving, version, newest, pinned=None):
        def is_there():
            served = serving.report()["default"]
            return serving.ready.is_set() and (served.version, served.newest, served.pinned) == (
                version,
                newest,
                pinned,
            )

        wait_for(is_there, f"version {version} of {newest}", every_s=0.01)
        with serving.current() as models:
            assert checksum(models["default"].model.digest()) == (
                self.manifests[version].checksum if version else "0" * 16
            )


@pytest.fixture
def publisher(settings):
    return Publisher(settings)


def test_a_held_version_is_served_by_no_scorer_old_or_new(publisher):
    publisher.publish("It is miscalibrated.")
    with publisher.serving() as old:
        publisher.expect(old, 0, 1)
        publisher.publish()
        publisher.expect(old, 2, 2)
        publisher.publish("It is worse.")
        publisher.publish()
        publisher.expect(old, 4, 4)
        publisher.publish("It is worse.")
        publisher.publish("It is far worse.", snapshot=True)
        with publisher.serving() as new:
            for serving in old, new:
                publisher.expect(serving, 4, 6)
                assert serving.report()["default"].held == "It is far worse."
            publisher.publish()
            for serving in old, new:
                publisher.expect(serving, 7, 7)


def test_a_pin_holds_for_a_new_scorer_and_for_one_that_starts_with_kafka_down(publisher, tmp_path):
    publisher.publish()
    with (
        publisher.serving(tmp_path) as serving,
        closing(ReleaseWriter(publisher.settings, Cluster(publisher.settings), "default")) as writer,
    ):
        publisher.expect(serving, 1, 1)
        with serving.current() as models:
            first = models["default"].copy()
        publisher.publish()
        publisher.expect(serving, 2, 2)
        writer.put(Pin(manifest=first.manifest), first)
        publisher.expect(serving, 1, 2, pinned=1)
        publisher.publish()
        with publisher.serving() as new:
            publisher.expect(new, 1, 3, pinned=1)

        copy = DiskCopy(tmp_path / "default.copy")
        pinned = wait_for(lambda: (kept := copy.read()).label.is_pinned and kept, "the copy")
        writer.unpin()
        publisher.expect(serving, 3, 3)
        publisher.publish()
        publisher.expect(serving, 4, 4)
    assert copy.read().loaded.version == 4

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = replace(publisher.settings, bootstrap_servers=f"127.0.0.1:{deaf.getsockname()[1]}")
        DiskCopy(tmp_path / "same" / "default.copy").start(
            replace(pinned.label, servers=down.bootstrap_servers), pinned.loaded
        )
        with (
            closing(Serving(down, tmp_path)) as other_cluster,
            closing(Serving(replace(down, prefix="other."), tmp_path / "same")) as other_prefix,
            closing(Serving(down, tmp_path / "same")) as restarted,
        ):
            publisher.expect(restarted, 1, 1, pinned=1)
            assert restarted.report()["default"].answered_ms is None
            assert not other_cluster.ready.wait(1)
            assert not other_prefix.ready.is_set()


def test_a_version_from_a_topic_that_has_been_made_again_is_dropped(publisher, tmp_path):
    publisher.publish()
    with publisher.serving(tmp_path) as serving:
        publisher.expect(serving, 1, 1)
        admin, topic = AdminClient(client_config(publisher.settings)), TopicNames.of(publisher.settings).models
        admin.delete_topics([topic])[topic].result(30)
        wait_for(lambda: create_topics(publisher.settings), "the topic to be made again")
        publisher.expect(serving, 0, 0)
    assert not list(tmp_path.glob("*.copy"))
