"""The same events in someone else's shape: one topic, nested fields, and records that are none of pctr's business."""

import orjson

from pipeline.config.settings import EngagementMapping, Mappings, RequestMapping, StreamMapping
from pipeline.config.streams import STREAMS

MAPPING = Mappings(
    type_field="meta.what",
    user_id="who.id",
    request_id="auction",
    timestamp="meta.at",
    ad_id="creative",
    requests=RequestMapping(types=("served",), ads="slate"),
    impressions=StreamMapping(types=("seen",)),
    engagements=EngagementMapping(types=("acted",)),
)


def theirs(stream, event):
    rest = dict(event)
    meta = {"what": ("served", "seen", "acted")[stream], "at": rest.pop("timestamp")}
    record = {"meta": meta, "who": {"id": rest.pop("user_id")}, "auction": rest.pop("request_id")}
    if STREAMS[stream] == "requests":
        record["slate"] = [{"creative": ad.pop("ad_id"), **ad} for ad in map(dict, rest.pop("ads"))]
    else:
        record["creative"] = rest.pop("ad_id")
    return orjson.dumps(record | rest)


def framed(record, schema_id=42):
    return b"\0" + schema_id.to_bytes(4, "big") + record


PAGE_VIEW = b'{"meta": {"what": "Page View"}}'
