"""Shows progress on standard error: as a bar in a terminal, and as a line now and then in a log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.system.progress import Advance

log = logging.getLogger(__name__)


_LINE_EVERY_S = 5.0


@contextmanager
def progress(doing: str, total: float | None, *, logged: bool = False) -> Iterator[Advance]:
    """Yields a function to call with each amount of work done. If `logged`, it always goes to the log."""
    if sys.stderr.isatty() and not logged:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape(doing), total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    done, printed_at = 0.0, time.monotonic()

    def advance(amount: float) -> None:
        nonlocal done, printed_at
        done += amount
        if time.monotonic() - printed_at >= _LINE_EVERY_S:
            printed_at = time.monotonic()
            line = f"{doing}: {done / total:.0%}" if total else f"{doing}: {done:,.0f}"
            if logged:
                log.info("%s", line)
            else:
                print(line, file=sys.stderr)

    yield advance
