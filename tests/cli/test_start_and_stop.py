"""How the commands start, fail and stop."""

import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from pipeline.config.settings import ROLES, Http, Topics
from pipeline.kafka.topics import create_topics
from pipeline.serving.listening import listen
from pipeline.system.processes import free_port, spawn
from tests.support.commands import PCTR, callback, environment_for, ready, refusal, request, send, status_when
from tools.harness import RunningWorker, is_alive, output, pctr, tailed, wait_for


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    output("simulate", folder, "--requests", 50)
    return folder


def refusals(settings, folder):
    commands = [("produce", folder), ("run",), ("run", "--until-caught-up"), ("tail",), ("status",), ("replay",)]
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(lambda command: refusal(pctr(*command, settings=settings, timeout=15)), commands))


def test_an_unreachable_broker_is_one_line_within_15_seconds(settings, folder):
    nowhere = replace(settings, bootstrap_servers=f"127.0.0.1:{free_port()}")
    assert all("Cannot connect to Kafka" in line for line in refusals(nowhere, folder))


def test_a_missing_topic_is_one_line_within_15_seconds(settings, folder):
    assert all("pctr topics create" in line for line in refusals(settings, folder))


def test_produce_leaves_someone_elses_topic_alone(settings, folder):
    theirs = replace(settings, topics=Topics(requests=f"{settings.prefix}theirs"))
    assert "write_overridden_inputs" in refusal(pctr("produce", folder, settings=theirs))


def test_a_port_or_a_state_folder_in_use_is_one_line(settings):
    create_topics(settings, partitions=1)
    with listen(Http(port=0)) as taken:
        assert "in use" in refusal(pctr("run", "--port", taken.getsockname()[1], settings=settings))
    with RunningWorker(settings, settings.state_dir, "train") as worker:
        wait_for(worker.roles, "the role")
        assert "its own --state-dir" in refusal(pctr("run", "train", settings=settings))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_worker_leaves_no_process_behind(settings, number):
    create_topics(settings, partitions=1)
    with RunningWorker(settings, settings.state_dir, "--port", 0) as worker:
        ready(worker)
        children = worker.roles()
        assert set(children) == {*ROLES, "http"}
        worker.process.send_signal(number)
        assert worker.process.wait(30) == (-number if number == signal.SIGKILL else 0)
        wait_for(lambda: not any(map(is_alive, children.values())), "the roles to end", timeout_s=5)
        assert "Traceback" not in worker.log


def test_a_role_that_dies_is_restarted_and_one_that_keeps_dying_ends_the_worker(settings):
    create_topics(settings, partitions=1)
    with RunningWorker(settings, settings.state_dir, "ingest") as worker:
        wait_for(worker.roles, "the role")["ingest"].kill()
        send(settings, "requests", [request(1, 0)])
        status_when(settings, lambda status: status["events"]["requests"]["read"], "the restarted role")

        deadline = time.monotonic() + 60
        while worker.is_running and time.monotonic() < deadline:
            for role in worker.roles().values():
                role.kill()
            time.sleep(0.05)
        assert worker.process.returncode == 1
        assert re.findall(r"Restarting it in (\S+) s", worker.log)[-5:] == ["0.25", "0.5", "1", "2", "4"]
        assert "has died 6 times in a row" in worker.log


def test_tail_follows_from_now_on_and_shows_users_text_as_text(settings):
    create_topics(settings, partitions=1)
    send(settings, "requests", [request(1, 0)])
    send(settings, "impressions", [callback(1, 1)])
    with RunningWorker(settings, settings.state_dir, "ingest", "join"):
        status_when(settings, lambda status: status["instances"]["negative"], "the first instance")
        with spawn([*PCTR, "tail", "instances"], env=environment_for(settings), stdout=subprocess.PIPE) as tail:
            with ThreadPoolExecutor(1) as pool:
                line = pool.submit(tail.stdout.readline)
                for number in range(2, 60):
                    send(settings, "requests", [request(number, number, user="\x1b[2J")])
                    send(settings, "impressions", [callback(number, number, user="\x1b[2J")])
                    time.sleep(0.5)
                    if line.done():
                        break
                tail.send_signal(signal.SIGINT)
            assert b"user \\x1b[2J" in line.result()
            assert tail.wait(10) == 130
    assert tailed("instances", settings)[0]["request_id"] == "r1"
