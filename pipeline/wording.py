"""Formats counts and users' text for messages."""

import json
from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """Escapes every character that a terminal would obey, or that would hide or reorder the text around it."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def quoted(text: str, longest: int = 60) -> str:
    """Puts a user's text in quotes, on one short and printable line."""
    return printable(json.dumps(text if len(text) <= longest else text[:longest] + "...", ensure_ascii=False))


def listed(names: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + rest
