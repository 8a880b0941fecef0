"""Which version a scorer holds. The versions are written here as a trainer would write them."""

import asyncio
import gc
import math
import socket
from contextlib import closing

import msgspec
import pytest
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from pipeline import KafkaTrouble, Scorer
from pipeline.agents.score import ScoreRole
from pipeline.config.settings import Http
from pipeline.kafka.clients import Cluster, client_config
from pipeline.kafka.model_versions import piece_records
from pipeline.kafka.releases import Pin, ReleaseWriter
from pipeline.kafka.topics import TopicNames, create_topics
from pipeline.kafka.transactions import Outgoing, Transactor
from pipeline.runtime.role import Assignment
from pipeline.runtime.worker_options import WorkerOptions
from pipeline.serving import models as serving_module
from pipeline.serving.connections import accepting
from pipeline.serving.disk_cache import DiskCache
from pipeline.serving.event_writer import EventWriter
from pipeline.serving.listening import listen, url_of
from pipeline.serving.middleware import guarded
from pipeline.serving.models import ModelFollower
from pipeline.serving.routes import Calls
from pipeline.system import background
from pipeline.training.trainer import Trainer
from pipeline.types.events import IMPRESSIONS
from tests.support import specimens
from tests.support.commands import call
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
        return closing(ModelFollower(self.settings, folder))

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
            model = models["default"].model
            assert (
                model.checksum() == self.manifests[version].checksum if version else not any(model.digests().values())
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

        copy = DiskCache(tmp_path / "default.copy")
        pinned = wait_for(lambda: (kept := copy.read()).label.is_pinned and kept, "the copy")
        writer.unpin()
        publisher.expect(serving, 3, 3)
        publisher.publish()
        publisher.expect(serving, 4, 4)
    assert copy.read().loaded.version == 4

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = replace(publisher.settings, bootstrap_servers=f"127.0.0.1:{deaf.getsockname()[1]}")
        DiskCache(tmp_path / "same" / "default.copy").start(
            replace(pinned.label, servers=down.bootstrap_servers), pinned.loaded
        )
        with (
            closing(ModelFollower(down, tmp_path)) as other_cluster,
            closing(ModelFollower(replace(down, prefix="other."), tmp_path / "same")) as other_prefix,
            closing(ModelFollower(down, tmp_path / "same")) as restarted,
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


class Fault:
    """Makes a function raise what nobody expects, for as many calls as are `left`."""

    def __init__(self, monkeypatch, name, left):
        self.left, real = left, getattr(serving_module, name)

        def faulty(*arguments):
            if self.left:
                self.left -= 1
                raise MemoryError("out of the blue")
            return real(*arguments)

        monkeypatch.setattr(serving_module, name, faulty)
        monkeypatch.setattr(background, "_RETRY_S", 0.01)


@pytest.mark.parametrize("name", ["Cluster", "score_one", "newest_manifests", "newest_of"])
def test_a_scorer_goes_on_following_after_a_fault_anywhere_in_its_threads(publisher, name, monkeypatch, caplog):
    publisher.publish()
    fault = Fault(monkeypatch, name, left=1)
    with publisher.serving() as serving:
        wait_for(lambda: not fault.left, "the fault", every_s=0.01)
        publisher.publish()
        publisher.expect(serving, 2, 2)
    assert "MemoryError: out of the blue" in caplog.text


def test_every_kind_of_scorer_refuses_while_it_cannot_follow_and_then_recovers(publisher, monkeypatch):
    publisher.publish()
    fault, settings = Fault(monkeypatch, "newest_of", left=0), publisher.settings
    asked = {"user_id": "u", "ads": [{"ad_id": "a"}]}
    role = ScoreRole("score", WorkerOptions(settings))
    revoked = Assignment(0, {}, None, Cluster(settings), is_revoked=lambda: True)

    def check(url, scorer):
        def statuses():
            return call(f"{url}/readyz")[0], call(f"{url}/v1/score", asked)[0]

        def refusal_of(action, *arguments):
            try:
                action(*arguments)
            except KafkaTrouble as error:
                return str(error)
            return None

        wait_for(lambda: statuses() == (200, 200) and not refusal_of(role.open, revoked), "the start")
        fault.left = math.inf
        wait_for(lambda: statuses() == (503, 503), "HTTP to refuse")
        assert "MemoryError" in call(f"{url}/readyz")[1]["error"]
        assert "MemoryError" in wait_for(lambda: refusal_of(scorer.score, asked), "the Scorer to refuse")
        wait_for(lambda: refusal_of(role.open, revoked), "the score role to wait")

        publisher.publish()
        fault.left = 0
        wait_for(lambda: statuses() == (200, 200) and call(f"{url}/readyz")[1]["version"] == 2, "HTTP to recover")
        wait_for(lambda: not refusal_of(scorer.score, asked) and scorer.version == 2, "the Scorer to recover")
        wait_for(lambda: not refusal_of(role.open, revoked), "the score role to recover")

    async def run():
        with closing(role.serving), publisher.serving() as serving, closing(EventWriter(settings)) as events:
            app, listener = guarded(Http(), Calls(settings, serving, events).routes()), listen(Http(port=0))
            async with accepting(app, listener, last_calls_s=0.1):
                with Scorer.follow(settings) as scorer:
                    await asyncio.to_thread(check, url_of(listener), scorer)

    monkeypatch.setattr(gc, "freeze", lambda: None)
    asyncio.run(run())


def test_events_are_still_written_after_a_fault_in_the_thread_that_hears_from_kafka(publisher, monkeypatch):
    faults, probe = [MemoryError()], EventWriter._probe

    def faulty(self):
        if faults:
            raise faults.pop()
        probe(self)

    async def run():
        with closing(EventWriter(publisher.settings)) as events:
            await events.write(IMPRESSIONS, [b"{}"])

    monkeypatch.setattr(EventWriter, "_probe", faulty)
    monkeypatch.setattr(background, "_RETRY_S", 0.01)
    asyncio.run(run())
    assert not faults
