"""Formats instances and predictions as JSON lines."""

from collections.abc import Iterator

import orjson

from pipeline.evaluation.exports.columns import Column, Escapes, joined, numbers
from pipeline.evaluation.exports.rows import KIND_NAMES, is_pair, texts_of
from pipeline.evaluation.history import History
from pipeline.formats.container import take_rows
from pipeline.native.kernels import Array
from pipeline.types.instances import NEGATIVE, Instances

IN_JSON = Escapes(lambda byte: orjson.dumps(chr(byte))[1:-1] if byte < 0x80 else bytes([byte]))
PREDICTION_COLUMNS = dict.fromkeys(["model", "user_id", "request_id", "ad_id"], "VARCHAR") | {
    "pctr": "DOUBLE",
    "label": "TINYINT",
}


def instance_lines(instances: Instances) -> Array:
    """Formats the same objects that `Instances.exported` yields."""
    rows, heap = instances
    paired = is_pair(rows)
    singles, pairs = take_rows(rows, ~paired), take_rows(rows, paired)
    user, request, ad = texts_of(heap, singles["place"], IN_JSON)
    single = joined(
        *(b'"label":', numbers(singles["kind"] - NEGATIVE), b',"timestamp":', numbers(singles["time"])),
        *(b',"user_id":"', user, b'",', *ad_ids(request, ad)),
    )
    user, request, ad = texts_of(heap, pairs["place"], IN_JSON)
    _, skipped_request, skipped_ad = texts_of(heap, pairs["skipped_place"], IN_JSON)
    pair = joined(
        *(b'"weight":', numbers(pairs["weight"]), b',"timestamp":', numbers(pairs["time"]), b',"user_id":"', user),
        *(b'","clicked":{', *ad_ids(request, ad), b'},"skipped":{', *ad_ids(skipped_request, skipped_ad), b"}"),
    )
    kind = KIND_NAMES.take(rows["kind"])
    return joined(b'{"kind":"', kind, b'",', single.spread(~paired), pair.spread(paired), b"}\n").data


def prediction_lines(history: History, model: str, pctr: Array, target: int) -> Iterator[Array]:
    start, labels = 0, history.labels(target)
    for heap, places in history.ads():
        rows = slice(start, start := start + len(places))
        user, request, ad = texts_of(heap, places, IN_JSON)
        yield joined(
            *(b'{"model":%b,"user_id":"' % orjson.dumps(model), user, b'",', *ad_ids(request, ad)),
            *(b',"pctr":', numbers(pctr[rows]), b',"label":', numbers(labels[rows].astype(int)), b"}\n"),
        ).data


def ad_ids(request: Column, ad: Column, prefix: bytes = b"") -> tuple[Column | bytes, ...]:
    return b'"%brequest_id":"' % prefix, request, b'","%bad_id":"' % prefix, ad, b'"'
