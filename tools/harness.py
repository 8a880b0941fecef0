"""Runs `pctr` as a user does, with its settings in the environment."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from functools import reduce
from pathlib import Path

import msgspec
import psutil
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.config.loading import dump_settings, setting_types, variable_name
from pipeline.config.settings import DEFAULT_MODEL, Arm, Model, Settings
from pipeline.ops.status import CheckpointStatusReader
from pipeline.system.fork_server import TITLE
from pipeline.system.processes import spawn, stop
from pipeline.types.counts import STREAM_OUTCOMES

PCTR = [sys.executable, "-m", "pipeline"]


def environment_for(settings):
    environment = {name: text for name, text in os.environ.items() if not name.startswith("PCTR_")}
    blank = Settings(models=dict.fromkeys(settings.models, Model()), arms=dict.fromkeys(settings.arms, Arm()))
    plain, usual = dump_settings(settings), dump_settings(blank)
    for name in setting_types(settings.models, settings.arms):
        value, default = (reduce(dict.get, name.split("."), tree) for tree in (plain, usual))
        if value != default:
            environment[variable_name(name)] = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    for name in settings.models.keys() - {DEFAULT_MODEL}:
        environment[variable_name(f"models.{name}.method")] = settings.method_of(name)
    for name, arm in settings.arms.items():
        environment[variable_name(f"arms.{name}.bins")] = arm.bins
    return environment


def pctr(*arguments, settings=None, timeout=120, **variables):
    environment = environment_for(settings or Settings()) | variables
    command = [*PCTR, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)


def output(*arguments, settings=None, timeout=600):
    """What a command that must succeed prints. Only a worker gets a process of its own, since starting one is slow."""
    if arguments[0] == "run":
        result = pctr(*arguments, settings=settings, timeout=timeout)
        status = result.returncode
    else:
        environment = dict.fromkeys(os.environ) | environment_for(settings or Settings())
        result = CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)
        status = result.exit_code
    assert status == 0, f"pctr {arguments[0]} failed:\n{result.stderr}"
    return result.stdout


def tailed(topic, settings):
    lines = output("tail", topic, "--json", "--from-beginning", "--exit-at-end", settings=settings)
    return [json.loads(line) for line in lines.splitlines()]


def read_status(settings):
    """The checkpoints' part of `pctr status --json`."""
    with closing(CheckpointStatusReader(settings)) as reader:
        return msgspec.to_builtins(reader.read())


def wait_for(condition, what, timeout_s=60, every_s=0.1):
    """Gives the first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout_s} s for {what}.")
        time.sleep(every_s)
    return value


class RunningWorker:
    """`pctr run`, in the background. Its log is beside its state folder."""

    def __init__(self, settings, state_dir, *arguments, **variables):
        self.state_dir, self.log_file = Path(state_dir), Path(f"{state_dir}.log")
        self._command = [*PCTR, "run", *map(str, arguments), "--state-dir", str(state_dir)]
        self._environment = environment_for(settings) | variables
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self.log_file.open("ab") as log:
            self.process = spawn(self._command, env=self._environment, stdout=log, stderr=log)

    def stop(self):
        self.signal_all(signal.SIGCONT)
        stop([self.process], grace_s=30)
        return self.process.returncode

    def kill(self):
        processes = self.signal_all(signal.SIGKILL)
        self.process.wait()
        wait_for(lambda: not any(map(is_alive, processes)), "the killed processes to end", every_s=0.01)

    def signal_all(self, number):
        processes = list(self.processes().values()) if self.is_running else []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return processes

    @property
    def is_running(self):
        return self.process.poll() is None

    @property
    def log(self):
        return self.log_file.read_text()

    def processes(self):
        """By name. The one that was started is "run"."""
        found = {}
        with suppress(psutil.NoSuchProcess):
            found["run"] = psutil.Process(self.process.pid)
            for child in found["run"].children(recursive=True):
                with suppress(psutil.Error):
                    if (title := " ".join(child.cmdline()).strip()).startswith(TITLE):
                        found[title.removeprefix(TITLE)] = child
        return found

    def roles(self):
        return {name: process for name, process in self.processes().items() if name not in ("run", "fork server")}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def differences_from_replay(settings, scratch, folder=None):
    """How what the workers made differs from a replay of the folder, or of the topics."""
    file = Path(scratch) / "replayed-instances.jsonl"
    replayed = json.loads(output("replay", *filter(None, [folder]), "--json", "--instances", file, settings=settings))
    status = json.loads(output("status", "--json", settings=settings))
    problems = []

    live = Counter(
        output("tail", "instances", "--json", "--from-beginning", "--exit-at-end", settings=settings).split("\n")
    )
    expected = Counter(file.read_text().split("\n"))
    if live != expected:
        problems.append(f"{(live - expected).total()} instances are extra, and {(expected - live).total()} missing")
    if status["instances"] != replayed["instances"]:
        problems.append(f"the instance counts are {status['instances']}, not {replayed['instances']}")

    for stream, counts in status["events"].items():
        # What is still pending live is unmatched once a replay has seen the end.
        ended = {name: counts[name] for name in ("read", *STREAM_OUTCOMES)}
        ended["unmatched"] += counts["pending"]
        if ended != replayed["events"][stream] or counts["pending"] < 0 or counts["late"]:
            problems.append(f"the {stream} are {counts}, not {replayed['events'][stream]}")

    versions = [version for version in tailed("models", settings) if version["model"] == DEFAULT_MODEL]
    # A rewind or an import has a parent of its own.
    if any(each["version"] != n + 1 or (each["parent"] != n and not each["origin"]) for n, each in enumerate(versions)):
        problems.append("the versions do not follow one another")
    if (checksum := versions[-1]["checksum"] if versions else None) != replayed["models"]["default"]["checksum"]:
        problems.append(f"the checksum is {checksum}, not {replayed['models']['default']['checksum']}")

    requests, rejected = status["events"]["requests"], sum(counts["rejected"] for counts in status["events"].values())
    predictions = (requests["read"] - requests["rejected"]) * len(settings.models)
    for topic, count in ("predictions", predictions), ("dead-letters", rejected):
        if (found := len(tailed(topic, settings))) != count:
            problems.append(f"{topic} holds {found} records, not {count}")
    return problems
