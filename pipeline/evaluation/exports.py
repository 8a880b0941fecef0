"""The files that a replay can write."""

from collections.abc import Iterable
from typing import IO, TYPE_CHECKING, Any

import orjson

from pipeline.ads import ids_of
from pipeline.kernels import Array

if TYPE_CHECKING:
    from pipeline.evaluation.history import History


def write_instances(history: "History", out: IO[bytes]) -> None:
    for instances in history.batches():
        out.write(json_lines(instances.in_learning_order().exported()))


def write_predictions(history: "History", model: str, pctr: Array, target: int, out: IO[bytes]) -> None:
    start, labels = 0, history.labels(target)
    for heap, places in history.ads():
        rows = slice(start, start := start + len(places))
        columns = *ids_of(heap, places), pctr[rows].tolist(), labels[rows].astype(int).tolist()
        out.write(
            json_lines(
                {"model": model, "user_id": user, "request_id": request, "ad_id": ad, "pctr": p, "label": y}
                for user, request, ad, p, y in zip(*columns, strict=True)
            )
        )


def json_lines(objects: Iterable[Any]) -> bytes:
    return b"".join([orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE) for item in objects])
