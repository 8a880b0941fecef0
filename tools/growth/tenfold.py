"""Ten times the events, in the same period, should take at most twelve times as long."""

import json

from tools.harness import output, read_status
from tools.measuring import cost_of_catching_up, measured_pctr
from tools.workbench import LEARNING_ROLES, TINY, events_read, verdict

_MOST_TIMES = 12


def replay(bench):
    """The population grows with the traffic."""
    output("replay", bench.simulated(TINY))
    start_up, runs = measured_pctr("replay", bench.simulated(TINY)), []
    for requests in 100_000, 1_000_000:
        usage = measured_pctr("replay", bench.simulated(bench.scaled(requests)), "--json")
        print(f"{_size(json.loads(usage.printed))}: {usage}")
        runs.append((usage.cpu_s, usage.wall_s))
    _report(runs, start_up.cpu_s)


def live(bench):
    """The population is fixed, so each click has more ads to pair with."""
    start_up, runs = bench.start_up(*LEARNING_ROLES), []
    for per_day in 30_000, 300_000:
        settings = bench.pipeline(topics=bench.load(4, per_day).topics)
        cost = cost_of_catching_up(settings, *LEARNING_ROLES)
        print(f"{_size(read_status(settings))}: {cost.wall_s:.1f} s of wall time; {cost.by_role()}")
        runs.append((cost.total_s, cost.wall_s))
    _report(runs, start_up.total_s)


def _size(summary):
    return f"{events_read(summary):,} events, {sum(summary['instances'].values()):,} instances"


def _report(runs, start_up_s):
    small, large = runs
    cpu, wall = (more / less for less, more in zip(small, large, strict=True))
    net = (large[0] - start_up_s) / (small[0] - start_up_s)
    print(
        f"GROWTH: {cpu:.1f} times the CPU and {wall:.1f} times the wall time; less {start_up_s:.1f} s of start-up, "
        f"{net:.1f} times the CPU. At most {_MOST_TIMES} is {verdict(max(cpu, wall, net) <= _MOST_TIMES)}."
    )
