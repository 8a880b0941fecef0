"""Counts what the join will make of the rows, for the summary."""

from dataclasses import dataclass

from pipeline.config.limits import MAX_ADS
from pipeline.importer import numbers
from pipeline.importer.plan import Choices, ImportPlan
from pipeline.importer.table import StagedTable


@dataclass(frozen=True)
class JoinCounts:
    impressions: int
    requests: int
    clicks: int
    first_ms: int
    last_ms: int
    distant_clicks: int
    """Clicks that are further from their row's time than the label window."""
    untimed_clicks: int
    unclicked_with_time: int
    repeats: int
    """Rows whose ad is already in their request."""
    first_repeat: tuple[str, str] | None
    """The request id and the ad id of the first such row."""


def count_joins(table: StagedTable, choices: Choices, plan: ImportPlan, label_window_ms: int) -> JoinCounts:
    """Counts the rows, and refuses a request with too many ads."""
    fields = plan.fields
    time_column = choices.roles.get("click-time")
    timed = f"NOT {numbers.missing(table.cells[time_column])}" if time_column else "NULL"
    clicks, first_ms, last_ms, distant, untimed, unclicked = table.database.row(f"""
        SELECT count(*) FILTER (clicked), min(time_ms), max(time_ms),
            count(*) FILTER (abs(click_ms - time_ms) > {label_window_ms:d}),
            count(*) FILTER (clicked AND NOT timed), count(*) FILTER (timed AND NOT clicked)
        FROM (
            SELECT {fields["click"]} AS clicked, {fields["time"]} AS time_ms, {timed} AS timed,
                CASE WHEN {fields["click"]} THEN {fields["click-time"]} END AS click_ms
            FROM cells)""")
    name = choices.roles.get("request")
    requests, repeats, example = _count_requests(table, name, fields) if name else (table.rows, 0, None)
    return JoinCounts(table.rows, requests, clicks, first_ms, last_ms, distant, untimed, unclicked, repeats, example)


def _count_requests(table: StagedTable, name: str, fields: dict[str, str]) -> tuple[int, int, tuple[str, str] | None]:
    requests, repeats, example, oversized = table.database.row(f"""
        WITH ads AS (
            SELECT {fields["user"]} AS viewer, {fields["request"]} AS request, {fields["ad"]} AS ad,
                count(*) AS copies, min(number) AS number
            FROM cells GROUP BY 1, 2, 3),
        requests AS (
            SELECT count(*) AS ads, sum(copies - 1) AS repeats, min(number) AS start,
                min(number) FILTER (copies > 1) AS repeated
            FROM ads GROUP BY viewer, request)
        SELECT count(*), sum(repeats), min(repeated), min(start) FILTER (ads > {MAX_ADS}) FROM requests""")
    if oversized:
        problem = f"is a request with more than {MAX_ADS:,} ads. Name another column for --request, or drop the flag."
        table.refuse(f"number = {oversized}", name, problem)
    if not repeats:
        return requests, 0, None
    request, ad = table.database.row(f"SELECT {fields['request']}, {fields['ad']} FROM cells WHERE number = {example}")
    return requests, repeats, (request, ad)
