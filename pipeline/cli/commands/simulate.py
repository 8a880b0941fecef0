"""`pctr simulate` writes a week of synthetic traffic as an event folder."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from pipeline.cli.options.common import with_settings
from pipeline.cli.output.progress import progress
from pipeline.cli.output.tables import cell, metric_titles
from pipeline.config.settings import Settings
from pipeline.times import format_instant

if TYPE_CHECKING:
    from pipeline.evaluation.simulator.summary import Summary

_MOST_REQUESTS = 100_000_000

_EXAMPLES = """\b
Examples:
  pctr simulate events
  pctr simulate large --requests 1000000 --seed 7
"""


@click.command("simulate", epilog=_EXAMPLES)
@click.argument("folder", type=Path)
@click.option(
    "--requests",
    type=click.IntRange(1, _MOST_REQUESTS),
    default=100_000,
    show_default=True,
    metavar="N",
    help="Simulates this many requests. The number of users grows with it.",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    metavar="S",
    help="Seeds the simulation. The same seed gives the same files.",
)
@with_settings
def command(folder: Path, requests: int, seed: int, settings: Settings) -> None:
    """Writes a week of synthetic feed traffic to FOLDER.

    It prints the score of the true click probabilities, which is the best that `pctr replay FOLDER` can expect.
    """
    from pipeline.evaluation.simulator import simulate
    from pipeline.evaluation.simulator.folder import write_folder

    label_window_ms = int(settings.join.label_window)
    spec = {"seed": seed, "slots": settings.slots, "label_window_ms": label_window_ms}
    with progress("Simulating", requests) as advance:
        slices = simulate(requests, seed, slots=settings.slots, label_window_ms=label_window_ms)
        summary = write_folder(folder, slices, spec, advance)
    click.echo(_describe(folder, summary))


def _describe(folder: Path, summary: Summary) -> str:
    best = summary.best
    events = ", ".join(f"{count:,} {stream}" for stream, count in summary.events.items())
    rate = f" ({summary.clicks / summary.shown:.2%})" if summary.shown else ""
    scores = "   ".join(f"{title} {cell(getattr(best, name))}" for name, title in metric_titles().items())
    return (
        f"Wrote {events} to {folder}.\n"
        f"{summary.shown:,} ads were shown and {summary.clicks:,} clicked{rate}.\n"
        f"The best possible score, after a warm-up that ends at {format_instant(summary.scored_from_ms)}:\n"
        f"  {scores}"
    )
