"""`pctr dead-letters`: shows what was rejected and why, and resends corrected records."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from pipeline.cli.options.common import with_kafka_settings
from pipeline.config.settings import Settings
from pipeline.times import format_instant
from pipeline.wording import printable

_EXAMPLES = """\b
Examples:
  pctr dead-letters
  pctr dead-letters --reason not_a_time --export fix.jsonl      then correct each "value" in it
  pctr dead-letters --resend fix.jsonl
"""


@click.command("dead-letters", epilog=_EXAMPLES)
@click.option("--export", type=Path, metavar="FILE", help="Also writes the dead letters, as JSON lines, to correct.")
@click.option("--reason", metavar="CODE", help='Only those with this code, such as "missing:user_id" or "missing".')
@click.option("--resend", type=Path, metavar="FILE", help="Sends each line's `value` to its `topic`: all, or none.")
@click.option("--json", "as_json", is_flag=True, help="Prints the summary as JSON.")
@with_kafka_settings
def command(export: Path | None, reason: str | None, resend: Path | None, as_json: bool, settings: Settings) -> None:
    """Summarises the rejected records by reason, or sends corrected ones back."""
    from pipeline.evaluation.exports import json_lines
    from pipeline.kafka import dead_letters
    from pipeline.kafka.tail import tail
    from pipeline.storage.atomic_file import replacing

    if resend:
        if export or reason:
            raise click.UsageError("--resend sends the whole file, so it takes neither --export nor --reason.")
        click.echo(f"Sent {dead_letters.resend(settings, resend):,} records back.")
        return

    with ExitStack() as stack:
        out = export and stack.enter_context(replacing(export))

        def letters() -> Iterator[dict[str, Any]]:
            for batch in tail(settings, "dead-letters", from_beginning=True, exit_at_end=True):
                wanted = [letter for letter in batch if reason in (None, letter["code"], letter["code"].split(":")[0])]
                if out:
                    out.write(json_lines(wanted))
                yield from wanted

        groups = dead_letters.summarise(letters())
    if as_json:
        click.echo(json.dumps([dataclasses.asdict(group) for group in groups]))
    elif not groups:
        click.echo("No dead letters." if reason is None else "No dead letters with that code.")
    else:
        for group in groups:
            span = f"{format_instant(group.first_ms)} to {format_instant(group.last_ms)}"
            click.echo(printable(f"{group.count:>9,}  {group.code}  in {group.topic}, from {span}"))
            click.echo(printable(f"{'':>9}  such as: {group.example}"))
