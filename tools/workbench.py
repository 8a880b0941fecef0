"""What the measuring commands share: their options, a cache, a Kafka, and inputs that several of them read."""

import argparse
import itertools
import json
import re
import shutil
import sys
import tempfile
import time
import traceback
import uuid
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import psutil
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic
from platformdirs import user_cache_path

from pipeline.config.settings import ROLES, Settings, Topics
from pipeline.config.streams import STREAMS
from pipeline.kafka.catalogue import catalogue
from pipeline.kafka.clients import Cluster, client_config
from pipeline.kafka.local_broker import LocalBroker
from pipeline.kafka.topics import create_topics
from pipeline.system.processes import LOOPBACK
from tools.harness import output
from tools.measuring import cost_of_catching_up, measured, total_bytes

PEERS = Path(__file__).with_name("peers")
LEARNING_ROLES = ("ingest", "join", "train")
TINY = 1000
"""The simulated requests of a run that is nearly all start-up."""

# With no compaction or retention during a run, a topic's size is what was written to it.
_KEEP_EVERYTHING = {"log.cleaner.backoff.ms": "86400000", "log.retention.check.interval.ms": "86400000"}


def run(parts, usage):
    """The command line of a tool whose `parts` each take a Workbench. If one fails, the rest still run."""
    parser = argparse.ArgumentParser(usage=usage)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(parts)}. By default, all.")
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies the size of every input.")
    parser.add_argument("--runs", type=int, default=1, help="How often to repeat a comparison with a peer.")
    parser.add_argument(
        "--cache", type=Path, default=user_cache_path("pctr-benchmark"), help="Keeps inputs and peers. %(default)s"
    )
    parser.add_argument("--broker-port", type=int, help="Uses the `pctr broker` on this port, and starts none.")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in parts]:
        parser.error(f"there is no part {unknown[0]!r}. Choose from {', '.join(parts)}.")
    sys.stdout.reconfigure(line_buffering=True)
    if options.scale != 1:
        print("The targets are for --scale 1. At another, a verdict means little.")
    failed = []
    with ExitStack() as stack:
        bench = Workbench(options, stack)
        for name in options.parts or parts:
            print(f"\n== {name}")
            started = time.monotonic()
            try:
                parts[name](bench)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            finally:
                try:
                    bench.drop_topics()
                except KafkaException as error:
                    print(f"Some topics were not deleted, and the next part will try again: {error}", file=sys.stderr)
            print(f"({name} took {time.monotonic() - started:.0f} s)")
    sys.exit(f"\nFailed: {', '.join(failed)}." if failed else 0)


def verdict(is_met):
    return "met" if is_met else "MISSED"


def figures_in(printed):
    """Each name=number. Of two with one name, the last."""
    return {name: json.loads(number) for name, number in re.findall(r"(\w+)=([\d.]+)(?!\S)", printed)}


def events_read(summary):
    return sum(counts["read"] for counts in summary["events"].values())


class Load(NamedTuple):
    """The traffic of peers/load.py, in topics."""

    prefix: str
    events: int
    json_bytes: int

    @property
    def topics(self):
        return Topics(**{stream: self.prefix + stream for stream in STREAMS})


class Workbench:
    def __init__(self, options, stack):
        self.scale, self.runs, self._options, self._stack = options.scale, options.runs, options, stack
        self.cache = options.cache.absolute()
        self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pctr-measuring-")))
        self._name, self._numbers = f"measuring-{uuid.uuid4().hex[:8]}", itertools.count()
        self._to_drop, self._start_ups = [], {}

    def scaled(self, size):
        return max(1, round(size * self.scale))

    def cached(self, name, build):
        """A folder that `build` has filled, in this run or an earlier one."""
        folder, done = self.cache / name, self.cache / f"{name}.done"
        if not (done.exists() and folder.exists()):
            print(f"Making {folder}", file=sys.stderr)
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            build(folder)
            done.touch()
        return folder

    def simulated(self, requests):
        return self.cached(f"simulated-{requests}", lambda folder: output("simulate", folder, "--requests", requests))

    def new_path(self):
        return self.scratch / str(next(self._numbers))

    @cached_property
    def _port(self):
        broker = LocalBroker(self.cache / "kafka", properties=_KEEP_EVERYTHING)
        return self._options.broker_port or self._stack.enter_context(broker).port

    @property
    def address(self):
        return f"{LOOPBACK}:{self._port}"

    @cached_property
    def broker(self):
        """Its process."""
        listening = (found for found in psutil.net_connections("tcp") if found.status == psutil.CONN_LISTEN)
        return psutil.Process(next(found.pid for found in listening if found.laddr.port == self._port))

    @cached_property
    def _admin(self):
        return AdminClient(client_config(Settings(bootstrap_servers=self.address)))

    def _topics(self, prefix):
        return sorted(name for name in self._admin.list_topics(timeout=60).topics if name.startswith(prefix))

    def stored_bytes(self, prefix):
        """By topic, less the prefix."""
        records = Path(self.broker.cwd(), "records")
        return {
            topic.removeprefix(prefix): total_bytes(
                file
                for file in records.glob(f"{topic}-*/*.log")
                if file.parent.name.removeprefix(f"{topic}-").isdigit()
            )
            for topic in self._topics(prefix)
        }

    def drop_later(self, prefix):
        """Its topics are deleted when the part ends."""
        self._to_drop.append(prefix)

    def drop_topics(self):
        self._drop(*self._to_drop)
        self._to_drop.clear()

    def _drop(self, *prefixes):
        if prefixes and (topics := self._topics(prefixes)):
            for deleted in self._admin.delete_topics(topics).values():
                deleted.result()

    def settings(self, **more):
        """For a pipeline of its own, whose topics are not made yet."""
        state_dir = self.new_path()
        self.drop_later(prefix := f"{self._name}-{state_dir.name}.")
        return Settings(bootstrap_servers=self.address, prefix=prefix, state_dir=str(state_dir), **more)

    def pipeline(self, folder=None, partitions=None, **more):
        """Its settings, once it has topics, with the folder's events in them."""
        create_topics(settings := self.settings(**more), partitions)
        if folder:
            output("produce", folder, settings=settings)
        return settings

    def start_up(self, *roles):
        """What a worker costs on empty topics. Before that, a tiny run compiles any kernel that has changed."""
        if not self._start_ups:
            cost_of_catching_up(self.pipeline(self.simulated(TINY)), *ROLES)
        if roles not in self._start_ups:
            self._start_ups[roles] = cost_of_catching_up(self.pipeline(), *roles)
        return self._start_ups[roles]

    def load(self, days, per_day=300_000):
        """It stays in the broker for later runs."""
        per_day = self.scaled(per_day)
        prefix = f"load-{days}x{per_day}."
        topics, note = [prefix + stream for stream in STREAMS], self.cache / f"{prefix}{self._options.broker_port}.txt"
        if not (note.exists() and self._topics(prefix) == sorted(topics)):
            print(f"Sending {days} days of {per_day:,} requests", file=sys.stderr)
            note.unlink(missing_ok=True)
            self._drop(prefix)
            partitions, kept = catalogue().default_partitions, {"retention.ms": "-1"}
            Cluster(self.settings()).create([NewTopic(topic, partitions, 1, config=kept) for topic in topics])
            printed = measured(sys.executable, PEERS / "load.py", self.address, prefix, days, 1, per_day).printed
            self.cache.mkdir(parents=True, exist_ok=True)
            note.write_text(printed)
        figures = figures_in(note.read_text())
        return Load(prefix, figures["events"], figures["bytes"])
