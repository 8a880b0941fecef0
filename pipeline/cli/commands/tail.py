"""`pctr tail`: follows a topic."""

import sys
from collections.abc import Callable
from typing import Any

import click
import msgspec

from pipeline.cli.options.common import with_kafka_settings
from pipeline.cli.output.tables import describe_version
from pipeline.config.settings import Settings
from pipeline.times import format_instant
from pipeline.wording import printable

_SHOWN_CHARACTERS = 120


def _version(fields: dict[str, Any]) -> str:
    from pipeline.training.versions import Manifest

    manifest = msgspec.convert(fields, Manifest)
    notes = manifest.origin, manifest.held and f"held: {manifest.held}"
    return "  ".join([describe_version(manifest), *filter(None, notes)])


def _instance(instance: dict[str, Any]) -> str:
    start = f"{format_instant(instance['timestamp'])}  {instance['kind']:<12}  user {instance['user_id']}"
    if instance["kind"] == "single":
        return f"{start}  {_ad(instance)}  label {instance['label']}"
    return f"{start}  {_ad(instance['clicked'])} over {_ad(instance['skipped'])}  weight {instance['weight']:.3f}"


def _ad(ad: dict[str, str]) -> str:
    return f"{ad['request_id']}/{ad['ad_id']}"


def _prediction(scored: dict[str, Any]) -> str:
    ads = "  ".join(f"{ad['ad_id']} {ad['pctr']:.4f}" for ad in scored["ads"]) or "no ads"
    return f"{scored['model']} v{scored['version']}  user {scored['user_id']}  request {scored['request_id']}  {ads}"


def _dead_letter(letter: dict[str, Any]) -> str:
    value = (letter["value"] or "")[:_SHOWN_CHARACTERS]
    return f"{letter['topic']}[{letter['partition']}]@{letter['offset']}: {letter['reason']}  {value}"


_DESCRIBERS: dict[str, Callable[[dict[str, Any]], str]] = {
    "models": _version,
    "instances": _instance,
    "predictions": _prediction,
    "dead-letters": _dead_letter,
}

_EXAMPLES = """\b
Examples:
  pctr tail                                      each new version
  pctr tail predictions --json
  pctr tail instances --json --from-beginning --exit-at-end > instances.jsonl
"""


@click.command("tail", epilog=_EXAMPLES)
@click.argument("topic", type=click.Choice(list(_DESCRIBERS)), default="models")
@click.option("--json", "as_json", is_flag=True, help="Prints one JSON object per line.")
@click.option("--from-beginning", is_flag=True, help="Starts with the oldest record, not with the next.")
@click.option("--exit-at-end", is_flag=True, help="Stops at what is now the end.")
@with_kafka_settings
def command(topic: str, as_json: bool, from_beginning: bool, exit_at_end: bool, settings: Settings) -> None:
    """Follows a topic: by default, the model's versions. Needs only Kafka."""
    from pipeline.evaluation.exports import json_lines
    from pipeline.kafka.tail import tail

    for items in tail(settings, topic, from_beginning=from_beginning, exit_at_end=exit_at_end):
        if as_json:
            sys.stdout.buffer.write(json_lines(items))
        else:
            sys.stdout.writelines(f"{printable(_DESCRIBERS[topic](item))}\n" for item in items)
        sys.stdout.flush()
