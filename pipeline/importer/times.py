"""Reads a column of times as milliseconds, and refuses any that could be read two ways."""

from contextlib import suppress
from datetime import datetime
from itertools import product

import duckdb

from pipeline.config.limits import MAX_AHEAD_MS
from pipeline.errors import PctrError
from pipeline.importer.table import StagedTable
from pipeline.storage.duck import literal
from pipeline.times import DAY_MS, MICROSECONDS_DIGITS, MILLISECONDS_DIGITS, SECONDS_DIGITS, now_ms
from pipeline.wording import quoted

_ISO = r"\d{4}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d(:\d\d([.,]\d+)?)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)?)?"
_EPOCH = r"\d+([.,]\d+)?"
_EXCEL_DAYS_TO_1970 = 25_569
_EXCEL_DAYS_TO_2100 = 73_051
_PACKED_DATES = {"%y%m%d": 6, "%Y%m%d": 8, "%y%m%d%H": 8, "%Y%m%d%H": 10, "%Y%m%d%H%M": 12, "%Y%m%d%H%M%S": 14}
"""The formats of dates that are written as digits alone, and how many digits each takes."""

_DATES = (
    *(
        mark.join(parts)
        for mark in "/.-"
        for year in ("%Y", "%y")
        for parts in [("%d", "%m", year), ("%m", "%d", year)]
    ),
    *("%Y-%m-%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES_OF_DAY = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def read_times(table: StagedTable, name: str, time_format: str | None, needed: str) -> str:
    """Returns SQL for the column's times, after checking them in the rows that meet the condition `needed`."""
    cell = table.cells[name]
    if time_format is None:
        _refuse_dates_that_look_like_epochs(table, name, needed)
    time_ms = _milliseconds(cell, time_format)
    latest_ms = now_ms() + MAX_AHEAD_MS
    try:
        found = table.first(f"{needed} AND coalesce({time_ms}, -1) NOT BETWEEN 0 AND {latest_ms}", name)
    except duckdb.InvalidInputException, duckdb.BinderException:
        raise PctrError(
            f"--time-format {quoted(time_format or '')} is not a format. Write one like '%d/%m/%Y %H:%M:%S'."
        ) from None
    if not found:
        return time_ms
    subject, text = found
    (read_ms,) = table.database.row(
        f"SELECT {_milliseconds('text', time_format)} FROM (SELECT {literal(text)} AS text)"
    )
    if read_ms is not None:
        problem = "reads as a time before 1970" if read_ms < 0 else "reads as a time more than an hour from now"
    elif time_format:
        problem = f"does not fit --time-format {quoted(time_format)}"
    else:
        problem = "is not an ISO 8601 time or an epoch number"
    formats = " or ".join(f"--time-format '{each}'" for each in _formats_that_fit(text) if each != time_format)
    advice = f"Say how to read it: {formats}" if formats else "Correct it, or say how to read it with --time-format"
    raise PctrError(f"{subject} {problem}. {advice}.")


def _milliseconds(cell: str, time_format: str | None) -> str:
    if time_format == "excel":
        return f"try_cast(round(({_days(cell)} - {_EXCEL_DAYS_TO_1970}) * {DAY_MS}) AS BIGINT)"
    if time_format not in (None, "epoch"):
        return _rounded(f"try_strptime({cell}, {literal(time_format or '')})")
    # This uses only integers, because a float would lose the last digits of nanoseconds.
    whole = f"try_cast(regexp_extract({cell}, '^\\d+') AS BIGINT)"
    fraction = f"rpad(regexp_extract({cell}, '[.,](\\d{{1,4}})', 1), 4, '0')::BIGINT"
    epoch = f"""CASE
        WHEN {whole} < 1e{SECONDS_DIGITS} THEN {whole} * 1000 + ({fraction} + 5) // 10
        WHEN {whole} < 1e{MILLISECONDS_DIGITS} THEN {whole} + ({fraction} + 5000) // 10000
        WHEN {whole} < 1e{MICROSECONDS_DIGITS} THEN ({whole} + 500) // 1000
        ELSE ({whole} // 500000 + 1) // 2 END"""
    # DuckDB's own cast is too lenient: it takes 01/02/03 for the year 1, and picks one meaning of CST.
    tidy = rf"regexp_replace(replace(upper({cell}), ',', '.'), ' ?(UTC|GMT|Z)$| ([-+])', '\2')"
    iso = _rounded(f"try_cast({tidy} AS TIMESTAMPTZ)")
    return f"""CASE
        WHEN regexp_full_match({cell}, '{_EPOCH}') THEN {epoch}
        WHEN regexp_full_match({cell}, '(?i){_ISO}') THEN {iso} END"""


def _days(cell: str) -> str:
    return f"try_cast(replace({cell}, ',', '.') AS DOUBLE)"


def _rounded(timestamp: str) -> str:
    return f"(epoch_us({timestamp}) + 500) // 1000"


def _refuse_dates_that_look_like_epochs(table: StagedTable, name: str, needed: str) -> None:
    """Refuses a column of numbers that all read as dates too. As seconds, the hour 14102100 is in June 1970."""
    cell = table.cells[name]
    readings = {
        packed: f"strlen({cell}) = {digits} AND year(try_strptime({cell}, '{packed}')) BETWEEN 1969 AND 2099"
        for packed, digits in _PACKED_DATES.items()
    }
    readings["excel"] = f"{_days(cell)} BETWEEN {_EXCEL_DAYS_TO_1970} AND {_EXCEL_DAYS_TO_2100}"
    tests = ", ".join(f"bool_and(coalesce({reading}, false))" for reading in readings.values())
    results = table.database.row(f"SELECT {tests} FROM cells WHERE {needed} AND {cell} IS NOT NULL")
    if formats := [f"--time-format '{each}'" for each, fits in zip(readings, results, strict=True) if fits]:
        problem = f"could be a date or an epoch number. Say which: {' or '.join(formats)} or --time-format epoch."
        table.refuse(f"{needed} AND {cell} IS NOT NULL", name, problem)


def _formats_that_fit(text: str) -> list[str]:
    fitting = []
    for candidate in map("".join, product(_DATES, _TIMES_OF_DAY)):
        with suppress(ValueError):
            datetime.strptime(text, candidate)
            fitting.append(candidate)
    return fitting[:2]
