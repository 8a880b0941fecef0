"""Builds SQL for the columns that have a role, and checks their values against the pipeline's limits."""

from pipeline.config.limits import MAX_ID_BYTES, MAX_POSITION
from pipeline.importer import numbers
from pipeline.importer.table import StagedTable

_CLICKED = ("1", "1.0", "1,0", "1.00", "1,00", "true", "t", "yes", "y")
_UNCLICKED = ("0", "0.0", "0,0", "0.00", "0,00", "false", "f", "no", "n")

NUMBER_ROLES = {
    "position": (
        f"{{0}} BETWEEN 0 AND {MAX_POSITION} AND {{0}} = trunc({{0}})",
        f"a whole number from 0 to {MAX_POSITION:,}",
    ),
    "pctr": ("{0} BETWEEN 0 AND 1", "a probability from 0 to 1"),
    **dict.fromkeys(["bid", "price"], ("{0} >= 0 AND isfinite({0})", "a finite number that is 0 or more")),
}
"""The rule that each numeric role must satisfy, in SQL and in words."""


def read_clicks(table: StagedTable, name: str) -> str:
    word = f"lower({table.cells[name]})"
    problem = "does not say whether the ad was clicked. Use 0 or 1, true or false, or yes or no."
    table.refuse(f"coalesce({word}, '') NOT IN {_CLICKED + _UNCLICKED}", name, problem)
    return f"({word} IN {_CLICKED})"


def read_ids(table: StagedTable, name: str, *, required: bool) -> str:
    cell = table.cells[name]
    if required:
        table.refuse(f"{cell} IS NULL", name, "is empty, so it is no id. Fill it in, or remove the row.")
    problem = f"is longer than an id's {MAX_ID_BYTES} bytes. Shorten or hash the ids."
    table.refuse(f"strlen({cell}) > {MAX_ID_BYTES}", name, problem)
    problem = "is an id that was rounded as a number, so it may stand for several. Export the column as text."
    table.refuse(rf"regexp_full_match({cell}, '\d([.,]\d+)?[eE]\+\d\d')", name, problem)
    return cell


def read_numbers(table: StagedTable, name: str, role: str, number: str) -> str:
    """Checks and returns `number`, which is SQL for the column's value."""
    cell = table.cells[name]
    rule, words = NUMBER_ROLES[role]
    problem = f"is not {words}, as --{role} needs. Correct it, or empty the cell."
    table.refuse(f"NOT {numbers.missing(cell)} AND NOT coalesce({rule.format(number)}, false)", name, problem)
    return number
