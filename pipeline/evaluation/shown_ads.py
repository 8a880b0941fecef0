"""What an evaluation keeps of each shown ad."""

import numpy as np

from pipeline.formats.container import record_type
from pipeline.native.hashing import FNV_START, extend, mix
from pipeline.native.kernels import Array, kernel
from pipeline.types.ads import HEADER_WORDS, SERVED_PCTR, TEXT_SIZES, features_of

SHOWN = record_type(number="i8", key="i8", request="i8", request_time="i8", user="i8", pctr="f8")
"""`number` counts ads as they are shown. `request` and `user` are hashes. `pctr` is what the ad carried, or NaN."""


def shown_ads(negatives: Array, heap: Array, first: int) -> Array:
    shown = np.empty(len(negatives), SHOWN)
    shown["number"] = np.arange(first, first + len(shown))
    _fill(negatives, heap, heap.view(np.uint8), heap.view(np.float64), shown)
    return shown


@kernel
def _fill(negatives: Array, heap: Array, text: Array, numbers: Array, shown: Array) -> None:
    for index in range(len(negatives)):
        instance, ad = negatives[index], shown[index]
        ad.key, ad.request, ad.request_time = instance.key, instance.request, instance.request_time
        ad.pctr = numbers[instance.place + SERVED_PCTR]
        start = 8 * (instance.place + HEADER_WORDS + len(features_of(heap, instance.place)))
        ad.user = mix(extend(FNV_START, text, start, start + (heap[instance.place + TEXT_SIZES] & 0xFFFF)))
