"""How pytest-xdist shares out the tests. Its workers collect and run them, and its controller owns the broker."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

_MOST_WORKERS = 8
_LONGEST = (
    "end_to_end/test_faults.py",
    "end_to_end/test_pipeline.py",
    "end_to_end/test_wheel.py",
    "cli/test_start_and_stop.py",
    "manual/test_examples.py",
    "end_to_end/test_secured_pipeline.py",
    "kafka/test_local_broker.py",
)
_NOTE = pytest.StashKey[Path]()
"""A file that a worker makes if any test needs Kafka, and in which the controller then puts the address."""
_HELD = pytest.StashKey[ExitStack]()


def shared_address(config):
    """None unless this is a worker."""
    note = _note_of(config)
    return note and note.read_text()


def _note_of(config):
    return Path(config.workerinput["kafka_note"]) if hasattr(config, "workerinput") else None


def pytest_xdist_auto_num_workers():
    """One for each core. With more, live tests miss their deadlines on a slow machine, and end no sooner."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores, _MOST_WORKERS)


def pytest_configure_node(node):
    stash = node.config.stash
    if _HELD not in stash:
        stash[_HELD] = ExitStack()
        node.config.add_cleanup(stash[_HELD].close)
        stash[_NOTE] = Path(stash[_HELD].enter_context(tempfile.TemporaryDirectory()), "kafka")
    node.workerinput["kafka_note"] = str(stash[_NOTE])


def pytest_collection_modifyitems(config, items):
    """Long files start first, so that no worker is left alone with one at the end."""

    def turn(item):
        file = item.nodeid.partition("::")[0].removeprefix("tests/")
        return (
            _LONGEST.index(file)
            if file in _LONGEST
            else len(_LONGEST) + (not file.startswith(("end_to_end/", "cli/", "agents/", "runtime/", "serving/")))
        )

    if _note_of(config):
        items.sort(key=turn)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session):
    if (note := _note_of(session.config)) and any("kafka_address" in item.fixturenames for item in session.items):
        note.touch()


def pytest_xdist_node_collection_finished(node):
    """No test is handed out until this has returned for every worker."""
    note = node.config.stash[_NOTE]
    if note.exists() and not note.read_text():
        from tests.support.brokers import any_kafka

        note.write_text(node.config.stash[_HELD].enter_context(any_kafka()))
