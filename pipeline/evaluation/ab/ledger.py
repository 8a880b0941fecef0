"""Records each request's arm, and which of its ads were sent, shown, clicked and paid for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.config.arms import BINS
from pipeline.errors import PctrError
from pipeline.formats.container import join_rows, record_type, take_rows
from pipeline.ingest.parse import parse
from pipeline.ingest.step import Selection
from pipeline.model.matching import Matcher, MemoryTable
from pipeline.native.kernels import Array, kernel
from pipeline.scoring.second_price import MAX_BID
from pipeline.training.instance_filter import TimeRange
from pipeline.types.ads import amounts_of
from pipeline.types.events import REQUESTS
from pipeline.types.instances import SERVED
from pipeline.types.raw_records import RawRecords

NO_ARM = ""

_REQUEST = record_type(request="i8", time="i8", user="i8", arm="i2")
_AD = record_type(key="i8", request="i8", request_time="i8", price="f8", served_pctr="f8", model_pctr="f8")


class Accounts(NamedTuple):
    arms: list[str]
    """The arms' names, sorted."""
    requests: Array
    """A row for each request, however many records it came in. Its `arm` is an index into `arms`."""
    ads: Array
    """A row for each ad that was sent. A `price` or a `served_pctr` that is absent or impossible is NaN."""
    owners: Array
    """For each ad, the row of its request."""
    shown: Array
    clicked: Array


class Ledger:
    """Memory holds 26 bytes for each record of a request, and some 56 for each ad."""

    def __init__(self, selection: Selection, label_window_ms: int, skipped: Sequence[TimeRange] = ()) -> None:
        self._selection, self._label_window_ms, self._skipped = selection, label_window_ms, skipped
        self._arms: dict[str, int] = {}
        self._requests: list[Array] = []
        self._matcher = Matcher(MemoryTable, _AD)

    def add_requests(self, texts: RawRecords, written_ms: Array | int) -> None:
        """Parses the records itself, since a request with no ads never reaches the join."""
        for parsed in parse(texts, REQUESTS, written_ms):
            wanted, times = self._selection.holds(parsed.verdicts), parsed.verdicts["time"]
            for start_ms, end_ms in self._skipped:
                wanted &= (times < start_ms) | (times >= end_ms)
            table = parsed.requests_table(wanted)
            codes = np.array([self._arms.setdefault(arm, len(self._arms)) for arm in table.arms], np.int64)
            if len(self._arms) - (NO_ARM in self._arms) > BINS:
                raise PctrError(
                    f"The requests name more than {BINS} arms. Check what their `arm` field holds, "
                    "or choose one experiment with --since and --until."
                )
            rows = np.empty(len(table.time), _REQUEST)
            rows["request"], rows["time"], rows["user"] = table.request, table.time, table.user
            rows["arm"] = codes[table.arm]
            self._requests.append(rows)

    def add_instances(self, rows: Array, predictions: Array, heap: Array) -> None:
        """Takes what `Learner.learn` returns, and the heap that it learned from."""
        is_served = rows["kind"] == SERVED
        places = rows["place"][is_served].astype(np.int64)
        price, pctr = _up_to(MAX_BID, amounts_of(heap, places, "price")), _up_to(1, amounts_of(heap, places, "pctr"))
        self._matcher.add(rows, price=price, served_pctr=pctr, model_pctr=predictions[is_served])

    def accounts(self) -> Accounts:
        """Returns the requests in the selection, and their ads. It empties the ledger."""
        arms, records, ads = sorted(self._arms), join_rows(self._requests, _REQUEST), self._matcher.served[0]
        shown, clicked = np.zeros(len(ads), np.bool_), self._matcher.clicked()
        shown[self._matcher.shown()] = True
        self._requests, self._matcher = [], Matcher(MemoryTable, _AD)
        records["arm"] = np.array([arms.index(arm) for arm in self._arms], np.int64)[records["arm"]]
        records = take_rows(records, np.lexsort((-records["arm"], records["time"], records["request"])))
        is_first = np.empty(len(records), np.bool_)
        _mark_firsts(records, self._label_window_ms, is_first)
        requests = take_rows(records, is_first)

        owners = np.empty(len(ads), np.int64)
        _find_owners(requests, ads, self._label_window_ms, owners)
        kept = owners >= 0
        return Accounts(arms, requests, take_rows(ads, kept), owners[kept], shown[kept], clicked[kept])


def _up_to(most: float, amounts: Array) -> Array:
    return np.where((amounts >= 0) & (amounts <= most), amounts, np.nan)


@kernel
def _mark_firsts(records: Array, window_ms: int, is_first: Array) -> None:
    """Marks the copies that count. As in the join, the earliest does, and one over a window later starts afresh."""
    first = 0
    for index in range(len(records)):
        if records[index].request != records[first].request or records[index].time - records[first].time > window_ms:
            first = index
        is_first[index] = index == first


@kernel
def _find_owners(requests: Array, ads: Array, window_ms: int, owners: Array) -> None:
    """Finds for each ad the last request that has its ids and is not after it, or -1."""
    for index in range(len(ads)):
        ad, low, high = ads[index], 0, len(requests)
        while low < high:
            middle = (low + high) // 2
            other = requests[middle]
            if other.request < ad.request or (other.request == ad.request and other.time <= ad.request_time):
                low = middle + 1
            else:
                high = middle
        is_found = low > 0 and requests[low - 1].request == ad.request
        owners[index] = low - 1 if is_found and ad.request_time - requests[low - 1].time <= window_ms else -1
