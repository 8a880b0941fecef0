"""Shows a replay's progress, warnings and rejected events on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from pipeline.cli.output.progress import progress
from pipeline.cli.output.rejections import RejectionReport
from pipeline.evaluation.options import Observer, OnRejection
from pipeline.wording import printable


@contextmanager
def _rejections() -> Iterator[OnRejection]:
    report = RejectionReport()
    try:
        yield report.add
    finally:
        report.finish()


TERMINAL = Observer(progress, lambda text: click.echo(printable(text), err=True), _rejections)
