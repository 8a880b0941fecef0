"""Measures commands, and a worker's processes, from outside. It needs Linux and GNU time."""

import re
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from pipeline.config.settings import Settings
from tools.harness import PCTR, RunningWorker, environment_for

_SAMPLE_EVERY_S = 0.1
_SAMPLES_PER_SEARCH = 8
"""Finding a worker's processes reads all of /proc, and sizing its folder every file, so those are done less often."""


@dataclass
class Usage:
    wall_s: float
    cpu_s: float
    """Of all its threads, and of the processes that it waited for."""
    peak_mb: int
    """Of the largest process."""
    printed: str

    def __str__(self):
        return f"{self.cpu_s:.2f} s of CPU, {self.wall_s:.2f} s of wall time, {self.peak_mb:,} MB"


def measured(*command, core=None, timeout_s=1800, **options):
    """Runs a command that must succeed. Asked from here, the kernel would count this process's memory in its peak."""
    pinned = [] if core is None else ["taskset", "--cpu-list", core]
    with tempfile.NamedTemporaryFile("r") as figures:
        timed = ["time", "-f", "%e %U %S %M", "-o", figures.name, "timeout", "--foreground", timeout_s, *pinned]
        result = subprocess.run(list(map(str, [*timed, *command])), capture_output=True, text=True, **options)
        assert result.returncode == 0, f"{command} ended with status {result.returncode}:\n{result.stderr[-2000:]}"
        wall_s, user_s, system_s, peak_kb = map(float, figures.read().split())
    return Usage(wall_s, user_s + system_s, int(peak_kb) >> 10, result.stdout)


def measured_pctr(*arguments, settings=None, **options):
    return measured(*PCTR, *arguments, env=environment_for(settings or Settings()), **options)


def cores():
    return psutil.Process().cpu_affinity()


@dataclass
class Cost:
    wall_s: float = 0.0
    cpu_s: dict = field(default_factory=dict)
    peak_mb: dict = field(default_factory=dict)
    """Both by role. The process that supervises them is "run"."""
    disk_mb: list = field(default_factory=list)

    @property
    def total_s(self):
        return sum(self.cpu_s.values())

    def sample(self, worker):
        """Gives the processes that it found."""
        self.disk_mb.append(folder_mb(worker.state_dir))
        processes = worker.processes()
        self.resample(processes)
        return processes

    def resample(self, processes):
        for role, process in processes.items():
            with suppress(psutil.Error, OSError, IndexError):
                self.cpu_s[role] = cpu_s(process)
                peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
                self.peak_mb[role] = int(peak_kb) // 1024

    def by_role(self):
        return ", ".join(f"{role} {self.cpu_s[role]:.1f} s and {peak:,} MB" for role, peak in self.peak_mb.items())


def cpu_s(process):
    """From the clock that clock_getcpuclockid(3) names, since /proc counts only hundredths of a second."""
    return time.clock_gettime(~process.pid << 3 | 2)


def cost_of_catching_up(settings, *roles):
    cost, started, before = Cost(), time.monotonic(), psutil.Process().cpu_times()
    with RunningWorker(settings, settings.state_dir, *roles, "--until-caught-up") as worker:
        samples, processes = 0, {}
        while worker.is_running:
            if samples % _SAMPLES_PER_SEARCH == 0:
                processes = cost.sample(worker)
            else:
                cost.resample(processes)
            samples += 1
            time.sleep(_SAMPLE_EVERY_S)
    assert worker.process.returncode == 0, worker.log
    after = psutil.Process().cpu_times()
    # The kernel's total is exact. What the samples missed at the very end goes to the supervisor.
    total_s = after.children_user + after.children_system - before.children_user - before.children_system
    cost.cpu_s["run"] += total_s - cost.total_s
    cost.wall_s = time.monotonic() - started
    return cost


def cost_of_running(worker, seconds):
    """What a worker spends in the next so many seconds."""
    before, cost = Cost(), Cost()
    processes, started = before.sample(worker), time.monotonic()
    time.sleep(seconds)
    cost.resample(processes)
    cost.wall_s = time.monotonic() - started
    assert cost.cpu_s.keys() == before.cpu_s.keys(), f"a process ended:\n{worker.log}"
    cost.cpu_s = {role: spent - before.cpu_s[role] for role, spent in cost.cpu_s.items()}
    return cost


def total_bytes(files):
    size = 0
    for file in files:
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return size


def folder_mb(folder):
    return total_bytes(Path(folder).rglob("*")) >> 20
