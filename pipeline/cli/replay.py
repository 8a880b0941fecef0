"""`pctr replay`: evaluates on history."""

import json
import math
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pipeline.cli.options import DURATION, TIME, with_kafka_settings
from pipeline.cli.progress import progress
from pipeline.cli.rejections import RejectionReport
from pipeline.cli.tables import describe_counts, describe_metrics
from pipeline.errors import PctrError
from pipeline.settings import Settings
from pipeline.times import FOREVER, NEVER, now_ms

if TYPE_CHECKING:
    from pipeline.evaluation.replay import Replay


@click.command("replay")
@click.argument("folder", type=Path, required=False)
@click.option("--since", type=TIME, default=NEVER, help="Leaves out events before this time.")
@click.option("--until", type=TIME, default=FOREVER, help="Leaves out events from this time on.")
@click.option(
    "--warmup",
    type=DURATION,
    help="How long after the earliest request ads are learned but not scored. "
    "[default: 1d, or a seventh of a log under a week]",
)
@click.option(
    "--sample-users",
    type=click.FloatRange(0, 1, min_open=True),
    default=1.0,
    metavar="FRACTION",
    help="Uses only this share of the users, chosen by hash.",
)
@click.option("--instances", type=Path, metavar="FILE", help="Writes every instance, as JSON lines.")
@click.option("--predictions", type=Path, metavar="FILE", help="Writes each shown ad's prediction and label.")
@click.option("--json", "as_json", is_flag=True, help="Prints the summary as JSON.")
@with_kafka_settings
def command(
    folder: Path | None,
    since: int,
    until: int,
    warmup: int | None,
    sample_users: float,
    instances: Path | None,
    predictions: Path | None,
    as_json: bool,
    settings: Settings,
) -> None:
    """Learns from the events in FOLDER, or else in the topics, and says how well it predicted them.

    Each ad is predicted at its request's time, before anything later is learned. Nothing is written to Kafka.
    """
    from pipeline.adapters.files import replacing
    from pipeline.evaluation.exports import PredictionLog, json_lines
    from pipeline.evaluation.replay import Replay
    from pipeline.stages.ingest import Selection

    if math.isnan(sample_users):  # which no range excludes
        raise click.BadParameter("nan is not a fraction.", param_hint="--sample-users")
    _require_apart(folder, [file for file in (instances, predictions) if file])
    with ExitStack() as stack:
        instances_out = instances and stack.enter_context(replacing(instances))
        predictions_out = predictions and stack.enter_context(replacing(predictions))
        log = stack.enter_context(closing(PredictionLog()))
        replay = stack.enter_context(closing(Replay(settings, Selection(since, until, sample_users))))
        _read(replay, folder, settings)
        with progress("Learning", replay.rows) as advance:
            for learned in replay.run(advance):
                if instances_out:
                    instances_out.write(json_lines(learned.in_learning_order().exported()))
                if predictions_out:
                    log.add(learned.in_learning_order())
        shown = replay.shown()
        if predictions_out:
            log.write(shown, predictions_out)
        summary = replay.summary(shown, warmup)
    click.echo(json.dumps(summary) if as_json else _describe(summary))


def _require_apart(folder: Path | None, outputs: list[Path]) -> None:
    taken = {file.resolve() for file in folder.glob("*.jsonl*") if _is_input(file)} if folder else set()
    for file in outputs:
        if file.resolve() in taken:
            raise PctrError(f"{file} is an input or another output of this replay. Choose another name.")
        taken.add(file.resolve())


def _is_input(file: Path) -> bool:
    return file.name.partition(".")[0] in ("requests", "impressions", "engagements")


def _read(replay: "Replay", folder: Path | None, settings: Settings) -> None:
    if folder:
        from pipeline.adapters.folder import EventFolder

        source: Any = EventFolder(folder)
    else:
        from pipeline.adapters.history import InputTopics

        source = InputTopics(settings)
    report = RejectionReport()
    with progress("Reading", source.size) as advance:
        for part in source.read(advance):
            written_ms = now_ms() if folder else part.written_ms
            for number, reason in replay.read(part.texts, part.stream, written_ms, are_lines=bool(folder)):
                report.add(part.place(number), reason)
    report.finish()
    if sum(count for name, count in replay.counts.items() if name.endswith(".read")) == report.counts.total():
        cause = "all were rejected" if report.counts else "there are none, or none in the stretch or sample asked for"
        raise PctrError(f"No events to replay in {folder or 'the topics'}: {cause}.")


def _describe(summary: dict[str, Any]) -> str:
    lines = [describe_counts(summary), ""]
    for name, model in summary["models"].items():
        lines += [
            f"Model {name}, on the {model['shown']:,} shown ads and {model['clicks']:,} clicks after the warm-up:",
            f"  {describe_metrics(model)}",
            f"  checksum {model['checksum']}",
        ]
    return "\n".join(lines)
