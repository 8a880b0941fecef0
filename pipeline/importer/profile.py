"""Counts what one column holds. Each distinct value is looked at once, however many rows have it."""

from typing import NamedTuple

from pipeline.importer import numbers
from pipeline.importer.table import StagedTable

BOOLEANS = {"true": True, "false": False, "yes": True, "no": False}


class Profile(NamedTuple):
    """Unless a field says otherwise, it is a count of distinct values."""

    distinct: int
    present: int
    """The values that do not mark a missing number, as NA does."""
    with_point: int
    with_comma: int
    """The values that read as a number with each decimal mark. 12 and 1,234 are in both counts."""
    numeric: int
    marked: int
    """The numbers that hold a point or a comma."""
    pointed: int
    """The numbers that hold a point."""
    plain: int
    """The numbers that can be cast as they are."""
    tidy_integers: int
    infinite: int
    codes: int
    booleans: int
    nested: int
    currencies: int
    """How many different currency signs its numbers have."""
    word: str | None
    """An example of a value that is not a number."""


def tally(table: StagedTable, name: str, clicked: str) -> None:
    """Makes the table `tally`, with each `value` of the column, its `shown` rows and their `clicks`."""
    table.database.rows(f"""
        CREATE OR REPLACE TABLE tally AS
        SELECT {table.cells[name]} AS value, count(*) AS shown, count(*) FILTER ({clicked}) AS clicks
        FROM cells GROUP BY ALL""")


def profile(table: StagedTable) -> Profile:
    """Profiles the column that is in the table `tally`."""
    query = f"""
        SELECT count(*), count(*) FILTER (present), count(*) FILTER (point), count(*) FILTER (comma),
            count(*) FILTER (point OR comma),
            count(*) FILTER ((point OR comma) AND (contains(value, '.') OR contains(value, ','))),
            count(*) FILTER ((point OR comma) AND contains(value, '.')),
            count(*) FILTER (point AND try_cast(value AS DOUBLE) IS NOT NULL),
            count(*) FILTER ({numbers.is_tidy_integer("value")}),
            count(*) FILTER (isinf(try_cast(replace(value, ',', '.') AS DOUBLE))),
            count(*) FILTER ({numbers.is_code("value")}),
            count(*) FILTER (lower(value) IN {tuple(BOOLEANS)}),
            count(*) FILTER (CASE WHEN value[1] IN ('[', '{{') THEN json_valid(value) END),
            count(DISTINCT nullif(regexp_extract(value, '[{numbers.CURRENCIES}]'), '')) FILTER (point OR comma),
            min(value) FILTER (present AND NOT point AND NOT comma)
        FROM (
            SELECT value, NOT {numbers.missing("value")} AS present,
                {numbers.fits("value", ".")} AS point, {numbers.fits("value", ",")} AS comma
            FROM tally WHERE value IS NOT NULL)"""
    return Profile(*table.database.row(query))
