"""Scores requests with the loaded model versions, for HTTP callers and for the `predictions` topic."""

from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pipeline.config.settings import DEFAULT_MODEL
from pipeline.errors import PctrError
from pipeline.ingest.parse import Parsed, RequestColumns, parse
from pipeline.ingest.rejections import explain
from pipeline.ingest.step import Selection
from pipeline.ingest.validation import VALID
from pipeline.join.by_user import partition_of
from pipeline.monitor.facts import NO_ADS, NO_ARM, OTHER_ARMS, SCORED, Facts, keys_of
from pipeline.native.kernels import Array
from pipeline.times import FOREVER
from pipeline.training.versions import LoadedModel
from pipeline.types.ads import ids_of
from pipeline.types.events import REQUESTS
from pipeline.types.instances import START
from pipeline.types.raw_records import RawRecords
from pipeline.wording import quoted

_MOST_ARMS = 1000
"""One batch reports at most this many arms to the monitor."""
_encode = msgspec.json.Encoder().encode


class BadRequest(PctrError):
    pass


class UnknownModel(PctrError):
    pass


def read_request(body: bytes, now_ms: int = FOREVER - 1) -> tuple[Parsed, str]:
    """Parses a request to score. Returns it, and the name of the model that it asks for."""
    (parsed,) = parse(RawRecords.of([body]), REQUESTS, now_ms, to_score=True)
    verdict = parsed.verdicts[0]
    if verdict["fault"] != VALID:
        raise BadRequest(explain(verdict, body).text)
    return parsed, parsed.label(verdict) or DEFAULT_MODEL


def model_named(models: Mapping[str, LoadedModel], name: str) -> LoadedModel:
    if name not in models:
        raise UnknownModel(f"there is no model {quoted(name)}. This scorer has: {', '.join(models)}.")
    return models[name]


def score_one(models: Mapping[str, LoadedModel], body: bytes) -> dict[str, Any]:
    """Returns the response to POST /v1/score."""
    parsed, name = read_request(body)
    loaded, (rows, heap) = model_named(models, name), parsed.events
    (ad_ids,) = ids_of(heap, rows["place"], ["ad_id"])
    predictions = loaded.learner.predict(heap, rows["place"]).tolist()
    ads = [{"ad_id": ad_id, "pctr": pctr} for ad_id, pctr in zip(ad_ids, predictions, strict=True)]
    return {"model": name, "version": loaded.version, "ads": ads}


class _Ad(msgspec.Struct, gc=False):
    ad_id: str
    pctr: float


class _Prediction(msgspec.Struct, gc=False):
    request_id: str
    user_id: str
    model: str
    version: int
    ads: list[_Ad]


class ScoredBatch(NamedTuple):
    keys: list[bytes]
    records: list[bytes]
    """The `predictions` topic gets a record for each valid request and model. Ingest reports the invalid requests."""
    facts: dict[int, Facts]
    """What the monitor is told, keyed by the users' partition."""


def score_stream(
    models: Mapping[str, LoadedModel], texts: RawRecords, written_ms: Array, selection: Selection, user_partitions: int
) -> Iterator[ScoredBatch]:
    for parsed in parse(texts, REQUESTS, written_ms):
        wanted = selection.holds(parsed.verdicts)
        if not wanted.any():
            continue
        (rows, heap), requests = parsed.events_of(wanted), parsed.requests_table(wanted)
        predictions = [loaded.learner.predict(heap, rows["place"]) for loaded in models.values()]

        ends = np.cumsum(requests.ads)
        user_ids, request_ids = ids_of(heap, parsed.verdicts["place"][wanted], ["user_id", "request_id"])
        (ad_ids,) = ids_of(heap, rows["place"], ["ad_id"])
        slices = list(map(slice, (ends - requests.ads).tolist(), ends.tolist(), strict=True))
        records: list[bytes] = []
        for (name, loaded), pctr in zip(models.items(), predictions, strict=True):
            ads = map(list(map(_Ad, ad_ids, pctr.tolist(), strict=True)).__getitem__, slices)
            records += map(_encode, map(_Prediction, request_ids, user_ids, repeat(name), repeat(loaded.version), ads))
        keys = list(map(str.encode, user_ids)) * len(models)
        yield ScoredBatch(keys, records, _facts(models, requests, rows, predictions, user_partitions))


def _facts(
    models: Mapping[str, LoadedModel], requests: RequestColumns, ads: Array, predictions: list[Array], partitions: int
) -> dict[int, Facts]:
    """Builds the monitor's facts: a row for each ad, and then one for each request that has no ads."""
    empty, count = np.flatnonzero(requests.ads == 0), len(ads)
    facts = Facts.blank(count + len(empty), list(models), [NO_ARM])
    rows = facts.rows
    rows["request"] = np.append(ads["request"], requests.request[empty])
    rows["request_time"] = np.append(ads["time"], requests.time[empty])
    rows["key"] = keys_of(np.append(ads["ad"], requests.request[empty]), rows["request_time"])
    rows["flags"][:count], rows["flags"][count:] = SCORED, NO_ADS
    # The latest of the models' watermarks is used for all, so that the models are judged on the same ads.
    manifests = [loaded.manifest for loaded in models.values() if loaded.manifest]
    watermarks = (manifest.through for manifest in manifests)
    rows["learn_ms"], rows["turn"], _ = max(watermarks, key=lambda watermark: watermark.order, default=START)
    # An imported model may already have learned these requests, at no point in this pipeline's learning order.
    for learned in filter(None, (manifest.instance_filter.learned for manifest in manifests)):
        was_learned = (rows["request_time"] >= learned.first_ms) & (rows["request_time"] <= learned.request_ms)
        rows["learn_ms"][was_learned] = FOREVER
    facts.pctr[:count] = np.column_stack(predictions)

    arms, codes = np.unique(requests.arm[empty], return_inverse=True)
    facts.arms.extend([*(requests.arms[arm] for arm in arms[:_MOST_ARMS].tolist()), OTHER_ARMS])
    rows["arm"][count:] = 1 + np.minimum(codes, _MOST_ARMS)
    owners = partition_of(np.append(ads["user"], requests.user[empty]), partitions)
    return {partition: facts.take(np.flatnonzero(owners == partition)) for partition in np.unique(owners).tolist()}
