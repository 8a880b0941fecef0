"""The files that a replay can export. Each format is written a column at a time, with `columns.py`."""

from collections.abc import Iterable
from typing import Any

import orjson


def json_lines(objects: Iterable[Any]) -> bytes:
    return b"".join([orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE) for item in objects])
