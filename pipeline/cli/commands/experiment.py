"""`pctr experiment`: prints the results of an A/B test."""

import json
import math
from contextlib import closing

import click
import msgspec

from pipeline.cli.options.common import NumberRange
from pipeline.cli.options.history import with_history_options
from pipeline.cli.output.experiment import describe_experiment
from pipeline.cli.output.observer import TERMINAL
from pipeline.cli.output.progress import progress
from pipeline.config.settings import DEFAULT_MODEL, Settings
from pipeline.errors import PctrError
from pipeline.evaluation.options import HistoryOptions
from pipeline.wording import printable

_EXAMPLES = """\b
Examples:
  pctr experiment --since 7d
  pctr experiment events/ --baseline control --split control=90,new=10
"""


@click.command("experiment", epilog=_EXAMPLES)
@click.option("--baseline", metavar="ARM", help="The arm to compare with. [default: experiment.baseline]")
@click.option("--split", metavar="ARM=SHARE,...", help="The arms' intended sizes. [default: their bins in the config]")
@click.option(
    "--tolerance",
    type=NumberRange(0, 1),
    metavar="FRACTION",
    help="A metric holds only if a fall of more than this is ruled out. [default: 0.05]",
)
@click.option(
    "--model",
    default=DEFAULT_MODEL,
    metavar="NAME",
    help="The model to set beside the served pctr. Its targets say what a click is. [default: default]",
)
@click.option("--json", "as_json", is_flag=True, help="Prints the results as JSON.")
@with_history_options
def command(
    source: HistoryOptions,
    baseline: str | None,
    split: str | None,
    tolerance: float | None,
    model: str,
    as_json: bool,
    settings: Settings,
) -> None:
    """Compares the arms of an A/B test, from the events in FOLDER or else in the topics, and says which win.

    It needs only each request's `arm` and each ad's `price`, whoever ran the auction. --since and --until choose
    requests, which keep all their callbacks. The warm-up applies only to the quality of predictions.
    """
    from pipeline.evaluation.ab.logged import Audit
    from pipeline.evaluation.ab.results import AnalysisOptions, results_of
    from pipeline.evaluation.event_sources import read_into, selection_of
    from pipeline.model.learner import ModelSpec

    if model not in settings.models:
        raise PctrError(f'--model: there is no model "{printable(model)}". Use one of: {", ".join(settings.models)}.')
    usual, spec = AnalysisOptions.of(settings), ModelSpec.of(settings, model)
    plan = AnalysisOptions(
        usual.shares if split is None else _shares(split),
        baseline or usual.baseline,
        usual.tolerance if tolerance is None else tolerance,
        model,
        source.warmup_ms,
    )
    with closing(Audit(settings, selection_of(source), source.skipped)) as audit:
        read_into(audit, source.folder, settings, TERMINAL)
        with progress("Joining", audit.rows) as advance:
            accounts = audit.accounts(spec, advance)
    results = results_of(accounts, plan)
    # The standard library escapes all that is not ASCII, so an arm's name cannot send commands to a terminal.
    click.echo(json.dumps(json.loads(msgspec.json.encode(results))) if as_json else describe_experiment(results))


def _shares(text: str) -> dict[str, float]:
    shares: dict[str, float] = {}
    for part in text.split(","):
        arm, _, amount = (piece.strip() for piece in part.rpartition("="))
        try:
            share = float(amount.removesuffix("%"))
        except ValueError:
            share = math.nan
        if not arm or arm in shares or not 0 < share < 1e15:
            raise PctrError(
                f'--split: "{printable(part)}" is not a further arm and its share. Write it as control=90,new=10.'
            )
        shares[arm] = share
    return shares
