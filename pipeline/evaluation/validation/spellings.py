"""Recognises the usual ways in which one id gets written as two different texts."""

import re
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

from pipeline.evaluation.validation.sample import Ids

_LONGEST_EXACT_FLOAT = 15
_SHORTEST_TRUNCATED = 8


class Misspelling(NamedTuple):
    code: str
    how: str
    """Completes the phrase "differs from the request's"."""
    advice: str


class Difference(NamedTuple):
    field: str
    misspelling: Misspelling


def _alike(tidy: Callable[[str], str]) -> Callable[[str, str], bool]:
    return lambda first, second: tidy(first) == tidy(second) != ""


def _through_a_float(first: str, second: str) -> bool:
    if not all(re.fullmatch(r"-?[0-9]{1,40}(\.[0-9]+)?([eE]\+?[0-9]{1,2})?", text) for text in (first, second)):
        return False
    # A spreadsheet keeps 15 digits, and a float a few more.
    return len({f"{float(text):.{_LONGEST_EXACT_FLOAT - 1}e}" for text in (first, second)}) == 1 and (
        float(first) == float(second) or first.endswith("0") or second.endswith("0")
    )


def _with_an_affix(first: str, second: str) -> bool:
    """Tests whether one id is the other with a prefix or a suffix. 112 does not count as 12 with a prefix."""
    short, long = sorted([first.lower(), second.lower()], key=len)
    before, found, after = long.partition(short) if long.startswith(short) else long.rpartition(short)
    if found and _is_boundary(before[-1:], short[0]) and _is_boundary(short[-1], after[:1]):
        return True
    return _alike(lambda text: re.sub(r"^[^0-9]*[-_:/]0*|^[a-z]*0*(?=[0-9]+$)", "", text))(short, long)


def _is_boundary(left: str, right: str) -> bool:
    return not (left + right).isalnum() or not (left and right) or left.isdigit() != right.isdigit()


def _cut_short(first: str, second: str) -> bool:
    short, long = sorted([first, second], key=len)
    return len(short) >= _SHORTEST_TRUNCATED and long.startswith(short) and long[len(short)].isalnum()


def _unpadded(text: str) -> str:
    return text.strip().strip("\0\"'\ufeff\u200b")


def _without_leading_zeros(text: str) -> str:
    return re.sub(r"^([^0-9]*)0+(?=.)", r"\1", text)


def _without_punctuation(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


_TESTS = {
    _alike(str.casefold): Misspelling(
        "letter_case", "in letter case", "Ids are compared exactly. Send them in one case."
    ),
    _alike(_unpadded): Misspelling("padding", "in the spaces or quotes around it", "Trim it where it is sent."),
    _alike(_without_leading_zeros): Misspelling(
        "leading_zeros", "in leading zeros", "Keep it as text everywhere, and never as a number."
    ),
    _through_a_float: Misspelling(
        "float",
        "as if one had been through a floating-point number",
        "Keep it as text everywhere. JavaScript, pandas and spreadsheets round long integers, or add .0.",
    ),
    _alike(_without_punctuation): Misspelling("punctuation", "in hyphens or other punctuation", "Send it in one form."),
    _cut_short: Misspelling("cut_short", "in that one is cut short", "Widen the field that cuts it."),
    _with_an_affix: Misspelling("prefix", "by a prefix or a suffix", "Send it in one form."),
}
UNRELATED = Misspelling(
    "unrelated",
    "altogether",
    "A callback must repeat the three ids of its request. Check which field is being sent, "
    "and whether the request was rejected.",
)
SWAPPED = Misspelling("swapped", "", "Swap them back where they are sent, or in the config's mapping.")


def differences(ours: Ids, theirs: Ids) -> list[Difference]:
    for first, second in combinations(Ids._fields, 2):
        if ours._replace(**{first: getattr(ours, second), second: getattr(ours, first)}) == theirs != ours:
            return [Difference(f"{first} and {second}", SWAPPED)]
    return [
        Difference(field, next((found for test, found in _TESTS.items() if test(one, other)), UNRELATED))
        for field, one, other in zip(Ids._fields, ours, theirs, strict=True)
        if one != other
    ]
