"""Measures a worker's processes from outside. Linux only."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tools.harness import RunningWorker


@dataclass
class Cost:
    wall_s: float = 0.0
    cpu_s: dict = field(default_factory=dict)
    peak_mb: dict = field(default_factory=dict)
    """Both by role. The process that supervises them is "run"."""
    disk_mb: list = field(default_factory=list)

    def sample(self, worker):
        self.disk_mb.append(folder_mb(worker.state_dir))
        for role, process in {"run": psutil.Process(worker.process.pid), **worker.roles()}.items():
            with suppress(psutil.Error, OSError, IndexError):
                self.cpu_s[role] = cpu_s(process)
                peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
                self.peak_mb[role] = int(peak_kb) // 1024


def cpu_s(process):
    times = process.cpu_times()
    return times.user + times.system


def cost_of_catching_up(settings, *roles):
    cost, started, before = Cost(), time.monotonic(), psutil.Process().cpu_times()
    with RunningWorker(settings, settings.state_dir, *roles, "--until-caught-up") as worker:
        while worker.is_running:
            cost.sample(worker)
            time.sleep(0.1)
    assert worker.process.returncode == 0, worker.log
    after = psutil.Process().cpu_times()
    # The kernel's total is exact. What the samples missed at the very end goes to the supervisor.
    total_s = after.children_user + after.children_system - before.children_user - before.children_system
    cost.cpu_s["run"] += total_s - sum(cost.cpu_s.values())
    cost.wall_s = time.monotonic() - started
    return cost


def folder_mb(folder):
    size = 0
    for file in Path(folder).rglob("*"):
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return size >> 20
