"""Describes a scorer's routes in OpenAPI 3.1. The events' schemas are those of the topics."""

from importlib.metadata import version
from importlib.resources import files
from typing import Any

import orjson

from pipeline.config.limits import MAX_EVENT_BYTES
from pipeline.scoring.event_checks import MAX_CALLBACKS
from pipeline.scoring.second_price import MAX_BID
from pipeline.serving.connections import ARRIVE_WITHIN_S
from pipeline.serving.middleware import PROBES

Schema = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_TEXT, _COUNT = {"type": "string"}, {"type": "integer", "minimum": 0}
_PCTR = {"type": "number", "minimum": 0, "maximum": 1, "description": "The probability of an engagement."}
_VERSION = _COUNT | {"description": "The model's version. 0 is the prior."}
_REFUSALS = {
    400: "The body or the query is invalid, and the error says where. Nothing was written.",
    401: "The token is missing or wrong.",
    403: "The call came from a web page of another origin, or it would write to a topic that is someone else's.",
    404: "There is no such model.",
    408: f"The call did not arrive within {ARRIVE_WITHIN_S:g} seconds. Nothing was written.",
    413: f"The body is longer than {MAX_EVENT_BYTES:,} bytes, or lists more than {MAX_CALLBACKS:,} callbacks.",
    503: "The scorer is not ready or has no room, or Kafka did not confirm a write. The call is safe to repeat.",
}
_REQUEST = {
    "user_id": "u1",
    "user": {"country": "NZ"},
    "ads": [{"ad_id": "a1", "bid": 0.8}, {"ad_id": "a2", "bid": 0.5}],
}
_CALLBACK = {"request_id": "r1", "user_id": "u1", "ad_id": "a1"}


def description(status_schemas: dict[str, Schema], *, has_token: bool) -> Schema:
    """`status_schemas` has the schema `Status`, and all that it refers to."""
    scoring, writing = (400, 404, 408, 413, 503), (400, 408, 413, 503)
    paths = {
        "/v1/score": _post(
            "score", "Predicts each ad. Nothing is written.", "ScoreRequest", _REQUEST, "Scores", scoring
        ),
        "/v1/auction": _post(
            "auction",
            "Chooses and prices a winner for each slot that can be filled. Answers once Kafka has the request's event.",
            "AuctionRequest",
            _REQUEST,
            "AuctionResult",
            scoring,
        ),
        "/v1/impressions": _post(
            "impressions", "Records that ads were shown: all or none.", "Impressions", _CALLBACK, "Receipt", writing
        ),
        "/v1/engagements": _post(
            "engagements", "Records clicks and the like: all or none.", "Engagements", [_CALLBACK], "Receipt", writing
        ),
        "/healthz": _get("health", "Whether the process is alive.", _object(status={"const": "alive"})),
        "/readyz": _get(
            "readiness", "Whether a version is loaded.", _object(status={"const": "ready"}, version=_VERSION), 503
        ),
        "/v1/status": _get("status", "What the dashboard shows.", _ref("Status"), 400),
        "/metrics": _get("metrics", "For Prometheus.", _TEXT, media="text/plain"),
        "/": _get("dashboard", "The dashboard.", _TEXT, media="text/html"),
        "/openapi.json": _get("description", "This description.", {"type": "object"}),
    }
    span = "Adds the monitor's figures over a span, such as 2h. With `all`, it uses the shortest that holds them."
    paths["/v1/status"]["get"]["parameters"] = [
        {"name": "history", "in": "query", "description": span, "schema": _TEXT}
    ]
    for path, methods in paths.items():
        for operation in methods.values():
            if path in PROBES:
                operation["security"] = []
            else:
                operation["responses"] |= _refused(401, 403)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "pctr",
            "version": version("pctr"),
            "summary": "Predicts clicks on ads, and sells slots.",
        },
        "paths": paths,
        "security": [{"token": []}, {"password": []}] if has_token else [],
        "components": {
            "schemas": _bodies() | _answers() | status_schemas,
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": "The http.token setting."},
                "password": {"type": "http", "scheme": "basic", "description": "Any name, and http.token."},
            },
        },
    }


def _bodies() -> dict[str, Schema]:
    schemas: dict[str, Schema] = {}

    def event(stream: str, optional: tuple[str, ...], **more: Schema) -> Schema:
        text = files("pctr_topics").joinpath(f"{stream}.schema.json").read_text()
        schema = orjson.loads(text.replace("#/$defs/", _SCHEMAS))
        schemas.update(schema["$defs"])
        return {
            "type": "object",
            "description": schema["description"],
            "required": [name for name in schema["required"] if name not in optional],
            "properties": schema["properties"] | more,
        }

    def callbacks(name: str) -> Schema:
        return {"oneOf": [_ref(name), {"type": "array", "maxItems": MAX_CALLBACKS, "items": _ref(name)}]}

    model = _TEXT | {"description": "A named model, in place of the default. In an auction, a user's arm overrides it."}
    request = event("requests", ("request_id", "timestamp"), model=model)
    bid = {"type": "number", "minimum": 0, "maximum": MAX_BID, "description": "The most to pay for an engagement."}
    candidates = request["properties"]["ads"] | {"items": {"allOf": [_ref("ad"), _object(bid=bid)]}}
    bodies = {
        "ScoreRequest": request | {"description": "A user, and the ads to predict."},
        "AuctionRequest": request
        | {
            "description": "A user, and the candidates. A missing request_id is made up, and timestamp is now.",
            "properties": request["properties"] | {"ads": candidates},
        },
        "Impression": event("impressions", ("timestamp",)),
        "Engagement": event("engagements", ("timestamp",)),
        "Impressions": callbacks("Impression"),
        "Engagements": callbacks("Engagement"),
    }
    return schemas | bodies


def _answers() -> dict[str, Schema]:
    price = {"type": "number", "minimum": 0, "description": "What an engagement costs."}
    return {
        "Scores": _object(model=_TEXT, version=_VERSION, ads=_list(_object(ad_id=_TEXT, pctr=_PCTR))),
        "AuctionResult": _object(
            request_id=_TEXT | {"description": "For the callbacks."},
            timestamp=_COUNT | {"description": "The request's, in milliseconds since 1970."},
            arm={"type": ["string", "null"]},
            model=_TEXT,
            version=_VERSION,
            winners=_list(_object(ad_id=_TEXT, position=_COUNT, pctr=_PCTR, price=price)),
        ),
        "Receipt": _object(accepted=_COUNT | {"description": "How many events Kafka now has from this call."}),
        "Refusal": _object(error=_TEXT),
    }


def _post(name: str, summary: str, body: str, example: object, result: str, refusals: tuple[int, ...]) -> Schema:
    content = {"application/json": {"schema": _ref(body), "example": example}}
    operation = _operation(name, summary, _ref(result), refusals, "application/json")
    return {"post": operation | {"requestBody": {"required": True, "content": content}}}


def _get(name: str, summary: str, result: Schema, *refusals: int, media: str = "application/json") -> Schema:
    return {"get": _operation(name, summary, result, refusals, media)}


def _operation(name: str, summary: str, result: Schema, refusals: tuple[int, ...], media: str) -> Schema:
    done = {"200": {"description": "Done.", "content": {media: {"schema": result}}}}
    return {"operationId": name, "summary": summary, "responses": done | _refused(*refusals)}


def _refused(*statuses: int) -> Schema:
    content = {"application/json": {"schema": _ref("Refusal")}}
    return {str(status): {"description": _REFUSALS[status], "content": content} for status in statuses}


def _object(**properties: object) -> Schema:
    return {"type": "object", "required": list(properties), "properties": properties}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _ref(name: str) -> Schema:
    return {"$ref": _SCHEMAS + name}
