"""Prints the results of sweeps and ablations."""

import json

import click

from pipeline.cli.output.tables import cell, metric_titles, table
from pipeline.evaluation.studies.ablations import Ablation
from pipeline.evaluation.studies.study import StudyResults
from pipeline.evaluation.studies.sweeps import Sweep


def print_findings(findings: StudyResults, as_json: bool) -> None:
    click.echo(json.dumps(findings.summary()) if as_json else "\n\n".join(describe_findings(findings)))


def describe_findings(findings: StudyResults) -> list[str]:
    return [*map(_sweep, findings.sweeps), *map(_ablation, findings.ablations)]


def _sweep(sweep: Sweep) -> str:
    columns = metric_titles() | ({"shown": "shown", "clicks": "clicks"} if sweep.joins_again else {})
    rows: list[list[object]] = [["", sweep.setting, *columns.values()]]
    for model in sweep.points[0].models:
        is_fixed = model in sweep.unaffected and not sweep.joins_again
        for point in sweep.points[: 1 if is_fixed else None]:
            metrics = (getattr(point.models[model], column) for column in columns)
            rows.append([model, "any" if is_fixed else point.value, *metrics])
    return table(rows)


def _ablation(ablation: Ablation) -> str:
    rows: list[list[object]] = [
        [ablation.model, "NRIG without", "change", "change, 95%", "AUC without", "NRIG alone", "AUC alone"]
    ]
    for effect in ablation.effects:
        change, interval = effect.nrig_change, effect.nrig_change_interval
        rows.append(
            [
                effect.name,
                effect.without.nrig,
                None if change is None else f"{change:+z.4f}",
                interval and f"{interval[0]:+z.4f} to {interval[1]:+z.4f}",
                effect.without.auc,
                effect.alone.nrig,
                effect.alone.auc,
            ]
        )
    return f"{table(rows)}\nWith every feature: NRIG {cell(ablation.full.nrig)}, AUC {cell(ablation.full.auc)}"
