"""What an evaluation keeps of each shown ad."""

import numpy as np

from pipeline.formats.container import record_type
from pipeline.native.kernels import Array
from pipeline.types.ads import amounts_of, text_hashes

SHOWN = record_type(number="i8", key="i8", request="i8", request_time="i8", user="i8", pctr="f8")
"""`number` counts ads as they are shown. `request` and `user` are hashes. `pctr` is what the ad carried, or NaN."""


def shown_ads(negatives: Array, heap: Array, first: int) -> Array:
    shown = np.empty(len(negatives), SHOWN)
    shown["number"] = np.arange(first, first + len(shown))
    for name in "key", "request", "request_time":
        shown[name] = negatives[name]
    shown["user"] = text_hashes(heap, negatives["place"], "user_id")
    shown["pctr"] = amounts_of(heap, negatives["place"], "pctr")
    return shown
