"""Puts users' text into a message, on one short line."""

import json
from collections.abc import Sequence

_LONGEST = 60
_MOST = 12


def quoted(text: str) -> str:
    return json.dumps(text if len(text) <= _LONGEST else text[:_LONGEST] + "...", ensure_ascii=False)


def listed(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _MOST:,} more" if len(names) > _MOST else ""
    return ", ".join(map(quoted, names[:_MOST])) + rest
