"""The files that a replay can write. Each format is spelled a column at a time, with the tools in `columns.py`."""

from collections.abc import Iterable
from typing import Any

import orjson


def json_lines(objects: Iterable[Any]) -> bytes:
    return b"".join([orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE) for item in objects])
