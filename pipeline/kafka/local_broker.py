"""Runs a real Apache Kafka on this machine, in KRaft mode, as a child process."""

import fcntl
import json
import os
import re
import socket
import subprocess
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.kafka.clients import client_config
from pipeline.kafka.download import find_java, kafka_jars
from pipeline.system.processes import LOOPBACK, free_port, spawn, stop

_START_TIMEOUT_S = 90.0
_STOP_GRACE_S = 15.0

_LOCK_FILE = "pctr-broker.lock"
_PROPERTIES_FILE = "server.properties"
_RECORDS_FOLDER = "records"

_JVM_OPTIONS = (
    "-Xmx512m",
    "-XX:+ExitOnOutOfMemoryError",
    # The broker shares a few cores with the pipeline, so it does without the optimising compiler and GC threads.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Djava.awt.headless=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ssXXX",
)

_ONE_SMALL_NODE = {
    "node.id": "1",
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    # The path is relative, so that the folder can move, and a comma in its name is not read as a list.
    "log.dirs": _RECORDS_FOLDER,
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.num.partitions": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "group.initial.rebalance.delay.ms": "0",
    # A dead writer's open transaction holds back every reader until it is aborted.
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    # Kafka's default would take a quarter of the heap.
    "log.cleaner.dedupe.buffer.size": str(16 * 2**20),
    # A new broker takes traffic only after a heartbeat has shown it to be up to date.
    "broker.heartbeat.interval.ms": "250",
    # After kill -9, a broker cannot register again until its old session has run out.
    "broker.session.timeout.ms": "3000",
}


class LocalBroker:
    """One Kafka node on 127.0.0.1, which keeps its topics in `data_dir` from one start to the next.

    `properties` override Kafka's server properties. Nodes form a cluster if they share a `cluster.id` and
    `controller.quorum.voters`. Given `listeners` must include a plaintext one on `port`, and come with the voters.
    """

    def __init__(self, data_dir: Path, port: int = 0, properties: Mapping[str, str] = {}) -> None:
        self.data_dir = data_dir
        self.port = port or free_port()
        self.log_file = data_dir / "kafka.log"
        self._properties = dict(properties)
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    @property
    def pid(self) -> int:
        return self._started.pid

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Returns once the broker answers clients."""
        java = [find_java(), *_JVM_OPTIONS]
        with ExitStack() as resources:
            self._require_free_port()
            self._claim_data_dir(resources)
            java += ["-cp", str(kafka_jars() / "*")]
            self.log_file.write_bytes(b"")
            self._write_properties()
            if not (self.data_dir / _RECORDS_FOLDER / "meta.properties").exists():
                cluster_id = self._properties.get("cluster.id", uuid.uuid4().hex[:22])
                tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "-c", _PROPERTIES_FILE]
                if self._launch([*java, *tool], resources).wait() != 0:
                    raise self._failure("could not format its folder")
            self._process = self._launch([*java, "kafka.Kafka", _PROPERTIES_FILE], resources)
            self._wait_until_answering()
            self._resources = resources.pop_all()

    def stop(self) -> None:
        self._resources.close()

    def wait(self) -> None:
        """Blocks while the broker runs, and raises if it fails."""
        if (status := self._started.wait()) != 0:
            raise self._failure(f"was killed by signal {-status}" if status < 0 else f"stopped with status {status}")

    @property
    def _started(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise RuntimeError("The broker has not been started")
        return self._process

    def _require_free_port(self) -> None:
        try:
            socket.create_server((LOOPBACK, self.port)).close()
        except OSError as error:
            cause = os.strerror(error.errno or 0).lower()
            raise PctrError(f"Kafka cannot listen on {self.address}: {cause}. Choose another port.") from None

    def _claim_data_dir(self, resources: ExitStack) -> None:
        if self.data_dir.exists() and not self.data_dir.is_dir():
            raise PctrError(f"{self.data_dir} is a file. Give the broker a new or empty folder.")
        self.data_dir.mkdir(parents=True, exist_ok=True)
        names = {path.name for path in self.data_dir.iterdir()} - {"lost+found", ".DS_Store"}
        if names and _LOCK_FILE not in names:
            raise PctrError(
                f"{self.data_dir} holds files that are not a pctr broker's, such as {min(names)}. "
                "Give the broker a new or empty folder."
            )
        lock = resources.enter_context((self.data_dir / _LOCK_FILE).open("a"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PctrError(f"{self.data_dir} is in use by another broker. Stop it, or use another folder.") from None

    def _write_properties(self) -> None:
        controller = f"{LOOPBACK}:{free_port()}"
        properties = _ONE_SMALL_NODE | {
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.quorum.voters": f"{self._node_id}@{controller}",
            **self._properties,
        }
        file = self.data_dir / _PROPERTIES_FILE
        # Secured listeners keep their passwords here.
        file.touch(mode=0o600)
        # Java's properties files take the same escapes as JSON text.
        file.write_text("".join(f"{name}={json.dumps(value)[1:-1]}\n" for name, value in properties.items()))

    @property
    def _node_id(self) -> str:
        return (_ONE_SMALL_NODE | self._properties)["node.id"]

    def _launch(self, command: list[str], resources: ExitStack) -> subprocess.Popen[bytes]:
        with self.log_file.open("ab") as log:
            # On Ctrl-C, workers need the broker until they have finished their transactions.
            process = spawn(
                command, ignore_ctrl_c=True, cwd=self.data_dir, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        resources.callback(stop, [process], _STOP_GRACE_S)
        return process

    def _wait_until_answering(self) -> None:
        config = client_config(Settings(bootstrap_servers=self.address))
        admin = AdminClient(config | {"reconnect.backoff.ms": 50, "reconnect.backoff.max.ms": 50})
        deadline = time.monotonic() + _START_TIMEOUT_S
        while self._started.poll() is None:
            with suppress(KafkaException):
                if int(self._node_id) in admin.list_topics(timeout=0.5).brokers:
                    return
            if time.monotonic() > deadline:
                raise self._failure(f"did not answer within {_START_TIMEOUT_S:.0f} s")
            time.sleep(0.05)
        raise self._failure("stopped while starting")

    def _failure(self, what_happened: str) -> PctrError:
        log = self.log_file.read_text(errors="replace")
        causes = re.findall(r"^(?:Caused by: |Exception in thread \S+ )?[\w.$]+(?:Exception|Error): (.+)", log, re.M)
        cause = f": {causes[-1].rstrip('. ')[:300]}" if causes else ""
        return PctrError(f"Kafka {what_happened}{cause}. See {self.log_file}.")
