"""`pctr tune`: writes a config from the warm-up."""

from contextlib import ExitStack, suppress
from pathlib import Path

import click

from pipeline.cli.options.history import with_history_options
from pipeline.cli.output.comparison import describe_values
from pipeline.cli.output.observer import TERMINAL
from pipeline.config.loading import load_settings
from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.evaluation.model_selection import select_models
from pipeline.evaluation.options import HistoryOptions
from pipeline.system.progress import ignore

_EXAMPLES = """\b
Examples:
  pctr tune events --output tuned.toml
  pctr replay events --config tuned.toml
  pctr tune --since 7d --method combined --no-cuts      from the topics, to standard output
"""


@click.command("tune", epilog=_EXAMPLES)
@click.option(
    "--method",
    metavar="A,B",
    default="all",
    show_default=True,
    help="What to tune: default, pointwise, pairwise, combined, pseudo, a configured model's name, or all.",
)
@click.option(
    "--cuts/--no-cuts",
    default=True,
    help="Cuts numeric fields where boosted trees split them, for each model that gains by it. [default: on]",
)
@click.option("--output", "-o", type=Path, metavar="FILE", help="Where to write it. [default: standard output]")
@with_history_options
def command(source: HistoryOptions, method: str, cuts: bool, output: Path | None, settings: Settings) -> None:
    """Writes a config with settings chosen on the warm-up of the events in FOLDER, or else in the topics.

    It has a model for each method, and keeps all that you have set except secrets. `pctr replay` and `pctr run` take it
    as --config. Nothing after the warm-up affects it.
    """
    from pipeline.config.writing import as_toml, secrets_in
    from pipeline.evaluation.event_sources import read_history
    from pipeline.evaluation.names import Names
    from pipeline.evaluation.run import tune_models
    from pipeline.evaluation.tuning.cut_selection import helpful_cuts
    from pipeline.evaluation.tuning.search import parameters_of, with_model
    from pipeline.storage.atomic_file import replacing

    source.require_apart(output)
    if output and (lost := _secrets_in_file(output)):
        raise PctrError(f"{output} holds {lost[0]}, and pctr tune writes no secrets. Choose another --output.")
    given, names = select_models(settings, method)
    fields = Names()
    with ExitStack() as stack:
        out = output and stack.enter_context(replacing(output))
        history = stack.enter_context(read_history(source, given, TERMINAL, fields.see if cuts else ignore))
        if history.scored_from_ms == history.start_ms:
            raise PctrError("There is no warm-up to tune on. Give a --warmup above 0s.")
        settings, tuned, _ = tune_models(history, given, names, TERMINAL)
        helpful = helpful_cuts(history, settings, names, fields) if cuts else {}
        for name, its_cuts in helpful.items():
            TERMINAL.say(f"{name}: cuts for {', '.join(its_cuts)}")
            # Its other settings are tuned again, since they were chosen for the old features.
            settings = with_model(settings, name, cuts=its_cuts, **dict.fromkeys(tuned.get(name, ())))
        settings = tune_models(history, settings, list(helpful), TERMINAL).settings
        if out:
            out.write(as_toml(settings).encode())
        else:
            click.echo(as_toml(settings), nl=False)
    for name, keys in tuned.items():
        click.echo(f"{name}: {describe_values({key: parameters_of(settings, name)[key] for key in keys})}", err=True)
    if secrets := list(secrets_in(settings)):
        click.echo(f"Left out: {', '.join(secrets)}. Give secrets as PCTR_ variables.", err=True)


def _secrets_in_file(file: Path) -> list[str]:
    from pipeline.config.writing import secrets_in

    with suppress(PctrError):
        return list(secrets_in(load_settings(file, environment={}))) if file.is_file() else []
    return []
