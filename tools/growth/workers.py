"""The wall time of ingest, join and train on one backlog, start-up included. The broker shares the same cores."""

import time
from concurrent.futures import ThreadPoolExecutor

from tools.harness import read_status
from tools.measuring import cores, measured_pctr
from tools.workbench import LEARNING_ROLES


def compare(bench):
    """A worker is already a process for each role, so one worker can use two cores too."""
    first, second = cores()[:2]
    layouts = {
        "one worker on one core": [first],
        "one worker on two cores": [f"{first},{second}"],
        "two workers on two cores": [f"{first},{second}"] * 2,
    }
    bench.start_up(*LEARNING_ROLES)
    load, walls_s, results = bench.load(4), [], []
    for name, places in layouts.items():
        settings, started = bench.pipeline(topics=load.topics), time.monotonic()

        def work(core, settings=settings):
            options = "--until-caught-up", "--state-dir", bench.new_path()
            return measured_pctr("run", *LEARNING_ROLES, *options, settings=settings, core=core, timeout_s=600)

        with ThreadPoolExecutor() as pool:
            spent = " + ".join(f"{usage.cpu_s:.1f}" for usage in pool.map(work, places))
        walls_s.append(time.monotonic() - started)
        print(f"{name}: {walls_s[-1]:.1f} s of wall time, {spent} s of CPU; speed-up {walls_s[0] / walls_s[-1]:.2f}")
        status = read_status(settings)
        results.append((status["instances"], status["models"]["default"]["checksum"]))
    assert all(result == results[0] for result in results), results
    print(f"All three made the same counts and checksum from {load.events:,} events.")
