"""Tells the user what became of each column and each row."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from pipeline.importer.join_counts import JoinCounts
from pipeline.importer.plan import Choices, ImportPlan
from pipeline.importer.table import StagedTable
from pipeline.times import Duration, format_instant
from pipeline.wording import counted, quoted

_WIDTH = 110
_SHORTEST_RUN = 4
_ROLE_WORDS = {"ad": "ad id", "user": "user id", "request": "request id", "advertiser": "advertiser id"}


def describe_columns(table: StagedTable, choices: Choices, plan: ImportPlan) -> Iterator[str]:
    groups: dict[str, list[str]] = defaultdict(list)
    for role, name in choices.roles.items():
        groups[_ROLE_WORDS.get(role, role.replace("-", " "))].append(name)
    for feature in plan.features:
        groups[f"{feature.owner} feature ({feature.kind})"].append(feature.name)
    for name, reason in plan.left_out.items():
        groups[f"left out ({reason})"].append(name)
    yield f"Read {counted(table.rows, 'row')} from {counted(len(table.files), 'file')}."
    for what, names in groups.items():
        text = f"{what}: {', '.join(_shortened(names))}"
        yield textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="      ", break_on_hyphens=False)
    if nameless := [str(at) for at, name in enumerate(table.files[0].names, 1) if not name]:
        yield f"  left out (no name, as a row index has): column {', '.join(nameless)}"
    for name, reason in plan.leaks.items():
        yield f"Left out {quoted(name)}, which gives the label away: {reason}. --keep makes it a feature anyway."


def describe_events(join_counts: JoinCounts, output: Path, label_window: Duration) -> Iterator[str]:
    if join_counts.first_repeat:
        request, ad = map(quoted, join_counts.first_repeat)
        yield (
            f"An ad comes again in its request in {counted(join_counts.repeats, 'row')}, such as ad {ad} in request "
            f"{request}. Each row is written, but within {label_window} the join counts the ad once, as clicked if "
            "any of its rows is. Drop --request to count every row."
        )
    if join_counts.untimed_clicks:
        yield f"With no click time, and so placed by --click-delay: {counted(join_counts.untimed_clicks, 'click')}."
    if join_counts.unclicked_with_time:
        yield f"Not clicked, so the click time is not used: {counted(join_counts.unclicked_with_time, 'row')}."
    if join_counts.distant_clicks:
        yield (
            f"The join will not match {counted(join_counts.distant_clicks, 'click')} more than {label_window} from the "
            "row's time. Raise join.label_window to count them."
        )
    yield (
        f"Wrote {counted(join_counts.requests, 'request')}, {counted(join_counts.impressions, 'impression')} and "
        f"{counted(join_counts.clicks, 'click')} ({join_counts.clicks / join_counts.impressions:.2%}), from "
        f"{format_instant(join_counts.first_ms)} to {format_instant(join_counts.last_ms)}, to {output}."
    )


def _shortened(names: list[str]) -> Iterator[str]:
    """Collapses names that count up, such as f1, f2, f3, f4, into a range."""

    def series(item: tuple[int, str]) -> tuple[str, int]:
        at, name = item
        numbered = re.fullmatch(r"(.*?)(\d{1,9})", name)
        return (numbered[1], int(numbered[2]) - at) if numbered else (name, at)

    for _, items in groupby(enumerate(names), series):
        run = [name if name.isprintable() and "," not in name else quoted(name) for _, name in items]
        yield from [f"{run[0]} to {run[-1]} ({len(run)} columns)"] if len(run) >= _SHORTEST_RUN else run
