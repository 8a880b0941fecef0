import signal
import sys

import psutil
import pytest

from pipeline.system.fork_server import ForkServer
from tools.harness import is_alive, wait_for

PROGRAM = """
import os, pathlib, signal, sys, time
from pipeline.system import fork_server

def prepare(folder):
    def run(name):
        def finish(*_):
            time.sleep(0.2)
            pathlib.Path(folder.decode(), "finished").touch()
            sys.exit()

        signal.signal(signal.SIGTERM, signal.SIG_IGN if name == "stubborn" else finish)
        pathlib.Path(folder.decode(), name).write_text(str(os.getpid()))
        sys.exit(int(name)) if name.isdigit() else time.sleep(60)

    return run

fork_server.serve(prepare)
"""


@pytest.fixture
def server(tmp_path):
    with (tmp_path / "log").open("wb") as log:
        server = ForkServer([sys.executable, "-c", PROGRAM], bytes(tmp_path), log)
        yield server
        server.close(0)


@pytest.fixture
def running(server, tmp_path):
    def start(name):
        server.start(name)
        return psutil.Process(int(wait_for(lambda: (tmp_path / name).exists() and (tmp_path / name).read_text(), name)))

    return start


def test_each_process_has_its_name_and_reports_how_it_ended(server, running):
    process = running("join")
    assert " ".join(process.cmdline()).strip() == "pctr: join"
    process.kill()
    assert wait_for(server.exits, "its end") == {"join": -signal.SIGKILL}
    server.start("78")
    assert wait_for(server.exits, "its end") == {"78": 78}


def test_closing_lets_a_process_finish_and_kills_one_that_will_not(server, running, tmp_path):
    processes = [running("join"), running("stubborn")]
    server.close(grace_s=1)
    assert (tmp_path / "finished").exists()
    assert not any(map(is_alive, processes))


def test_processes_die_with_the_server_and_can_be_started_again(server, running):
    process = running("join")
    process.parent().kill()
    assert wait_for(server.exits, "their end") == {"join": -signal.SIGKILL}
    wait_for(lambda: not is_alive(process), "its end", timeout_s=5)
    assert is_alive(running("train"))
