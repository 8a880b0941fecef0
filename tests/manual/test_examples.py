"""Runs the `sh` and `console` blocks of the manual, in order in each page. docs/contributing.md has the rules."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zlib
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from playwright.sync_api import expect

from pipeline.cli.main import main
from pipeline.config.settings import Http
from pipeline.config.streams import STREAMS
from pipeline.kafka.catalogue import catalogue
from pipeline.kafka.topics import create_topics
from pipeline.system.processes import free_port, spawn, stop
from pipeline.times import now_ms
from tests.cli.test_report import cells
from tests.support.brokers import scratch_settings
from tests.support.browser import chromium
from tests.support.commands import call, callback, ready, request, send, status_when
from tests.support.manual import PAGES, blocks, calls_in, programs_in, words_of
from tests.support.programs import require
from tools.harness import RunningWorker, environment_for, wait_for

TUTORIAL = "docs/tutorial.md"
PROGRAMS = {"pctr", "kcat", "curl", "echo", "printf", "cat", "export"}
"""A command that starts with any other installs something, or is a tool that measures."""
SMALL = {"simulate": {"requests": 2000}, "simulate-experiment": {"requests": 4000}, "replay": {"quick": True}}
"""These options replace the commands' defaults, so that the examples are quick."""


def commands_of(page):
    commands = (command for block in blocks(page) if block.is_run for command in block.commands())
    return [command for command in commands if next(calls_in(command), ["export"])[0] in PROGRAMS]


def require_programs_of(commands):
    for program in sorted(set().union(*map(programs_in, commands))):
        require(program)


def never_ends(command):
    program, *arguments = next(calls_in(command), [""])
    if program == "pctr" and arguments[:1] in (["run"], ["tail"], ["broker"], ["demo"]):
        return not {"--until-caught-up", "--exit-at-end", "--seconds", "--help"} & set(arguments)
    return program == "kcat" and "-C" in arguments and not {"-e", "-c"} & set(arguments)


def pctr_here(*arguments, **options):
    """Runs pctr in this process, which saves starting Python."""
    result = CliRunner().invoke(main, list(map(str, arguments)), default_map=SMALL, catch_exceptions=False, **options)
    assert result.exit_code == 0, f"pctr {shlex.join(map(str, arguments))}\n{result.output}"
    return result.stdout


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Writes the files that the pages assume the reader has."""
    folder = tmp_path_factory.mktemp("samples")
    pctr_here("simulate", folder / "events")
    requests = events_of(folder, "requests")
    for each in requests:
        each["arm"] = "control" if zlib.crc32(each["user_id"].encode()) % 10 else "new"
    (folder / "events" / "requests.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in requests))
    (folder / "request.json").write_text(json.dumps(next(each for each in requests if each["ads"])))
    rows = (f"2026-01-05 10:{n // 60:02}:{n % 60:02},u{n % 9},a{n % 7},{int(n % 11 == 0)}\n" for n in range(300))
    (folder / "log.csv").write_text("shown_at,user_id,ad_id,clicked\n" + "".join(rows))
    return folder


def events_of(folder, stream):
    return [json.loads(line) for line in (folder / "events" / f"{stream}.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def running(kafka_address, samples, tmp_path_factory):
    """Runs a pipeline with a few versions, a dead letter and recent requests in two arms, for the pages to share."""
    with scratch_settings(kafka_address) as settings:
        create_topics(settings, partitions=1)
        with RunningWorker(settings, tmp_path_factory.mktemp("running") / "state", "--port", 0) as worker:
            url, events = ready(worker), {stream: events_of(samples, stream) for stream in STREAMS}
            middle = events["requests"][1000]["timestamp"]
            for half in 0, 1:
                for stream in STREAMS:
                    send(settings, stream, [each for each in events[stream] if (each["timestamp"] > middle) == half])
                status_when(
                    settings, lambda s, n=half: s["models"].get("default", {}).get("version", 0) > n, "versions"
                )
            recent = [request(n, 0, user=f"u{n}", arm=("control", "new")[n % 2]) for n in range(20)]
            send(settings, "requests", [each | {"timestamp": now_ms()} for each in recent])
            send(settings, "impressions", [callback(0, 0) | {"timestamp": "soon"}])
            status_when(settings, lambda status: status["events"]["impressions"]["rejected"], "the dead letter")
            yield settings, url


class Reader:
    """Types a page's commands, with this test's addresses and topics in place of the usual ones."""

    def __init__(self, settings, url, held):
        self._settings, self._held, self._background = settings, held, []
        self._own_url = f"http://127.0.0.1:{settings.http.port}"
        self.url = url or self._own_url
        self._environment = environment_for(settings) | {"no_proxy": "127.0.0.1"}
        self._environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def enter(self, command):
        """Returns what the command printed, or None if it goes on in the background."""
        command = self._adapted(command)
        words, calls = words_of(command), list(calls_in(command))
        shell = ["bash", "-e", "-o", "pipefail", "-c"]
        if words[0] == "export":
            printed = subprocess.check_output([*shell, f"{command}\nenv -0"], env=self._environment, text=True)
            self._environment = dict(entry.split("=", 1) for entry in printed.split("\0") if entry)
        elif never_ends(command):
            self._leave_running([*shell, f"exec {command.removesuffix('&')}"], calls[0][1])
        elif calls == [words] and words[0] == "pctr" and words[1] != "run" and not set("$*") & set(command):
            return pctr_here(*words[1:], env=self._environment)
        else:
            ended = subprocess.run([*shell, command], env=self._environment, capture_output=True, text=True, input="")
            assert ended.returncode == 0, f"{command}\n{ended.stderr}"
            assert not ended.stdout.startswith('{"error"'), f"{command}\n{ended.stdout}"
            return ended.stdout
        return None

    def finish(self):
        for process, log in self._background:
            assert process.poll() is None, f"{process.args[-1]}\n{log.read_text()}"

    def _adapted(self, command):
        topics = "|".join(topic.name for topic in catalogue().topics)
        command = re.sub(rf"\bpctr\.({topics})\b", rf"{self._settings.prefix}\1", command)
        command = re.sub(r"[\w.-]+:909\d\b", self._settings.bootstrap_servers, command)
        command = re.sub(r"(http://)?(localhost|127\.0\.0\.1):8080\b", self.url, command)
        command = re.sub(r"^pctr broker\b", "pctr broker --port 0", command)
        for program, *_ in calls_in(command):
            ours = {"curl": self.url, "kcat": self._settings.bootstrap_servers}.get(program, "")
            assert ours in command, f"This would call an address that is not the test's: {command}"
        return command

    def _leave_running(self, arguments, name):
        log = Path(f"background-{len(self._background)}.log")
        with log.open("wb") as out:
            process = spawn(arguments, env=self._environment, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        self._held.callback(stop, [process], 30)
        self._background.append((process, log))
        started = {"run": "Running ", "broker": "is ready", "demo": "curl "}.get(name, "")
        wait_for(lambda: self.finish() or started in log.read_text(), f"{name} to start", timeout_s=120)
        if "/v1/score" in log.read_text() and name == "run":
            wait_for(lambda: call(f"{self._own_url}/readyz")[0] == 200, "the scorer", timeout_s=120)


@contextmanager
def following(commands, settings, url, samples, folder):
    """Enters the commands in a copy of the samples, and leaves running those that never end."""
    # A page that makes a folder has to find none there.
    made = re.findall(r"(?:^pctr simulate|--output) (\S+)", "\n".join(commands), re.MULTILINE)
    with chdir(shutil.copytree(samples, folder / "here", ignore=shutil.ignore_patterns(*made))), ExitStack() as held:
        reader = Reader(replace(settings, state_dir="pctr-state", http=Http(port=free_port())), url, held)
        for command in commands:
            reader.enter(command)
        yield reader
        reader.finish()


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page) and page != TUTORIAL])
def test_its_commands_run(page, settings, samples, request, tmp_path):
    commands, url = commands_of(page), None
    require_programs_of(commands)
    if not any("pctr topics create" in command for command in commands):
        settings, url = request.getfixturevalue("running")
    with following(commands, settings, url, samples, tmp_path):
        pass


@pytest.mark.parametrize("is_empty", [False, True], ids=["all of it", "on an empty pipeline"])
def test_after_the_tutorial_the_status_and_the_dashboard_count_every_event(is_empty, settings, samples, tmp_path):
    commands = commands_of(TUTORIAL)
    if is_empty:
        commands = [command for command in commands if command.startswith(("pctr topics create", "pctr run", "curl"))]
    require_programs_of(commands)
    with following(commands, settings, None, samples, tmp_path) as reader:
        sent = [1 + (0 if is_empty else len(events_of(Path(), stream))) for stream in STREAMS]

        def is_settled():
            status = json.loads(reader.enter("pctr status --json"))
            is_read = [status["events"][stream]["read"] for stream in STREAMS] == sent
            return is_read and status["monitor"]["total"]["clicks"] and not any(status["lag"].values()) and status

        status = wait_for(is_settled, "the monitor to count the click", timeout_s=120, every_s=0.2)
        if is_empty:
            assert [status["events"][stream]["used"] for stream in STREAMS] == [1, 1, 1]
            assert [status["monitor"]["total"][name] for name in ("requests", "impressions", "clicks")] == [1, 1, 1]
        assert reader.enter("pctr status").startswith("Healthy.")

        with chromium() as browser:
            page, errors = browser.new_page(), []
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(reader.url)
            expect(page.locator("#verdict")).to_have_text("Healthy", timeout=60_000)
            expect(page.locator("#arm-table")).to_be_visible(timeout=60_000)
            assert ["read", *(f"{count:,}" for count in sent)] in cells(page, "#event-table")
            assert not errors
            assert not re.search(r"NaN|undefined|null", page.inner_text("body"))
