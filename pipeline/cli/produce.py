"""`pctr produce`: sends an event folder to the topics."""

from contextlib import closing
from pathlib import Path

import click

from pipeline.cli.options import with_kafka_settings
from pipeline.cli.progress import progress
from pipeline.cli.rejections import RejectionReport
from pipeline.cli.tables import listed
from pipeline.settings import Settings


@click.command("produce")
@click.argument("folder", type=Path)
@with_kafka_settings
def command(folder: Path, settings: Settings) -> None:
    """Sends the events in FOLDER to the input topics, in order of time.

    Invalid lines are reported and sent too, so that they end in `dead-letters` like any others.
    """
    import numpy as np

    from pipeline.adapters.folder import EventFolder
    from pipeline.adapters.sending import EventSender, LineSorter
    from pipeline.events import STREAMS

    source, report, left_out = EventFolder(folder), RejectionReport(), 0
    sent = np.zeros(len(STREAMS), np.int64)
    with closing(EventSender(settings)) as sender, closing(LineSorter()) as sorter:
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
    click.echo(f"Sent {listed(dict(zip(STREAMS, sent.tolist(), strict=True)))}.")
    if left_out:
        click.echo(f"Left out {left_out:,} lines that are too long for a Kafka record.")
