"""Writes an example of every stored format, in the next `tests/formats/vN`: `python -m tests.formats.write`.

It runs a small pipeline half way through a log, and saves all that the pipeline holds at that moment. Then it runs on,
and records what came of it. The tests start from the saved moment, and must come to the same.

It never changes a folder that is there, and writes none unless a format or a version is new.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from random import Random
from unittest.mock import patch

import msgspec
import orjson
from click.testing import CliRunner

from pipeline.agents.monitor import MonitorState
from pipeline.cli.commands.simulate import command as simulate
from pipeline.config.streams import STREAMS
from pipeline.evaluation.simulator.folder import RECORD_NAME
from pipeline.formats import framing
from pipeline.ingest.dead_letter import DeadLetter
from pipeline.kafka.checkpoints import Checkpoint, Position
from pipeline.kafka.model_versions import Copy
from pipeline.kafka.releases import Command, Pin
from pipeline.model.learner import ModelSpec
from pipeline.runtime.role_states import IngestState, JoinState, ScoreState, TrainState
from pipeline.scoring.scores import score_one
from pipeline.serving.disk_cache import DiskCache, Label
from pipeline.storage.model_file import write_model
from pipeline.times import DAY_MS, MINUTE_MS, SECOND_MS
from pipeline.training.run import Restart, TrainingRun
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from pipeline.types.instances import InstanceBatch, Instances
from tests.features.worlds import with_vectors
from tests.formats.catalogue import FOLDERS, ROOT, stored_formats
from tests.formats.stopped import STEP, Stopped
from tests.support.driver import EPOCH_MS, OnRocks, settings_with
from tests.support.monitoring import compacted

_HELD_IN = {
    "PCEV": "by-user.json",
    "PCIN": "instances.bin",
    **dict.fromkeys(("stages.join", "PCWE", "PCHE"), "join-changelog.json"),
    "adapters.rocks": "state/join/0",
    "adapters.disk_copy": "state/http/models/default.copy",
    "adapters.checkpoints": "checkpoints",
    "model.versions": "manifest.json",
    "PCWT": "snapshot.bin",
    "adapters.model_file": "default.model",
    "adapters.releases": "pin.json",
    "PCFA": "scores.json",
    **dict.fromkeys(("PCSU", "PCCL"), "quality.json"),
    "adapters.dead_letters": "dead-letter.json",
    "evaluation.simulator.folder": "simulated",
}
_JOIN = {
    "label_window": "10m",
    "session_window": "5m",
    "pseudo_window": "10m",
    "max_pseudo_pairs": 3,
    "pairing": "both",
    "max_disorder": "1s",
    "allowed_lateness": "1m",
}
_FEATURES = {
    "bits": 10,
    "drop": ("user.noise",),
    "crosses": ("position * user.age",),
    "ids": ("user.zip",),
    "numbers": ("user.followers",),
    "cuts": {"user.age": (30, 45.5)},
}
_VECTORS = {"tea": [1, 0], "chai": [1, 0.5], "bikes": [0, 1], "東京": [-1, 1]}
_NOW_MS = EPOCH_MS + 30 * DAY_MS


def main() -> None:
    formats = stored_formats()
    if unknown := sorted(formats.keys() - _HELD_IN.keys()):
        sys.exit(f"Nothing here writes an example of {unknown[0]}. Add one, with a test that opens it.")
    if FOLDERS and orjson.loads((FOLDERS[-1] / "recorded.json").read_bytes())["formats"] == formats:
        sys.exit(f"{FOLDERS[-1]} has every format at its present version. To change a format, raise its version.")
    target = ROOT / f"v{int(FOLDERS[-1].name[1:]) + 1 if FOLDERS else 1}"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "fixtures")
        recorded = _write(folder, Path(scratch))
        _save(folder / "recorded.json", msgspec.json.format(msgspec.json.encode({"formats": formats, **recorded})))
        assert all((folder / _HELD_IN[name]).exists() for name in formats)
        shutil.copytree(folder, target)
    print(f"Wrote {target}.")


def _write(folder: Path, scratch: Path) -> dict:
    log = _log()
    joined = len(log) // 2
    _save(folder / "story.json", {"join": _JOIN, "log": log, "ingested": joined + STEP})
    disk = _Logged(scratch / "rocks")
    run = Stopped(settings_with(**_JOIN), disk)
    run.go_on(log[:joined])
    run.write(log[joined : joined + STEP])
    for place in run.places:
        run.ingest(place)
    _save(folder / "by-user.json", [(None, packed) for packed in run.unjoined])
    _save(folder / "join-changelog.json", disk.changelog)
    disk.close()
    # RocksDB's own log names the machine that wrote it.
    shutil.copytree(scratch / "rocks", folder / "state/join/0", ignore=shutil.ignore_patterns("LOG*", "LOCK"))
    disk.reopen()

    batches = list(map(InstanceBatch.unpack, run.instance_topic[0]))
    taught = batches[-1]._replace(instances=Instances.of([batch.instances for batch in batches]))
    _save(folder / "instances.bin", taught.pack())
    train_state, loaded = _write_versions(folder, batches)
    models = {"default": loaded, "pseudo": _published_method(taught.instances)}
    for name, model in models.items():
        write_model(folder / f"{name}.model", model)

    # As version 0, or the monitor would leave out the ads that it has learned.
    run.models = {"default": LoadedModel(loaded.learner.spec, loaded.model)}
    run.score(log[:joined])
    (task,) = run.tasks
    task.finish()
    run.score(log[joined:])
    _save(folder / "scores.json", [(None, packed) for packed in run.scores[0][1:]])
    _save(folder / "monitor-changelog.json", list(compacted(task.changelog).items()))
    _save(folder / "quality.json", list(compacted(task.quality).items()))

    joiner = run.joins[0].joiner
    inputs = {STREAMS[source.stream]: source.offset for source in run.sources}
    for role, state, read, counts in (
        ("ingest", IngestState(0, 1, run.sources), inputs, run.ingest_counts),
        ("join", JoinState(1, joiner.watermark, joiner.saved().horizon_ms), {"by-user": 40}, joiner.counts),
        ("train", train_state, {"instances": len(batches)}, {}),
        ("score", ScoreState(0), {"requests": len(run.predictions)}, {}),
        ("monitor", MonitorState(task.monitor.saved), {"instances": len(batches), "scores": 1}, {}),
    ):
        positions = [Position(f"pctr.{topic}", "topic", 0, offset, offset) for topic, offset in read.items()]
        state = msgspec.Raw(msgspec.json.encode(state))
        checkpoint = Checkpoint(role=role, task=0, positions=positions, counts=dict(counts), state=state)
        _save(folder / f"checkpoints/{role}.json", checkpoint)
    _write_the_rest(folder)

    recorded = {"wall_ms": run.wall_ms, "changelog_offset": len(disk.changelog), "models": {}}
    run.finish(log[joined + STEP :])
    recorded["monitor"] = {key: run.figures("1d")["models"]["default"][key] for key in ("shown", "log_loss", "auc")}
    disk.close()
    probes = [orjson.dumps(event) for stream, event in log if stream == REQUESTS][-6:]
    for name, model in models.items():
        before = [score_one({"default": model}, probe) for probe in probes]
        model.learner.learn(run.instances_from(len(batches)))
        after = [score_one({"default": model}, probe) for probe in probes]
        recorded["models"][name] = {
            "scores": [[ad["pctr"] for ad in answer["ads"]] for answer in before],
            "later_scores": [[ad["pctr"] for ad in answer["ads"]] for answer in after],
            "later_checksum": model.model.checksum(),
        }
    return recorded


def _write_versions(folder: Path, batches: list[InstanceBatch]) -> tuple[TrainState, LoadedModel]:
    settings, state, versions = with_vectors(_VECTORS, **_FEATURES), TrainState(user_partitions=1), []
    training_run = TrainingRun(settings, "default", state, LoadedModel(ModelSpec.for_prior(settings, "default")), 1)
    for offset, batch in enumerate(batches):
        training_run.merge.add(0, offset, batch)
        training_run.learn()
        if offset + 1 in (len(batches) - 1, len(batches)):
            versions.append(training_run.publish(None if versions else 0, "topic", [offset + 1], _NOW_MS))
            state.retention.add(versions[-1].manifest, 1, (None, None), 0)
    snapshot, delta = versions
    assert all(len(version.added.rows) and len(version.changes.rows["seen"]) for version in versions), (
        "each needs weights and a queue"
    )
    assert len(delta.added.rows) < delta.changes.rows["totals"]["pending"][0], (
        "some ads must wait through both versions"
    )
    _save(folder / "snapshot.bin", snapshot.pack())
    _save(folder / "delta.bin", delta.pack())
    _save(folder / "manifest.json", delta.manifest)

    loaded, copy = LoadedModel.of(snapshot), DiskCache(folder / "state/http/models/default.copy")
    copy.start(Label(servers="127.0.0.1:9092", topic="pctr.models", topic_id="topic"), loaded)
    copy.extend([delta])
    loaded.advance(delta)

    restart = Restart.rewind(snapshot.manifest, [(EPOCH_MS + DAY_MS, EPOCH_MS + 2 * DAY_MS)])
    _save(folder / "pin.json", Pin(id="p", copy=Copy("default.p", 2, 1), manifest=delta.manifest))
    _save(folder / "command.json", Command(id="c", copy=Copy("default.c", 3, 1), version=1, restart=restart))
    return state, loaded


def _published_method(instances: Instances) -> LoadedModel:
    settings = with_vectors(_VECTORS, **_FEATURES, method="pseudo", learning_rate=0.02, platt_slope=0.9)
    trainer = Trainer(settings, "default", LoadedModel(ModelSpec.for_prior(settings, "default")))
    trainer.step(instances)
    return LoadedModel.of(trainer.publish(0))


def _write_the_rest(folder: Path) -> None:
    place = {"topic": "pctr.impressions", "partition": 1, "offset": 7, "timestamp": EPOCH_MS}
    letter = DeadLetter(**place, code="not_json", reason="it is not JSON.", headers=[("trace", b"\0\1"), ("x", None)])
    letter.keep("value", b'{"caf\xe9"')
    letter.keep("key", "é".encode())
    _save(folder / "dead-letter.json", letter)
    with patch.object(framing, "PIECE_BYTES", 100):
        pieces = [(bytes(value), headers) for value, headers in framing.pieces(msgspec.json.encode(letter))]
    _save(folder / "pieces.json", pieces)
    CliRunner().invoke(simulate, [str(folder / "simulated"), "--requests", "3"], catch_exceptions=False)
    assert (folder / "simulated" / RECORD_NAME).exists()


def _log() -> list[tuple[int, dict]]:
    """In time order, with every kind of value and of feature."""
    random, log, words = Random(1), [], [*_VECTORS, "café", "Rain"]
    for number in range(120):
        user, at_ms = random.randrange(5), EPOCH_MS + number * MINUTE_MS
        ids = {"request_id": f"r{number}", "user_id": ["u0", "é", 2, 2**63 + 3, "u4"][user]}
        about = {"age": 20 + 9 * user, "zip": 10**10 + user, "followers": 7**user, "noise": number, "paid": user < 2}
        ads = [
            {
                "ad_id": f"a{ad}",
                "advertiser_id": ad % 2,
                "position": place + 1,
                "price": 0.5,
                "pctr": 0.25,
                "text": f"Cheap {words[ad]}, today!",
                "topics": [words[ad % 3]],
                "keywords": words[ad : ad + 2],
                "features": {"format": {"kind": ["text", "video"][ad % 2]}, "age_days": ad / 2},
            }
            for place, ad in enumerate(random.sample(range(6), 2))
        ]
        request = {
            "timestamp": at_ms,
            "arm": "ab"[user % 2],
            "user": about | {"interests": words[user : user + 2], "kind": "video"},
            "context": {"device": random.choice(["ios", "web"]), "posts": [" ".join(random.sample(words, 2))]},
            "ads": ads,
        }
        log.append((REQUESTS, ids | request))
        for ad in ads:
            # Some callbacks outrun their requests, and some clicks their impressions.
            shown_ms = at_ms + random.randrange(-2 * SECOND_MS, 20 * SECOND_MS)
            log.append((IMPRESSIONS, ids | {"ad_id": ad["ad_id"], "timestamp": shown_ms}))
            if random.random() < 0.4:
                clicked_ms = at_ms + random.randrange(6 * MINUTE_MS)
                log.append((ENGAGEMENTS, ids | {"ad_id": ad["ad_id"], "timestamp": clicked_ms}))
    return sorted(log, key=lambda each: each[1]["timestamp"])


class _Logged(OnRocks):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.changelog: list[tuple[bytes, bytes | None]] = []

    def commit(self, changes: dict[bytes, bytes | None]) -> None:
        super().commit(changes)
        self.changelog += changes.items()

    def reopen(self) -> None:
        """The join goes on with the store that it has."""
        self.store._open()


def _save(file: Path, content: object) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else msgspec.json.encode(content))


if __name__ == "__main__":
    main()
