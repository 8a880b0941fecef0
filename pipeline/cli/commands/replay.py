"""`pctr replay`: evaluates on history."""

import json
from pathlib import Path

import click

from pipeline.cli.options.history import with_history_options
from pipeline.cli.options.report import with_method_options, with_replay_report_options
from pipeline.cli.output.comparison import describe_comparison
from pipeline.cli.output.observer import TERMINAL
from pipeline.cli.output.tables import describe_counts
from pipeline.config.settings import Settings
from pipeline.evaluation.options import HistoryOptions, Outputs, ReportOptions

_EXAMPLES = """\b
Examples:
  pctr replay events
  pctr replay events --method all --report report.html
  pctr replay --since 7d --sample-users 0.1 --json
  pctr replay events --instances ads.parquet --final-labels --no-pairs
  pctr replay events --instances train.vw --predictions predictions.parquet
"""


@click.command("replay", epilog=_EXAMPLES)
@with_method_options
@click.option(
    "--instances", type=Path, metavar="FILE", help="Writes every instance: .jsonl, or with features .parquet or .vw."
)
@click.option(
    "--final-labels", is_flag=True, help="In --instances, each shown ad once, with whether it was ever clicked."
)
@click.option("--no-pairs", is_flag=True, help="Leaves the pairs out of --instances.")
@click.option(
    "--predictions", type=Path, metavar="FILE", help="Writes a row for each shown ad and model: .jsonl or .parquet."
)
@click.option("--save-model", type=Path, metavar="FILE", help="Saves the first model, for `pctr model import`.")
@with_replay_report_options
@click.option("--json", "as_json", is_flag=True, help="Prints the summary as JSON.")
@with_history_options
def command(
    source: HistoryOptions,
    method: str | None,
    tune: bool | None,
    instances: Path | None,
    final_labels: bool,
    no_pairs: bool,
    predictions: Path | None,
    save_model: Path | None,
    report_options: ReportOptions,
    as_json: bool,
    settings: Settings,
) -> None:
    """Learns from the events in FOLDER, or else in the topics, and says how well each model predicted them.

    Each ad is predicted at its request's time, before anything later is learned. Nothing is written to Kafka.
    """
    from pipeline.cli.output.studies import describe_findings
    from pipeline.evaluation.run import evaluate

    if (final_labels or no_pairs) and not instances:
        raise click.UsageError("--final-labels and --no-pairs shape an export. Add --instances FILE.")
    outputs = Outputs(save_model, predictions, instances, final_labels, not no_pairs)
    summary, comparison, findings = evaluate(source, settings, method, tune, TERMINAL, outputs, report_options)
    if as_json:
        click.echo(json.dumps(summary | findings.summary()))
        return
    click.echo("\n\n".join([describe_counts(summary), describe_comparison(comparison), *describe_findings(findings)]))
    if any(row.tuned for row in comparison.rows):
        click.echo("\nFor the same weights live, write these settings to a config with `pctr tune --no-cuts`.")
