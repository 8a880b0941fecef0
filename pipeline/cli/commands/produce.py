"""`pctr produce`: sends an event folder to the topics."""

from collections import Counter
from contextlib import closing
from pathlib import Path

import click

from pipeline.cli.options.common import with_kafka_settings
from pipeline.cli.output.progress import progress
from pipeline.cli.output.rejections import RejectionReport
from pipeline.cli.output.tables import listed_counts
from pipeline.config.settings import Settings

_EXAMPLES = """\b
Examples:
  pctr produce events/
  pctr produce events/ --bootstrap-servers kafka:9092 --prefix trial.
"""


@click.command("produce", epilog=_EXAMPLES)
@click.argument("folder", type=Path)
@with_kafka_settings
def command(folder: Path, settings: Settings) -> None:
    """Sends the events in FOLDER to the input topics, in order of time.

    Invalid lines are reported and sent too, so that they end in `dead-letters` like any others.
    With a mapping, the lines are in your own shape, and are sent as they are.
    """
    import numpy as np

    from pipeline.config.streams import STREAMS
    from pipeline.evaluation.line_sorter import LineSorter
    from pipeline.kafka.sender import EventSender
    from pipeline.kafka.topics import TopicNames, require_writable_inputs
    from pipeline.storage.event_folder import EventFolder

    require_writable_inputs(settings)
    source, report, left_out = EventFolder(folder), RejectionReport(), 0
    sent = np.zeros(len(STREAMS), np.int64)
    with closing(EventSender(settings, in_own_shape=False)) as sender, closing(LineSorter(settings)) as sorter:
        with progress("Reading", source.size) as advance:
            for lines in source.read(advance):
                for number, reason, is_kept in sorter.add(lines):
                    report.add(lines.place(number), reason)
                    left_out += not is_kept
        report.finish()
        with progress("Sending", sorter.lines) as advance:
            for streams, users, texts in sorter.in_order():
                sender.send(streams, users, texts)
                sent += np.bincount(streams, minlength=len(STREAMS))
                advance(len(texts))
            sender.flush()
    totals: Counter[str] = Counter()
    for stream, topic, count in zip(STREAMS, TopicNames.of(settings).inputs, sent.tolist(), strict=True):
        totals[stream if len(settings.sharing_with(stream)) == 1 else f"records to {topic}"] += count
    click.echo(f"Sent {listed_counts(totals)}.")
    if left_out:
        click.echo(f"Left out {left_out:,} lines that are too long for a Kafka record.")
