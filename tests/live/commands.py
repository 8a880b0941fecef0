"""Runs `pctr` as a user does: in a process of its own, with settings in its environment."""

import os
import subprocess
import sys
from functools import reduce

from pipeline.adapters.config import setting_types, variable_name
from pipeline.settings import Settings

PCTR = [sys.executable, "-m", "pipeline"]


def environment_for(settings):
    environment = {name: text for name, text in os.environ.items() if not name.startswith("PCTR_")}
    for name, _ in setting_types():
        value, default = (reduce(getattr, name.split("."), root) for root in (settings, Settings()))
        if value != default:
            environment[variable_name(name)] = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return environment


def pctr(*arguments, settings=None, timeout=120, **variables):
    environment = environment_for(settings or Settings()) | variables
    command = [*PCTR, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)


def refusal(result):
    """The one line that a failed command printed."""
    assert result.returncode == 1, result.stderr
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr
