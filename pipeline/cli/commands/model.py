"""`pctr model`: lists versions, rolls back, saves and warm-starts."""

import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pipeline.cli.options.common import TIME, Command, with_kafka_settings
from pipeline.cli.options.history import skip_option
from pipeline.config.settings import DEFAULT_MODEL, Settings
from pipeline.errors import PctrError
from pipeline.times import FOREVER, format_instant
from pipeline.wording import printable

if TYPE_CHECKING:
    from pipeline.ops.model_admin import ModelAdmin

_VERSION = click.IntRange(0, 2**62)
_VERSION.name = "version"
_OUTCOMES = {
    "taken": "The trainer has begun. `pctr model list` shows how far it has got.",
    "absent": "No trainer is running. The next to start will do this.",
    "busy": "The trainer has not answered yet. `pctr model list` will show when it has begun.",
}


def _with_model(command: Command) -> Command:
    """Adds --model and `with_kafka_settings`. Passes the command the model's `name` and its `ModelAdmin`."""

    @click.option("--model", "name", default=DEFAULT_MODEL, metavar="NAME", help="Which model. [default: default]")
    @with_kafka_settings
    @functools.wraps(command)
    def connect(name: str, settings: Settings, **arguments: Any) -> None:
        from pipeline.ops.model_admin import ModelAdmin

        command(name=name, admin=ModelAdmin(settings, name), **arguments)

    return connect


@click.group(
    "model",
    epilog="""\b
Examples:
  pctr model list
  pctr model pin 4120                    # undo a bad model
  pctr model rewind 4120 --skip 3h..1h   # and retrain without what spoiled it
  pctr model unpin""",
)
def command() -> None:
    """Lists a model's versions, rolls it back, saves it or warm-starts it. Needs only Kafka."""


@command.command(
    "list",
    epilog="""\b
Examples:
  pctr model list
  pctr model list --before 2026-09-21T14:00:00Z
  pctr model list --model pointwise --json""",
)
@click.option("--before", type=TIME, default=FOREVER, help="Only versions that learned nothing from this time on.")
@click.option("--all", "shows_all", is_flag=True, help="Lists every version, and not a sample of the older ones.")
@click.option("--json", "as_json", is_flag=True, help="Prints every version, as JSON.")
@_with_model
def list_versions(before: int, shows_all: bool, as_json: bool, name: str, admin: ModelAdmin) -> None:
    """Lists the versions that can be pinned: those of the last hour, and one an hour for a week."""
    from pipeline.cli.output.versions import describe_listing

    listing = admin.listing()
    listing["versions"] = [version for version in listing["versions"] if version["learned_ms"] < before]
    click.echo(json.dumps(listing) if as_json else describe_listing(listing, shows_all=shows_all))


@command.command(epilog="\b\nExamples:\n  pctr model pin 4120\n  pctr model pin 87 --model pointwise")
@click.argument("version", type=_VERSION)
@_with_model
def pin(version: int, name: str, admin: ModelAdmin) -> None:
    """Makes every scorer serve VERSION until `unpin`, also after a restart. Training goes on."""
    manifest = admin.pin(version)
    click.echo(f"Pinned {name} to version {version}, which learned up to {format_instant(manifest.learned_ms)}.")
    if manifest.held:
        click.echo(f"That version was held. {printable(manifest.held)}", err=True)


@command.command(epilog="\b\nExamples:\n  pctr model unpin\n  pctr model unpin --model pointwise")
@_with_model
def unpin(name: str, admin: ModelAdmin) -> None:
    """Makes scorers serve the newest version that is not held again."""
    admin.unpin()
    click.echo(f"{name} is not pinned: scorers serve its newest version that is not held.")
    if (newest := admin.newest) and newest.held:
        served = f"version {admin.last_good}" if admin.last_good else "the prior"
        click.echo(f"For now that is {served}, since {newest.version} is held. {printable(newest.held)}")


@command.command(epilog="\b\nExamples:\n  pctr model export served.model\n  pctr model export old.model --version 4120")
@click.argument("file", type=Path)
@click.option("--version", type=_VERSION, metavar="VERSION", help="[default: the one that is served]")
@_with_model
def export(file: Path, version: int | None, name: str, admin: ModelAdmin) -> None:
    """Saves one version to FILE, with all that it takes to score or to go on learning."""
    from pipeline.storage.model_file import write_model

    if version is None and not admin.served and admin.newest:
        raise PctrError(f"Every version of {name} is held, so none is served. Choose one with --version.")
    loaded = admin.load(admin.served if version is None else version)
    write_model(file, loaded)
    click.echo(f"Saved version {loaded.version} of {name} to {file}.", err=True)


@command.command(
    "import",
    epilog="""\b
Examples:
  pctr replay last-week --save-model warm.model
  pctr model import warm.model
  pctr model import other-site.model --learned-until 0s   # learn only what comes from now on""",
)
@click.argument("file", type=Path)
@click.option("--learned-until", type=TIME, help="Instances up to this time are not learned. [default: the file's]")
@_with_model
def import_model(file: Path, learned_until: int | None, name: str, admin: ModelAdmin) -> None:
    """Replaces the model with the one in FILE, which then learns the instances that came after it."""
    from pipeline.storage.model_file import read_model

    learned_ms = admin.import_model(read_model(file), learned_until)
    click.echo(f"{name} will go on from {file}, and learn what came after {format_instant(learned_ms)}.")
    _report_outcome(admin)


@command.command(
    epilog="""\b
Examples:
  pctr model rewind 4120 --skip 2026-09-21T14:00:00Z..2026-09-21T14:40:00Z
  pctr model rewind 4120 --skip 3h..2h --skip 50m..40m
  pctr model rewind 0 --skip 2d..1d   # from the prior"""
)
@click.argument("version", type=_VERSION)
@skip_option
@_with_model
def rewind(version: int, skipped: tuple[tuple[int, int], ...], name: str, admin: ModelAdmin) -> None:
    """Retrains from VERSION without a time range of bad events, such as a wave of bot clicks.

    Until the new model has caught up, scorers keep the version that they have. Pin VERSION first if that one is bad.
    """
    admin.rewind(version, skipped)
    without = "".join(f", without {format_instant(start)} to {format_instant(end)}" for start, end in skipped)
    click.echo(f"{name} will be retrained from version {version}{without}.")
    _report_outcome(admin)


def _report_outcome(admin: ModelAdmin) -> None:
    click.echo(_OUTCOMES[admin.wait_for_trainer()])
    if admin.pinned:
        click.echo(f"Scorers serve version {admin.served} until `pctr model unpin`.")
