"""`pctr simulate-experiment`: runs the paper's online experiment on simulated users."""

from typing import TYPE_CHECKING

import click
import msgspec

from pipeline.cli.options.common import NumberRange, with_settings
from pipeline.cli.output.comparison import describe_values
from pipeline.cli.output.experiment import describe_changes, describe_experiment
from pipeline.cli.output.progress import progress
from pipeline.config.settings import Settings
from pipeline.errors import PctrError

if TYPE_CHECKING:
    from pipeline.evaluation.tuning.search import Tuning

_RIVAL = "pointwise"
_EXAMPLES = """\b
Examples:
  pctr simulate-experiment
  pctr simulate-experiment --requests 100000 --seed 1 --set auction.pctr_floor=0.01
  pctr simulate-experiment --configured-arms --config pctr.toml
"""


@click.command("simulate-experiment", epilog=_EXAMPLES)
@click.option(
    "--requests",
    type=click.IntRange(1000, 20_000_000),
    default=500_000,
    show_default=True,
    metavar="N",
    help="How many requests the week has. The population grows with it.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="S", help="Seeds the simulated users and ads.")
@click.option(
    "--random-share",
    type=NumberRange(0, 1),
    default=0.2,
    show_default=True,
    metavar="FRACTION",
    help="The share of random-pointwise's requests whose winners are chosen at random.",
)
@click.option("--configured-arms", is_flag=True, help="Runs the arms in the config, in place of the paper's.")
@click.option("--baseline", metavar="ARM", help="The arm to compare with. [default: random-pointwise]")
@click.option("--json", "as_json", is_flag=True, help="Prints the results as JSON.")
@with_settings
def command(
    requests: int,
    seed: int,
    random_share: float,
    configured_arms: bool,
    baseline: str | None,
    as_json: bool,
    settings: Settings,
) -> None:
    """Runs an A/B test of random-pointwise, pointwise, combined and default on a simulated week. Needs no Kafka.

    Users respond to what the auction shows them, and the models learn from that as it goes. The first day tunes the
    published methods, and is left out of the results.
    """
    from pipeline.evaluation.ab.closed_loop import ClosedLoop, with_published_arms
    from pipeline.evaluation.ab.results import AnalysisOptions, results_of
    from pipeline.storage.word_vectors import ready_to_learn

    if configured_arms and not settings.arms:
        raise PctrError("--configured-arms: the config has no arms. Add [arms.NAME] sections, each with its bins.")
    settings = ready_to_learn(settings if configured_arms else with_published_arms(settings, random_share))
    if baseline is not None and baseline not in settings.arms:
        raise click.BadParameter(f"use one of: {', '.join(settings.arms)}.", param_hint="--baseline")
    with progress("Simulating", requests) as advance:
        accounts, tuning = ClosedLoop(settings, requests, seed, advance=advance).run()
    plan = AnalysisOptions.of(settings)._replace(warmup_ms=0)
    results = results_of(accounts, plan._replace(baseline=baseline or plan.baseline))
    # The paper also sets its methods against pointwise, head to head.
    has_rival = _RIVAL in results.verdicts and not configured_arms
    head_to_head = results_of(accounts, plan._replace(baseline=_RIVAL)) if has_rival else None
    tuned = _tuned(tuning)
    if as_json:
        more = {
            "tuned": tuned,
            "untuned": tuning.untuned,
            "versus_pointwise": head_to_head.arms if head_to_head else None,
        }
        click.echo(msgspec.json.encode(msgspec.to_builtins(results) | more))
        return
    for name, values in tuned.items():
        click.echo(f"{name}, tuned on the first day: {describe_values(values)}")
    if tuning.untuned:
        click.echo(f"Not tuned, for want of clicks on the first day: {', '.join(tuning.untuned)}. Raise --requests.")
    click.echo(f"\n{describe_experiment(results)}")
    if head_to_head:
        click.echo(f"\n{describe_changes(head_to_head)}")


def _tuned(tuning: Tuning) -> dict[str, dict[str, float | str]]:
    from pipeline.evaluation.tuning.search import parameters_of

    return {
        name: {key: value for key, value in parameters_of(tuning.settings, name).items() if key in keys}
        for name, keys in tuning.tuned.items()
    }
