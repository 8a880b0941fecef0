"""Builds SQL that recognises and reads numbers in a cell of text."""

from pipeline.storage.duck import literal

MARKS = (".", ",")
CURRENCIES = "$€£¥₹"

_SPREADSHEET_ERRORS = ("#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!")
_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", *_SPREADSHEET_ERRORS)
_SPACERS = " '’\xa0\u202f"


def missing(cell: str) -> str:
    """Tests for a marker of a missing value. Use it only for numbers and times: as a category, NA is Namibia."""
    return f"({cell} IS NULL OR lower({cell}) IN ({', '.join(map(literal, _MISSING))}))"


def fits(cell: str, mark: str) -> str:
    """Tests whether the cell is a number with this decimal mark. The other mark, or a space, may group thousands."""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_other(mark)}{_SPACERS}]\d{{3}})+)"
    digits = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)"
    money = rf"([{CURRENCIES}][{_SPACERS}]?{digits}|{digits}[{_SPACERS}]?[{CURRENCIES}]|{digits})"
    # Accountants write -5 as (5) or 5-.
    pattern = rf"(?i)[-+−]?({digits}(e[-+]?\d+|[{_SPACERS}]?%)?|{money}|inf|infinity)|\({money}\)|{money}-"
    return f"regexp_full_match({cell}, {literal(pattern)})"


def is_code(cell: str) -> str:
    """Tests for digits that a number would lose: a leading zero, or more than a float holds."""
    return rf"regexp_full_match({cell}, '0\d+|-?\d{{16,}}')"


def is_tidy_integer(cell: str) -> str:
    """Tests for an integer that is already written as `as_json` would write it."""
    return rf"regexp_full_match({cell}, '0|-?[1-9]\d{{0,14}}')"


def value(cell: str, mark: str, *, plain: bool = False) -> str:
    """Reads the cell as a DOUBLE. `plain` promises that each cell is empty or can be cast as it is."""
    if plain:
        return f"try_cast({cell} AS DOUBLE)"
    bare = f"translate({cell}, {literal(f'{mark}−(){_other(mark)}{_SPACERS}{CURRENCIES}')}, '.--')"
    signed = rf"replace(regexp_replace({bare}, '(.*)-$', '-\1'), '%', 'e-2')"
    return f"CASE WHEN {fits(cell, mark)} THEN try_cast({signed} AS DOUBLE) END"


def as_json(number: str) -> str:
    """Writes a number as JSON, with 3.0 as 3."""
    whole = f"{number} = trunc({number}) AND abs({number}) < 1e15"
    return f"CASE WHEN {whole} THEN try_cast({number} AS BIGINT)::VARCHAR ELSE {number}::VARCHAR END"


def _other(mark: str) -> str:
    return "," if mark == "." else "."
