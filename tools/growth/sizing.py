"""Prints the manual's two sizing tables: what was measured, and what is computed from it."""

import math

from pipeline.config.settings import ROLES, Join, Model
from pipeline.config.streams import STREAMS
from pipeline.evaluation.simulator import WEEK_MS, World
from pipeline.kafka.catalogue import catalogue
from pipeline.model.state import ModelState
from pipeline.times import DAY_MS, SECOND_MS
from tools.growth import costs
from tools.steady import cores_at, trained_worker

_RATES = 100, 2000, 23_000
_STEADY_RATES, _STEADY_S = (100, 2000), 10
_BUSY = 0.5
"""A process is planned to use this fraction of a core, so that it can catch up."""
_MOST_BYTES_PER_PARTITION = 4 << 30
"""This limits the join's index, which a worker that takes a partition over must rebuild."""
_MOST_BITS = 28
_WINDOW_S = (Join().label_window + Join().allowed_lateness) / SECOND_MS
_BY_TIME = "models", "weights", "checkpoints", "quality", "releases"
"""These grow with time and with the model, and not with each request."""


def tables(bench):
    each, (base_bytes, ad_bytes), weights = costs.per_request(bench), costs.memory(bench), costs.weights_per_user(bench)
    with trained_worker(bench) as (worker, settings):
        steady = {
            rate: cores_at(worker, settings, bench.scaled(rate * each.events), _STEADY_S) for rate in _STEADY_RATES
        }
    input_bytes = sum(each.kafka_bytes[topic] for topic in STREAMS)
    own_bytes = sum(size for topic, size in each.kafka_bytes.items() if topic not in (*STREAMS, *_BY_TIME))
    measured = {
        "events, and ads, a request": f"{each.events:.2f}, {each.ads:.2f}",
        **{f"CPU a request: {role}": f"{seconds * 1e6:.1f} µs" for role, seconds in each.cpu_s.items()},
        **{
            f"a whole worker at a steady {bench.scaled(rate):,} requests a second": f"{used:.2f} cores"
            for rate, used in steady.items()
        },
        "memory of a whole worker with a small window": _bytes(sum(base_bytes.values())),
        **{f"memory an ad in the window: {role}": f"{size:.0f} bytes" for role, size in ad_bytes.items()},
        "disk an ad in the window": f"{each.disk_bytes / each.ads:.0f} bytes",
        "Kafka a request: the input, and pctr's own": f"{input_bytes:.0f}, {own_bytes:.0f} bytes",
        "weights of the model a user, after a week": f"{weights:.0f}",
    }
    _print(["measured", ""], measured.items())

    def plan(rate):
        ads, used = rate * _WINDOW_S * each.ads, {role: rate * each.cpu_s[role] for role in ROLES}
        used["join"] = rate * max(each.cpu_s["join"], each.cpu_s["cold join"])
        # The slowest steady run is nearly all the cost of small batches, which a backlog does not show.
        total = sum(used.values()) + steady[_STEADY_RATES[0]]
        spread = max(seconds for role, seconds in used.items() if role != "train") / _BUSY
        partitions = max(catalogue().default_partitions, spread, ads * ad_bytes["join"] / _MOST_BYTES_PER_PARTITION)
        users = World().population(rate * WEEK_MS // SECOND_MS)
        wanted = max(Model().bits, math.ceil(math.log2(users * weights)))
        bits = min(wanted, _MOST_BITS)
        return {
            "ads in the window": f"{ads / 1e6:,.0f} million",
            **{f"cores busy: {role}": f"{seconds:.2f}" for role, seconds in used.items()},
            "cores to provide": math.ceil(total / _BUSY),
            "partitions": 2 ** math.ceil(math.log2(partitions)),
            "memory, before a larger model": _bytes(
                sum(base_bytes.values()) + ads * sum(max(0, size) for size in ad_bytes.values())
            ),
            "local disk": _bytes(rate * _WINDOW_S * each.disk_bytes),
            "Kafka a day: the input": _bytes(rate * input_bytes * DAY_MS / SECOND_MS),
            "Kafka a day: pctr's own": _bytes(rate * own_bytes * DAY_MS / SECOND_MS),
            "users in a week": f"{users / 1e6:,.1f} million",
            "`bits` for a weight each": f"{bits}, the most; it would take {wanted}" if wanted > bits else bits,
            "each copy of that model": _bytes(_model_bytes(bits)),
        }

    plans = [plan(rate) for rate in _RATES]
    _print(
        ["computed, for requests a second", *(f"{rate:,}" for rate in _RATES)],
        ([name, *(plan[name] for plan in plans)] for name in plans[0]),
    )
    print(f"\nThe single trainer fills its core at {1 / each.cpu_s['train']:,.0f} requests a second (computed).")


def _model_bytes(bits):
    return sum(table.length(bits) * table.row.itemsize for table in ModelState.tables().values())


def _bytes(size):
    unit, power = next(((unit, power) for unit, power in (("TiB", 40), ("GiB", 30)) if size >= 2**power), ("MiB", 20))
    return f"{size / 2**power:,.1f} {unit}"


def _print(heading, rows):
    print()
    for row in heading, ["---"] * len(heading), *rows:
        print(f"| {' | '.join(map(str, row))} |")
