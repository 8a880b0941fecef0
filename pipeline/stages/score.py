"""Score: a version and requests in, predictions out."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pipeline.ads import ids_of
from pipeline.errors import PctrError
from pipeline.events import REQUESTS
from pipeline.features.envelope import VALID
from pipeline.features.parse import Parsed, Texts, parse
from pipeline.features.reasons import explain
from pipeline.kernels import Array
from pipeline.model.versions import Loaded
from pipeline.settings import DEFAULT_MODEL
from pipeline.stages.ingest import Selection
from pipeline.times import FOREVER


class BadRequest(PctrError):
    pass


class UnknownModel(PctrError):
    pass


def read_request(body: bytes) -> tuple[Parsed, str]:
    """A request to score, and the name of the model that it asks for."""
    (parsed,) = parse(Texts.of([body]), REQUESTS, FOREVER - 1, to_score=True)
    verdict = parsed.verdicts[0]
    if verdict["fault"] != VALID:
        raise BadRequest(explain(verdict, body).text)
    return parsed, parsed.label(verdict) or DEFAULT_MODEL


def score_one(models: Mapping[str, Loaded], body: bytes) -> dict[str, Any]:
    """The answer to POST /v1/score."""
    parsed, name = read_request(body)
    if (loaded := models.get(name)) is None:
        raise UnknownModel(f'there is no model "{name[:60]}". This scorer has: {", ".join(models)}.')
    return {"model": name, "version": loaded.version, "ads": _scored_ads(loaded, parsed, np.ones(1, np.bool_))}


def score_stream(loaded: Loaded, texts: Texts, written_ms: Array, selection: Selection) -> Iterator[dict[str, Any]]:
    """A record of the `predictions` topic for each valid request. Ingest reports the others."""
    for parsed in parse(texts, REQUESTS, written_ms):
        wanted = selection.holds(parsed.verdicts)
        ads, start = _scored_ads(loaded, parsed, wanted), 0
        for user_id, request_id, count in parsed.requests(wanted):
            yield {
                "request_id": request_id,
                "user_id": user_id,
                "model": DEFAULT_MODEL,
                "version": loaded.version,
                "ads": ads[start : start + count],
            }
            start += count


def _scored_ads(loaded: Loaded, parsed: Parsed, wanted: Array) -> list[dict[str, Any]]:
    rows, heap = parsed.events_of(wanted)
    *_, ad_ids = ids_of(heap, rows["place"])
    predictions = loaded.learner.predict(heap, rows["place"]).tolist()
    return [{"ad_id": ad_id, "pctr": pctr} for ad_id, pctr in zip(ad_ids, predictions, strict=True)]
