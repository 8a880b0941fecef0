"""Times `pctr replay` against DuckDB's join and Vowpal Wabbit, from raw JSON, with start-up and all threads."""

import json
import sys

import numpy as np

from pipeline.model.metrics import measure
from tools.benchmark.ratios import report
from tools.benchmark.vowpal import cheapest, labels_in, vowpal_wabbit
from tools.harness import output
from tools.measuring import cores, folder_mb, measured, measured_pctr
from tools.workbench import PEERS, TINY, events_read

_REQUESTS = 1_000_000


def compare(bench):
    folder, joined = bench.simulated(bench.scaled(_REQUESTS)), bench.new_path()
    output("replay", bench.simulated(TINY))  # compiles any kernel that has changed
    ours, theirs = [], []
    for _ in range(bench.runs):
        replay = measured_pctr("replay", folder, "--json")
        summary = json.loads(replay.printed)
        events = events_read(summary)
        print(f"pctr, on {events:,} events in {folder_mb(folder):,} MB: {replay}")
        joins = []
        for threads in {1, len(cores())}:
            joins.append(measured(sys.executable, PEERS / "duckdb_join.py", folder, joined, threads))
            print(f"DuckDB, threads={threads}: {joins[-1]}")
        learning = cheapest(summary["instances"]["negative"], "-d", joined)
        print(f"Vowpal Wabbit: {learning}")
        ours.append(events / replay.cpu_s)
        theirs.append(events / (min(join.cpu_s for join in joins) + learning.cpu_s))
    report("replay, to DuckDB at its cheapest and Vowpal Wabbit", ours, theirs, "events", target=2)
    _check(summary, joined, bench.new_path())
    joined.unlink()


def _check(summary, joined, predictions):
    labels, singles, ours = labels_in(joined), summary["instances"], summary["models"]["default"]
    assert (len(labels), labels.sum()) == (singles["negative"], singles["positive"]), (len(labels), labels.sum())
    print(f"Both found {len(labels):,} shown ads and {labels.sum():,} clicks. The peer makes no pairs.")
    # Its lines are in order of time, so those after the warm-up are the last.
    scored = slice(len(labels) - ours["shown"], None)
    vowpal_wabbit(len(labels), "-d", joined, "-p", predictions)
    theirs = measure(np.loadtxt(predictions)[scored], labels[scored], np.arange(ours["shown"]))
    assert theirs.clicks == ours["clicks"], (theirs, ours)
    print(
        f"After the warm-up, pctr has NRIG {ours['nrig']:.4f} and calibration {ours['calibration']:.3f}, and the peer "
        f"{theirs.nrig:.4f} and {theirs.calibration:.3f}. It is untuned, has no crosses, and gets each label at once."
    )
