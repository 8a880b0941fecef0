"""The log, as a collector reads it."""

import json
import subprocess
import sys
from datetime import datetime

from pipeline.config.settings import Settings
from tools.harness import pctr

TROUBLED = """
import logging, sys, threading, warnings
from pipeline.system import logs
from pipeline.config.settings import Settings

logs.configure(Settings(log_format=sys.argv[1]), sys.argv[2])
logging.getLogger("aiokafka").error("A retry.")
logging.getLogger("pipeline.agents").info("Two\\nlines of %s.", '"text" \\udcff')
warnings.warn("Careful.")
thread = threading.Thread(target=lambda: {}["in a thread"])
thread.start()
thread.join()
1 / 0
"""


def log_of(log_format, name="join"):
    return subprocess.run([sys.executable, "-c", TROUBLED, log_format, name], capture_output=True, text=True).stderr


def test_every_line_is_an_object_even_a_warning_or_a_traceback():
    said, warned, thread, main = entries = [json.loads(line) for line in log_of("json").splitlines()]
    assert [entry["level"] for entry in entries] == ["info", "warning", "critical", "critical"]
    assert (said["process"], said["message"]) == ("join", 'Two\nlines of "text" \udcff.')
    assert datetime.fromisoformat(said["time"]).tzname() == "UTC"
    assert "Careful." in warned["message"]
    assert thread["traceback"].endswith("KeyError: 'in a thread'")
    assert main["traceback"].endswith("ZeroDivisionError: division by zero")


def test_as_text_a_line_names_its_process_unless_that_is_the_command_itself():
    assert log_of("text").splitlines()[0][8:] == " join: Two"
    assert log_of("text", "run").splitlines()[0] == "Two"


def test_the_error_that_ends_a_worker_is_an_object_too():
    result = pctr("run", "--log-format", "json", settings=Settings(bootstrap_servers="no address"))
    entry = json.loads(result.stderr)
    assert (result.returncode, entry["level"], entry["process"]) == (1, "error", "run")
    assert "host:port" in entry["message"]
