"""`pctr ablate`: measures which features matter."""

import click

from pipeline.cli.options.history import with_history_options
from pipeline.cli.options.report import with_method_options, with_report_options
from pipeline.cli.output.observer import TERMINAL
from pipeline.config.settings import Settings
from pipeline.evaluation.options import HistoryOptions, ReportOptions

_EXAMPLES = """\b
Examples:
  pctr ablate events                                   each group of features
  pctr ablate events --field user.country --field position
  pctr ablate --since 7d --report ablations.html       from the topics
"""


@click.command("ablate", epilog=_EXAMPLES)
@click.option(
    "--field",
    "fields",
    multiple=True,
    metavar="FIELD",
    help="Tries this field, such as user.country, in place of the groups. Repeatable.",
)
@click.option("--groups", is_flag=True, help="With --field, tries the groups too.")
@with_method_options
@with_report_options
@click.option("--json", "as_json", is_flag=True, help="Prints the results as JSON.")
@with_history_options
def command(
    source: HistoryOptions,
    fields: tuple[str, ...],
    groups: bool,
    method: str | None,
    tune: bool | None,
    report_options: ReportOptions,
    as_json: bool,
    settings: Settings,
) -> None:
    """Replays FOLDER, or else the topics, without each group of features, and then with that group alone.

    The published methods are tuned afresh for each, on the warm-up.
    """
    from pipeline.cli.output.studies import print_findings
    from pipeline.evaluation.run import evaluate

    studies = report_options._replace(ablate_groups=groups or not fields, ablate_fields=fields)
    evaluation = evaluate(source, settings, method, tune, TERMINAL, studies=studies, only_studies=True)
    print_findings(evaluation.findings, as_json)
