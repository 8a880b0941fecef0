"""Formats a comparison of models as plain text."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pipeline.cli.output.tables import cell, metric_titles, table

if TYPE_CHECKING:
    from pipeline.evaluation.comparison import Comparison, Contrast, Row
    from pipeline.evaluation.significance import Interval

_SMALLEST_P = 1e-4


def describe_comparison(comparison: Comparison) -> str:
    rows = comparison.rows
    parts = [_absolute(rows), *_notes(comparison)]
    has_only_two = len(rows) == 2 and comparison.incumbent
    for other in [comparison.incumbent] if has_only_two else [comparison.baseline, comparison.incumbent]:
        if contrasts := {row.name: row.versus[other] for row in rows if other is not None and other in row.versus}:
            parts.append(f"Relative to {other}:\n{_relative(contrasts)}")
    models = [row for row in rows if row.checksum]
    parts.append("\n".join(f"{row.name}: checksum {row.checksum}\n  {_settings(row)}" for row in models))
    return "\n\n".join(parts)


def describe_values(values: Mapping[str, object]) -> str:
    return ", ".join(
        f"{key} {value:g}" if isinstance(value, float) else f"{key} {value}" for key, value in values.items()
    )


def _absolute(rows: Sequence[Row]) -> str:
    lines = [
        [
            row.name,
            *(getattr(row.quality, metric) for metric in metric_titles()),
            _interval(row.nrig_interval, ".4f"),
            row.quality.shown,
            row.quality.clicks,
        ]
        for row in rows
    ]
    return "After the warm-up:\n" + table([["", *metric_titles().values(), "NRIG, 95%", "shown", "clicks"], *lines])


def _relative(contrasts: Mapping[str, Contrast]) -> str:
    lines: list[list[object]] = [["", *metric_titles().values(), "NRIG difference, 95%", "AUC p-value"]]
    for name, contrast in contrasts.items():
        changes = [None if (change := contrast.relative[key]) is None else f"{change:+.2%}" for key in metric_titles()]
        p = contrast.auc_p_value
        p_text = f"<{_SMALLEST_P}" if p is not None and p < _SMALLEST_P else cell(p)
        lines.append([name, *changes, _interval(contrast.nrig_difference_interval, "+.4f"), p_text])
    return table(lines)


def _interval(interval: Interval | None, style: str) -> str | None:
    return interval and f"{interval[0]:{style}} to {interval[1]:{style}}"


def _notes(comparison: Comparison) -> list[str]:
    first, last, notes = comparison.rows[0].quality, comparison.rows[-1].quality, []
    if comparison.incumbent and last.shown < first.shown:
        notes.append(
            f"Only {last.shown:,} of the {first.shown:,} ads carry a usable pctr. "
            "The incumbent is measured, and compared with each model, on those alone."
        )
    if comparison.unusable_pctrs:
        notes.append(f"Ads whose pctr is not between 0 and 1, and so is ignored: {comparison.unusable_pctrs:,}.")
    notes += [f"{row.name}: {row.unlearned.describe()}" for row in comparison.rows if row.unlearned.impressions]
    return ["\n".join(notes)] if notes else []


def _settings(row: Row) -> str:
    tuned = {key: value for key, value in row.parameters.items() if key in row.tuned}
    rest = {key: value for key, value in row.parameters.items() if key not in row.tuned}
    groups = {"tuned on the warm-up": tuned, "set or default": rest}
    return "\n  ".join(f"{title}: {describe_values(values)}" for title, values in groups.items() if values)
