"""`pctr explain`: shows what drove one score."""

import json
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click
import msgspec

from pipeline.cli.options.common import with_kafka_settings
from pipeline.cli.output.observer import TERMINAL
from pipeline.cli.output.progress import progress
from pipeline.config.limits import MAX_EVENT_BYTES
from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.evaluation.options import HistoryOptions
from pipeline.wording import printable

if TYPE_CHECKING:
    from pipeline.evaluation.explanation import Explanation
    from pipeline.model.learner import Learner

_WIDEST_FEATURE, _WIDEST_VALUE = 60, 80

_EXAMPLES = """\b
Examples:
  pctr explain request.json
  pctr explain request.json --ad a2 --top 5
  pctr explain request.json --replay events      with no Kafka
"""


@click.command("explain", epilog=_EXAMPLES)
@click.argument("request", type=click.File("rb"), default="-")
@click.option("--ad", metavar="AD_ID", help="Which of its ads. [default: the first]")
@click.option("--model", metavar="NAME", help="[default: the one that the request names, or else default]")
@click.option(
    "--replay", "folder", type=Path, metavar="FOLDER", help="Trains the model on these events, with no Kafka."
)
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="How many features to list as text.")
@click.option("--json", "as_json", is_flag=True, help="Prints every feature, as JSON.")
@with_kafka_settings
def command(
    request: IO[bytes],
    ad: str | None,
    model: str | None,
    folder: Path | None,
    top: int,
    as_json: bool,
    settings: Settings,
) -> None:
    """Shows what drove one score: what each feature added to its log odds, largest first.

    REQUEST is a file that holds what you would send to /v1/score. By default it is standard input. The model is the
    version that is served.
    """
    from pipeline.evaluation.explanation import Subject

    if request.isatty():
        raise click.UsageError("Give a request, as a file or on standard input.")
    subject = Subject(request.read(MAX_EVENT_BYTES + 1), ad)
    name = model or subject.model
    learner, version = (_trained_on(folder, settings, name), None) if folder else _served(settings, name)
    explanation = subject.explain(learner)
    if as_json:
        click.echo(json.dumps({"model": name, "version": version} | msgspec.to_builtins(explanation)))
    else:
        click.echo(_describe(explanation, f"{name} v{version}" if version else f"{name}, trained on {folder}", top))
    if ad is None and len(subject.ad_ids) > 1:
        click.echo(f"This is the first of {len(subject.ad_ids):,} ads. Choose another with --ad.", err=True)


def _served(settings: Settings, name: str) -> tuple[Learner, int]:
    from pipeline.ops.model_admin import ModelAdmin

    admin = ModelAdmin(settings, name)
    if not admin.served:
        raise PctrError(f"No version of the model {name!r} has been released. Try --replay FOLDER.")
    loaded = admin.load(admin.served)
    return loaded.learner, loaded.version


def _trained_on(folder: Path, settings: Settings, name: str) -> Learner:
    """Returns the model as `pctr replay` would leave it."""
    from pipeline.evaluation.event_sources import read_history
    from pipeline.evaluation.model_selection import select_models
    from pipeline.evaluation.run import tune_models
    from pipeline.model.learner import Learner, ModelSpec
    from pipeline.storage.word_vectors import ready_to_learn
    from pipeline.types.instances import count_kinds

    if name not in (known := select_models(settings, "all")[1]):
        raise PctrError(f"There is no model or method {name[:60]!r}. Use one of: {', '.join(known)}.")
    settings = ready_to_learn(select_models(settings, name)[0], [name])
    with read_history(HistoryOptions(folder), settings, TERMINAL) as history:
        learner = Learner(ModelSpec.of(tune_models(history, settings, [name], TERMINAL).settings, name))
        with progress("Learning", history.size) as advance:
            for instances in history.batches():
                advance(count_kinds(instances.rows, learner.spec.learning.target)["negative"])
                learner.learn(instances)
    return learner


def _describe(explanation: Explanation, model: str, top: int) -> str:
    listed, rest = explanation.contributions[:top], explanation.contributions[top:]
    rows = [
        (f"{part.log_odds:+.4f}", _fit(part.feature, _WIDEST_FEATURE), _fit(part.value, _WIDEST_VALUE))
        for part in listed
    ]
    if rest:
        rows.append((f"{sum(part.log_odds for part in rest):+.4f}", f"({len(rest):,} more)", ""))
    rows += (f"{explanation.base:+.4f}", "(base)", ""), (f"{explanation.log_odds:+.4f}", "(total)", "")
    rows.insert(0, ("log odds", "feature", "value"))
    width = max(len(feature) for _, feature, _ in rows)
    lines = (f"{amount:>8}  {feature:{width}}  {value}".rstrip() for amount, feature, value in rows)
    return "\n".join([printable(f"Ad {explanation.ad_id}: pctr {explanation.pctr:.6g}, by model {model}"), "", *lines])


def _fit(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."
