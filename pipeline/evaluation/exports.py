"""The files that a replay can write."""

import tempfile
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import orjson

from pipeline.ads import ids_of
from pipeline.instances import NEGATIVE, Instances
from pipeline.model.scoreboard import Shown
from pipeline.settings import DEFAULT_MODEL


def json_lines(objects: Iterable[Any]) -> bytes:
    return b"".join([orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE) for item in objects])


class PredictionLog:
    """An ad's label is not known until long after it is shown, so its ids wait on disk until the end."""

    def __init__(self) -> None:
        self._ids = tempfile.TemporaryFile(prefix="pctr-")  # noqa: SIM115 (see `close`)

    def close(self) -> None:
        self._ids.close()

    def add(self, instances: Instances) -> None:
        places = instances.rows["place"][instances.rows["kind"] == NEGATIVE]
        self._ids.write(json_lines([ids_of(instances.heap, places.astype(np.int64))]))

    def write(self, shown: Shown, out: IO[bytes]) -> None:
        self._ids.seek(0)
        start = 0
        for line in self._ids:
            ids = orjson.loads(line)
            rows = slice(start, start := start + len(ids[0]))
            columns = *ids, shown.rows["pctr"][rows].tolist(), shown.clicked[rows].astype(int).tolist()
            out.write(
                json_lines(
                    {"model": DEFAULT_MODEL, "user_id": user, "request_id": request, "ad_id": ad, "pctr": p, "label": y}
                    for user, request, ad, p, y in zip(*columns, strict=True)
                )
            )
