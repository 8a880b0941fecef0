"""What the guards do to simulated traffic, honest and broken: `python -m tools.guards`.

Each version is published as the trainer would publish it. "Served" is the mean prediction, on a fixed sample of ads, of
the last version that was not held.
"""

from typing import NamedTuple

import click
import numpy as np

from pipeline.config.settings import METHOD_NAMES, Model, Settings
from pipeline.formats.container import take_rows
from pipeline.model.learner import ModelSpec
from pipeline.times import HOUR_MS, SECOND_MS
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel
from pipeline.types.instances import NEGATIVE, POSITIVE, SERVED, Instances
from tools.quality.comparison import replayed
from tools.quality.worlds import WORLDS, timeline

_VERSIONS, _SAMPLE, _BITS = 300, 500, 18
_OUTAGE = 0.4, 0.6
"""As shares of the log's impressions."""


class Run(NamedTuple):
    held: np.ndarray
    served: np.ndarray
    progress: np.ndarray
    """For each version, the share of the impressions that came before it."""
    last: object


def instances_of(log):
    with replayed(log) as history:
        return Instances.of(list(history.batches())).in_learning_order()


def train(instances, method="default", *, gated=True):
    settings = Settings(models={method: Model(bits=_BITS, gates=gated)})
    start = LoadedModel(ModelSpec.of(settings, method))
    trainer, (rows, heap) = Trainer(settings, method, start), instances
    shown = rows["place"][rows["kind"] == NEGATIVE].astype(np.int64)
    sample, held, served, progress = shown[:: max(1, len(shown) // _SAMPLE)], [], [], []
    level = start.learner.predict(heap, sample).mean()
    # A step must end between instants.
    times = rows["learn_ms"]
    edges = np.unique(np.searchsorted(times, times[np.arange(_VERSIONS) * len(rows) // _VERSIONS]))
    for part in np.split(np.arange(len(rows)), edges[1:]):
        trainer.step(instances.take(part))
        manifest = trainer.publish(0 if trainer.snapshot_is_due else None).manifest
        level = level if manifest.held else start.learner.predict(heap, sample).mean()
        held.append(manifest.held is not None)
        served.append(level)
        progress.append(manifest.counts["negative"] / len(shown))
    return Run(np.array(held), np.array(served), np.array(progress), manifest)


def broken(instances, strays):
    """Clicks made during the outage are lost, but for a share of strays. The join waits for any that are only late."""
    rows = instances.rows
    start_ms, end_ms = np.quantile(rows["time"][rows["kind"] == NEGATIVE], _OUTAGE).astype(np.int64)
    hit = (rows["kind"] >= POSITIVE) & (rows["time"] >= start_ms) & (rows["time"] < end_ms)
    hit &= rows["request"] % 1000 >= 1000 * strays
    return Instances(take_rows(rows, ~hit), instances.heap)


def sped_up(instances, per_second):
    """The same requests at that many a second. Each callback keeps its delay, and the pairs are left out."""
    rows = take_rows(instances.rows, instances.rows["kind"] <= POSITIVE)
    times = np.unique(rows["request_time"][rows["kind"] == SERVED])
    shift = times[0] + np.searchsorted(times, rows["request_time"]) * SECOND_MS // per_second - rows["request_time"]
    for name in "learn_ms", "time", "request_time", "skipped_request_time":
        rows[name] += shift
    rows = take_rows(rows, rows["time"] <= rows["request_time"].max())
    return Instances(rows, instances.heap).in_learning_order()


def _row(*cells):
    click.echo("| " + " | ".join(map(str, cells)) + " |")


def _honest(name, instances, method="default"):
    run = train(instances, method)
    outages = int(run.last.guard_state["outages"])
    _row(
        f"`{name}`",
        f"`{method}`",
        outages,
        f"{run.held.sum()} of {len(run.held)}",
        "held" if run.last.held else "served",
    )


def _outages(name, instances, method):
    whole, (start, end) = train(instances, method, gated=False), _OUTAGE
    for fault, strays in ("lost", 0), ("2% get through", 0.02):
        # The default leaves an outage out by itself, whatever the gates do.
        for gated in [True] if method == "default" else [False, True]:
            run = train(broken(instances, strays), method, gated=gated)
            ratio = run.served / np.interp(run.progress, whole.progress, whole.served)
            before, during = ratio[run.progress < start][-1], ratio[(run.progress >= start) & (run.progress < end)]
            after = ratio[run.progress >= end]
            figures = (
                f"{before:.2f}",
                f"{during.min():.2f}",
                f"{after.min():.2f} to {after.max():.2f}",
                f"{after[-1]:.2f}",
            )
            _row(
                name,
                f"`{method}`",
                fault,
                "on" if gated else "off",
                *figures,
                f"{run.held[run.progress >= end].mean():.0%}",
            )


@click.command(help=__doc__)
@click.option("--requests", default=300_000, help="In the log that is broken.")
@click.option("--world", "worlds", multiple=True, type=click.Choice(list(WORLDS)), help="Honest ones. By default, all.")
@click.option("--seed", default=2)
def main(requests, worlds, seed):
    steady = instances_of(timeline(seed, requests, duration_ms=requests * SECOND_MS // 10 + HOUR_MS // 60))
    speeds = {
        "10 a second": steady,
        "1,000 a second": sped_up(steady, 1000),
        "20,000 a second": sped_up(steady, 20_000),
    }
    _row("traffic", "method", "outages", "versions held", "the last")
    for method in METHOD_NAMES:
        _honest("10 a second", steady, method)
    for name in list(speeds)[1:]:
        _honest(name, speeds[name])
    _row("requests", "method", "clicks", "gates", "before", "lowest during", "after", "at the end", "held after")
    for name, method in ("10 a second", "default"), ("1,000 a second", "default"), ("10 a second", "pointwise"):
        _outages(name, speeds[name], method)
    for name in worlds or WORLDS:
        _honest(name, instances_of(WORLDS[name](seed)))


if __name__ == "__main__":
    main()
