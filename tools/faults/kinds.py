"""The faults. Each leaves the scene with one worker running, and says what it did."""

import shutil
import signal
import subprocess
import time
from contextlib import suppress

import orjson
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from pipeline.config.settings import DEFAULT_MODEL, ROLES
from pipeline.config.streams import STREAMS
from pipeline.errors import KafkaTrouble
from pipeline.kafka.clients import Cluster
from pipeline.kafka.reader import Reader
from pipeline.kafka.topics import TopicNames, create_topics
from pipeline.ops.model_admin import ModelAdmin
from pipeline.times import MINUTE_MS
from tools.harness import wait_for

_PAST_A_SESSION_S = 8
_DELAYED_SLICES = 80
_MOST_STALL_S = 45
_QUOTA_BYTES_PER_S = 200_000


def kill_role(scene, role=None):
    role = role or scene.random.choice(ROLES)
    wait_for(lambda: scene.require_alive() or scene.worker.roles().get(role), role).kill()
    return f"kill -9 {role}"


def kill_at_commit(scene, role=None, point=None):
    role, point = role or scene.random.choice(ROLES), point or scene.random.choice(["before", "after"])
    _trip(scene, role, point, "SIGKILL")
    return f"kill -9 {role} just {point} a commit"


def kill_in_rewind(scene, point=None):
    """It skips nothing, so the weights must come out as if there had been none."""
    point = point or scene.random.choice(["before", "after"])
    trainer = wait_for(lambda: scene.require_alive() or scene.worker.roles().get("train"), "train")
    # The command is given to a frozen trainer, so that the next one's first commit is the one that obeys it.
    trainer.suspend()
    releasing = ModelAdmin(scene.settings, DEFAULT_MODEL)
    version = max(0, releasing.newest.version - scene.random.randrange(5))
    releasing.rewind(version, [])
    scene.rewinds.append(f"rewind to version {version}")
    _trip(scene, "train", point, "SIGKILL", then=trainer.kill)
    wait_for(lambda: scene.require_alive() or releasing.wait_for_trainer() == "taken", "the rewind", timeout_s=120)
    return f"kill -9 train just {point} the commit of a rewind"


def kill_worker(scene):
    scene.worker.kill()
    scene.worker.start()
    return "kill -9 the worker"


def terminate_worker(scene):
    assert scene.worker.stop() == 0, f"SIGTERM did not end the worker cleanly:\n{scene.worker.log[-3000:]}"
    scene.worker.start()
    return "SIGTERM the worker"


def delete_state(scene):
    scene.worker.kill()
    shutil.rmtree(scene.worker.state_dir)
    scene.worker.start()
    return "delete the state folder"


def corrupt_state(scene):
    scene.worker.stop()
    pattern = scene.random.choice(["*.sst", "MANIFEST*", "CURRENT", "*"])
    how = scene.random.choice(["overwrite parts of", "truncate", "delete"])
    files = [file for file in sorted(scene.worker.state_dir.rglob(pattern)) if file.is_file()]
    assert files
    for file in scene.random.sample(files, len(files) // 2 + 1):
        content = bytearray(file.read_bytes())
        for _ in range(20 if content else 0):
            content[scene.random.randrange(len(content))] ^= 0xFF
        file.write_bytes(file.read_bytes()[: len(content) // 2] if how == "truncate" else content)
        if how == "delete":
            file.unlink()
    scene.worker.start()
    return f"{how} {pattern} in the state folder"


def fill_disk(scene):
    """A second worker's disk fills while it runs, and is still full when its join restarts. This needs root."""
    disk = scene.folder / "small-disk"
    disk.mkdir(exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", disk], capture_output=True).returncode:
        return None
    try:
        state_dir = scene.folder / "on-small-disk"
        state_dir.unlink(missing_ok=True)
        state_dir.symlink_to(disk)
        other = scene.add_worker("join", state_dir=state_dir)
        logged = len(other.log)
        wait_for(lambda: list(disk.rglob("CURRENT")), "the second worker's table")
        scene.wait_until_working()
        with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 16))
        other.roles()["join"].kill()
        wait_for(lambda: "No space left" in other.log[logged:], "the full disk to be reported")
        scene.remove(other)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    return "fill a worker's disk"


def freeze_worker(scene):
    other = scene.add_worker()
    wait_for(lambda: len(scene.partitions_per_member("join")) >= 2, "the second worker")
    scene.wait_until_working()
    other.signal_all(signal.SIGSTOP)
    time.sleep(_PAST_A_SESSION_S)
    scene.wait_until_working()
    other.signal_all(signal.SIGCONT)
    scene.wait_until_working()
    scene.remove(other)
    return "freeze a second worker past its session, and wake it"


def freeze_at_commit(scene, role=None):
    """It wakes with its transaction open and its output written, after another worker has done the same work."""
    role = role or scene.random.choice(ROLES)
    _trip(scene, role, "before", "SIGSTOP")
    other = scene.add_worker(role)
    time.sleep(_PAST_A_SESSION_S)
    scene.wait_until_working()
    scene.worker.signal_all(signal.SIGCONT)
    scene.wait_until_working()
    scene.remove(other)
    return f"freeze {role} just before a commit, and wake it after another has taken over"


def two_trainers(scene):
    other = scene.add_worker("train")
    wait_for(lambda: (shares := scene.partitions_per_member("train"))[:-1] == [0] and shares[-1], "two trainers")
    scene.wait_until_working()
    other.kill()
    scene.remove(other)
    return "start a second trainer, and kill it"


def scale_out_and_back(scene):
    others = [scene.add_worker(), scene.add_worker()]
    for role in "ingest", "join", "score":
        wait_for(lambda role=role: scene.partitions_per_member(role) == [1, 1, 2], f"an even spread of {role}")
    scene.wait_until_working()
    for other in others:
        scene.remove(other)
    return "go from one worker to three and back"


def kill_broker(scene):
    """Of several, the one that leads some partition of the pipeline's. The rest must go on without it."""
    names = TopicNames.of(scene.settings)
    topic = scene.random.choice(
        [names.requests, names.by_user, names.join_changelog, names.instances, names.checkpoints]
    )
    leader = _partitions(scene, topic)[0].leader
    scene.brokers.kill(leader)
    if len(scene.brokers.nodes) > 1:
        scene.wait_until_working()
    scene.brokers.nodes[leader].start()
    _wait_for_replicas(scene)
    return f"kill -9 the broker that leads {topic}, and start it again"


def freeze_broker(scene):
    """Its sockets stay open. Of several, the rest must go on without it, soon after they have dropped it."""
    topic, cluster = TopicNames.of(scene.settings).requests, Cluster(scene.settings)
    leader = scene.random.choice(_partitions(scene, topic)).leader
    is_alone, started = len(scene.brokers.nodes) == 1, time.monotonic()
    with scene.brokers.frozen(leader):
        time.sleep(_PAST_A_SESSION_S if is_alone else 2)
        if not is_alone:
            with suppress(KafkaTrouble):
                assert min(cluster.end_offsets([topic]).values()) >= 0, "The frozen leader's offset is not an offset."
            scene.wait_until_working()
    frozen_s = time.monotonic() - started
    assert frozen_s < _MOST_STALL_S, f"The pipeline waited {frozen_s:.0f} s for a frozen broker."
    _wait_for_replicas(scene)
    return f"freeze a broker for {frozen_s:.1f} s{'' if is_alone else ', until every role has gone on without it'}"


def remake_input(scene):
    """All of it has been read, so nothing is lost."""
    topic, admin = scene.settings.prefix + scene.random.choice(STREAMS), scene.admin()
    with scene.load.paused():
        scene.wait_until_read()
        admin.delete_topics([topic])[topic].result()
        time.sleep(scene.random.choice([0, 4]))
        wait_for(lambda: create_topics(scene.settings), "the topic to be made again")
    scene.resets.add(topic)
    return f"delete {topic}, and make it again"


def truncate_input(scene):
    """What goes has been read. Half of the time, the partitions have grown past the old positions when next read."""
    topic = scene.settings.prefix + scene.random.choice(STREAMS[:2])
    with scene.load.paused():
        scene.wait_until_read()
        sizes, events = scene.brokers.log_sizes(topic), scene.load.events
    wait_for(lambda: scene.load.events > events, "more events")
    with scene.load.paused():
        scene.wait_until_read()
        ends = Cluster(scene.settings).end_offsets([topic])
        if is_unseen := scene.random.random() < 0.5:
            scene.worker.signal_all(signal.SIGSTOP)
        scene.brokers.cut_back(sizes)
    if is_unseen:
        cluster = Cluster(scene.settings)
        wait_for(lambda: all(end > ends[place] for place, end in cluster.end_offsets([topic]).items()), "new events")
        scene.worker.signal_all(signal.SIGCONT)
    _wait_for_replicas(scene)
    scene.resets.add(topic)
    return f"truncate {topic}{', and fill it again while the worker is frozen' * is_unseen}"


def copy_state(scene):
    """As a machine image does."""
    scene.worker.stop()
    copy = shutil.copytree(scene.worker.state_dir, scene.folder / "copied-state")
    scene.worker.start()
    other = scene.add_worker(state_dir=copy)
    for role in "ingest", "join", "score":
        wait_for(lambda role=role: scene.partitions_per_member(role) == [2, 2], f"an even spread of {role}")
    scene.wait_until_working()
    scene.remove(other)
    shutil.rmtree(copy)
    return "start a second worker on a copy of the state folder"


def throttle(scene):
    """A trainer that starts writes a snapshot, which may take several transactions. It is killed after the first."""
    with scene.brokers.quota(_QUOTA_BYTES_PER_S):
        time.sleep(_PAST_A_SESSION_S)
        kill_role(scene, "train")
        kill_at_commit(scene, "train", "after")
        scene.wait_until_working()
    return f"limit writes to {_QUOTA_BYTES_PER_S // 1000} KB/s, and kill the trainer as it writes a snapshot"


def outlive_tombstones(scene):
    """The worker comes back to a copy of its state from before deletions that the changelog has since forgotten."""
    topic, old_copy = TopicNames.of(scene.settings).join_changelog, scene.folder / "old-state"
    scene.worker.stop()
    shutil.copytree(scene.worker.state_dir, old_copy)
    scene.worker.start()
    old_keys = {key for key, value in _changelog(scene, topic).items() if value is not None}
    usual = Cluster(scene.settings).topic_config(topic)
    eager = {"segment.ms": "1000", "delete.retention.ms": "1000", "min.cleanable.dirty.ratio": "0"}
    _configure(scene, topic, eager)
    wait_for(
        lambda: scene.require_alive() or len(old_keys - _changelog(scene, topic).keys()) > len(old_keys) // 4,
        "compaction to drop the old keys and their tombstones",
        timeout_s=180,
        every_s=1,
    )
    _configure(scene, topic, {name: usual[name] for name in eager})
    scene.worker.kill()
    shutil.rmtree(scene.worker.state_dir)
    old_copy.rename(scene.worker.state_dir)
    scene.worker.start()
    return "restore a state folder older than the compacted changelog's tombstones"


def _trip(scene, role, point, signal_name, then=lambda: None):
    trigger = scene.triggers / f"{role}.{point}.{signal_name}"
    trigger.touch()
    then()
    wait_for(lambda: scene.require_alive() or not trigger.exists(), f"{role} to commit", timeout_s=120, every_s=0.02)


def _wait_for_replicas(scene):
    names = TopicNames.of(scene.settings)
    wait_for(
        lambda: all(
            len(part.isrs) == len(part.replicas) for name in vars(names).values() for part in _partitions(scene, name)
        ),
        "the broker to catch up",
        timeout_s=120,
    )


def _partitions(scene, topic):
    return list(Cluster(scene.settings).existing([topic])[topic].partitions.values())


def _changelog(scene, topic):
    cluster = Cluster(scene.settings)
    with Reader(scene.settings) as reader:
        batches = reader.seek(cluster.start_offsets([topic])).until(cluster.end_offsets([topic]))
        return {(record.partition(), record.key()): record.value() and b"" for records in batches for record in records}


def _configure(scene, topic, values):
    entries = [ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET) for name, value in values.items()]
    resource = ConfigResource("topic", topic, incremental_configs=entries)
    admin = scene.admin()
    admin.incremental_alter_configs([resource])[resource].result()


def delay_stream(scene, stream=None):
    """The other streams get hours ahead of it, and a role is killed while they wait."""
    stream = stream or scene.random.choice(STREAMS)
    with scene.load.paused():
        records = scene.load.take(_DELAYED_SLICES)
        scene.load.send([record for record in records if record[0] != stream])
        wait_for(lambda: stream in scene.behind(), f"the {stream} to be waited for")
        killed = kill_role(scene, scene.random.choice(["ingest", "join", "train"]))
        time.sleep(2)
        scene.load.send([record for record in records if record[0] == stream])
    return f"the {stream} come hours behind, with {killed}"


def pause_traffic(scene):
    with scene.load.paused():
        time.sleep(3)
    return "no traffic for 3 s"


def click_as_bots(scene):
    users = scene.random.choice([["bot"] * 150, [f"bot{number}" for number in range(150)]])
    with scene.load.paused():
        scene.load.send(scene.load.take(1) + _stories(users, scene.load.time_ms, STREAMS))
    return f"150 clicks on one ad, from {len(set(users))} ids"


def run_clock_fast(scene):
    """Callbacks alone: whole ads would be learned at the next idle period, and in a replay only at their time."""
    with scene.load.paused():
        scene.load.send(_stories(["fast"] * 12, scene.load.time_ms + 50 * MINUTE_MS, STREAMS[1:]))
    return "a dozen callbacks from a clock that is 50 minutes fast"


def _stories(users, time_ms, streams):
    def line(number, user):
        ids = {"request_id": f"{time_ms}-{number}", "user_id": user, "ad_id": "odd", "ads": [{"ad_id": "odd"}]}
        return orjson.dumps(ids | {"timestamp": time_ms})

    return [(stream, user.encode(), line(number, user)) for number, user in enumerate(users) for stream in streams]


WEIGHTS = {
    kill_role: 8,
    kill_at_commit: 14,
    kill_in_rewind: 2,
    kill_worker: 3,
    terminate_worker: 1,
    delete_state: 1,
    corrupt_state: 3,
    fill_disk: 0.5,
    freeze_worker: 0.5,
    freeze_at_commit: 1,
    two_trainers: 0.5,
    scale_out_and_back: 0.5,
    kill_broker: 1,
    freeze_broker: 0.5,
    remake_input: 1,
    truncate_input: 1,
    copy_state: 0.5,
    throttle: 0.3,
    outlive_tombstones: 0.3,
    delay_stream: 2,
    pause_traffic: 1,
    click_as_bots: 1,
    run_clock_fast: 1,
}
"""How often each is drawn. The slow ones are rarer."""
