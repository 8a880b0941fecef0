"""Reports rejected lines without flooding the terminal."""

from collections import Counter
from typing import TYPE_CHECKING

import click

from pipeline.wording import printable

if TYPE_CHECKING:
    from pipeline.ingest.rejections import Reason

_SHOWN_PER_REASON = 20


class RejectionReport:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def add(self, place: str, reason: Reason) -> None:
        self.counts[reason.code] += 1
        if self.counts[reason.code] <= _SHOWN_PER_REASON:
            click.echo(printable(f"{place}: {reason.text}"), err=True)

    def finish(self) -> None:
        for code, count in self.counts.items():
            if count > _SHOWN_PER_REASON:
                click.echo(f"... and {count - _SHOWN_PER_REASON:,} more rejected as {code}.", err=True)
