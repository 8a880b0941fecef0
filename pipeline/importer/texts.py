"""Reads the columns that feed the similarity features: texts, and lists of labels."""

from typing import NamedTuple

from pipeline.importer.features import Feature
from pipeline.storage.duck import literal

BESIDE_FEATURES = "ad's own"
"""The owner of the fields that go directly in the ad, and not under its `features`."""


class TextRole(NamedTuple):
    owner: str
    is_prose: bool


TEXT_ROLES = {
    "text": TextRole(BESIDE_FEATURES, is_prose=True),
    "topics": TextRole(BESIDE_FEATURES, is_prose=False),
    "keywords": TextRole(BESIDE_FEATURES, is_prose=False),
    "interests": TextRole("user", is_prose=False),
    "posts": TextRole("context", is_prose=True),
}

_AROUND_A_LABEL = literal(" []{}\"'")
"""pandas writes a list as ['a', 'b'], and PostgreSQL as {a,b}."""
_LIST_OF_TEXTS = literal('["VARCHAR"]')
_BYTES_PER_WORD = 5


def read_texts(cell: str, role: str) -> Feature:
    """Reads a cell as a JSON list if it is one, or else as one text or as labels with separators."""
    owner, is_prose = TEXT_ROLES[role]
    is_list = f"CASE WHEN {cell}[1] = '[' THEN json_valid({cell}) ELSE false END"
    labels = f"list_transform(regexp_split_to_array({cell}, '[,;|]'), lambda label: trim(label, {_AROUND_A_LABEL}))"
    otherwise = f"[{cell}]" if is_prose else labels
    items = f"CASE WHEN {is_list} THEN from_json({cell}, {_LIST_OF_TEXTS}) ELSE {otherwise} END"
    items = f"nullif(list_filter({items}, lambda item: item <> ''), [])"
    value = f"array_to_string({items}, ' ')" if role == "text" else items
    count = f"strlen({cell}) // {_BYTES_PER_WORD}" if is_prose else f"len({items})"
    return Feature(role, owner, role, f"to_json({value})::VARCHAR", count)
