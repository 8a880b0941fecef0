"""Lets the fault runner stop a role at an exact point of its commit. Python loads this from PYTHONPATH.

The runner leaves a file named ROLE.POINT.SIGNAL in the folder FAULT_TRIGGERS. The next commit of that role to get to
that point, with some output in it, takes the file and sends its own process that signal.
"""

import multiprocessing
import os
import signal
import sys
from pathlib import Path


def _trip(role, point):
    for name in "SIGKILL", "SIGSTOP":
        try:
            (Path(os.environ["FAULT_TRIGGERS"]) / f"{role}.{point}.{name}").unlink()
        except FileNotFoundError:
            continue
        os.kill(os.getpid(), getattr(signal, name))


class _Tripping:
    def __init__(self, role, producer):
        self._role, self._producer, self._records = role, producer, 0

    def __getattr__(self, name):
        return getattr(self._producer, name)

    def produce(self, *arguments, **keywords):
        self._producer.produce(*arguments, **keywords)
        self._records += 1

    def commit_transaction(self, timeout_s):
        has_output, self._records = self._records > 1, 0
        if has_output:
            self._producer.flush(timeout_s)
            _trip(self._role, "before")
        self._producer.commit_transaction(timeout_s)
        if has_output:
            _trip(self._role, "after")


def _role():
    return multiprocessing.current_process().name


def _install():
    from pipeline.kafka import transactions

    make_producer, commit = transactions.producer, transactions.Transactor.commit
    transactions.producer = lambda *arguments, **keywords: _Tripping(_role(), make_producer(*arguments, **keywords))

    def commit_output_then_position(self, records, ahead=()):
        if os.environ.get("FAULT_BREAK_COMMIT_ORDER") != _role():
            return commit(self, records, ahead)
        offset = commit(self, records[1:], ahead) if len(records) > 1 else 0
        commit(self, records[:1])
        return offset

    transactions.Transactor.commit = commit_output_then_position


if "pipeline.agents" in sys.orig_argv:
    _install()
