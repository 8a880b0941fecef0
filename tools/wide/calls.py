"""The Python API, and the cost of scoring one request of each shape."""

import itertools
import sys
import time

from pipeline import Scorer
from tools.harness import output
from tools.measuring import measured
from tools.wide.gaps import gap_table
from tools.wide.inputs import ORDINARY, inputs, requests_of
from tools.workbench import TINY

_SHAPES = ORDINARY, "300 ads", "200 features", "non-Latin text"
_REQUESTS, _SECONDS = 30, 0.3


def samples(bench):
    """Some requests of each shape that matters to a score."""
    return {name: list(itertools.islice(requests_of(inputs(bench, name)[0].folder), _REQUESTS)) for name in _SHAPES}


def time_calls(name, call, arguments, cpu_s=time.process_time):
    call(arguments[0])
    calls, started_s, started_cpu_s = 0, time.perf_counter(), cpu_s()
    while (wall_s := time.perf_counter() - started_s) < _SECONDS:
        call(arguments[calls % len(arguments)])
        calls += 1
    cpu_ms, wall_ms = (cpu_s() - started_cpu_s) / calls * 1e3, wall_s / calls * 1e3
    print(f"{name:<40}{cpu_ms:>8.3f} ms of CPU{wall_ms:>9.3f} ms on the wall")


def python(bench):
    output("replay", bench.simulated(TINY), "--save-model", file := bench.new_path())
    given, code = inputs(bench), "import sys, pipeline; pipeline.{}(sys.argv[1])"
    with gap_table() as add:
        add("replay()", lambda it: measured(sys.executable, "-c", code.format("replay"), it.folder), given)
    print(f"Scorer.from_file(), with imports: {measured(sys.executable, '-c', code.format('Scorer.from_file'), file)}")
    with Scorer.from_file(file) as scorer:
        for name, requests in samples(bench).items():
            time_calls(f"Scorer.score(), {name}", scorer.score, requests)
