"""A replay of several copies of a simulated week, one before another in time, with their lines in no order."""

import json
import random
import re

from pipeline.config.streams import STREAMS
from pipeline.times import DAY_MS
from tools.harness import output
from tools.measuring import folder_mb, measured_pctr
from tools.workbench import events_read

_REQUESTS, _COPIES = 1_000_000, 4
_APART_MS = 10 * DAY_MS
"""The copies are this far apart so that no copy's callbacks or pairs reach the next."""
_EVENT = re.compile(rb'(\{"request_id":")(.*?"timestamp":)(\d+)(.*)', re.DOTALL)


def replay(bench):
    requests = bench.scaled(_REQUESTS)
    week = bench.simulated(requests)
    folder = bench.cached(f"shuffled-{_COPIES}x{requests}", lambda folder: _write(folder, week))
    once = json.loads(output("replay", week, "--json"))["instances"]
    usage = measured_pctr("replay", folder, "--json")
    summary, size_mb = json.loads(usage.printed), folder_mb(folder)
    print(f"{events_read(summary):,} events in {size_mb:,} MB: {usage}, or {usage.peak_mb / size_mb:.0%} of the folder")
    assert summary["instances"] == {kind: _COPIES * count for kind, count in once.items()}, (summary, once)
    print(f"Each count of instances is {_COPIES} times that of the week in order.")


def _write(folder, week):
    rng = random.Random(0)
    for stream in STREAMS:
        with (week / f"{stream}.jsonl").open("rb") as file:
            lines = list(file)
        order = list(range(_COPIES * len(lines)))
        rng.shuffle(order)
        with (folder / f"{stream}.jsonl").open("wb") as file:
            for number in order:
                line, copy = divmod(number, _COPIES)
                opening, ids, time_ms, rest = _EVENT.match(lines[line]).groups()
                file.write(b"%b%d%b%d%b" % (opening, copy, ids, int(time_ms) - copy * _APART_MS, rest))
