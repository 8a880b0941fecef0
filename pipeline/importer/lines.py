"""Writes the three event files, each in time order.

Every row becomes a request record of its own. The join identifies an ad by its three ids, so rows that share a request
are reunited there, and each keeps its own time and features.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from pipeline.config.limits import MAX_EVENT_BYTES, MAX_VALUES_PER_AD
from pipeline.importer import numbers
from pipeline.importer.plan import ImportPlan
from pipeline.importer.reorder import LineFile
from pipeline.importer.roles import NUMBER_ROLES
from pipeline.importer.table import StagedTable
from pipeline.importer.texts import BESIDE_FEATURES
from pipeline.storage.duck import literal
from pipeline.system.progress import Advance

_MOST_FEATURE_VALUES = MAX_VALUES_PER_AD // 4
"""This leaves room for the ids, and for cells from which the parser makes several values."""
_VERBATIM = "FORMAT csv, HEADER false, QUOTE '', ESCAPE ''"


def write_events(table: StagedTable, plan: ImportPlan, folder: Path, advance: Advance) -> None:
    """The amounts given to `advance` add up to 1."""
    fields = plan.fields
    ids = {"request_id": _text(fields["request"]), "user_id": _text(fields["user"])}
    callback = ids | {"ad_id": _text(fields["ad"]), "timestamp": "time_ms"}

    def write(stream: str, line: str, time_ms: str, wanted: str) -> None:
        ordered = f"SELECT *, {time_ms} AS time_ms FROM cells WHERE {wanted} ORDER BY time_ms, number"
        table.database.copy(
            f"SELECT {line} FROM ({ordered})", folder / f"{stream}.jsonl", _VERBATIM, _scaled(advance, 0.1)
        )

    _refuse_too_many_values(table, plan)
    _write_requests(table, _request(plan, ids), fields["time"], folder / "requests.jsonl", _scaled(advance, 0.8))
    write("impressions", _object(callback), fields["time"], "true")
    write("engagements", _object(callback | {"kind": _text("'click'")}), fields["click-time"], fields["click"])


def _write_requests(table: StagedTable, line: str, time_ms: str, target: Path, advance: Advance) -> None:
    database = table.database
    unsorted, order = database.scratch / "requests.jsonl", database.scratch / "order.txt"
    timed = f"(SELECT *, {time_ms} AS time_ms FROM cells)"
    database.copy(f"SELECT {line} FROM {timed}", unsorted, _VERBATIM, _scaled(advance, 0.7))
    lines = LineFile(unsorted, table.rows)
    if number := lines.first_longer_than(MAX_EVENT_BYTES):
        problem = f"makes an event of more than {MAX_EVENT_BYTES >> 20} MB. Leave its longest column out with --ignore."
        table.refuse(f"number = {number}", None, problem)
    database.copy(f"SELECT number FROM {timed} ORDER BY time_ms, number", order, _VERBATIM, _scaled(advance, 0.1))
    lines.write(order, target, _scaled(advance, 0.2))


def _request(plan: ImportPlan, ids: Mapping[str, str]) -> str:
    def members_of(owner: str) -> dict[str, str]:
        return dict(sorted((each.name, each.json) for each in (*plan.features, *plan.texts) if each.owner == owner))

    def object_of(owner: str) -> str:
        return _object(members) if (members := members_of(owner)) else "NULL"

    fields = plan.fields
    ad = {"ad_id": _text(fields["ad"]), "advertiser_id": _text(fields.get("advertiser", "NULL"))}
    ad |= {role: numbers.as_json(fields[role]) for role in NUMBER_ROLES if role in fields}
    ads = f"concat('[', {_object(ad | members_of(BESIDE_FEATURES) | {'features': object_of('ad')})}, ']')"
    event = {**ids, "timestamp": "time_ms", "arm": _text(fields.get("arm", "NULL"))}
    return _object(event | {"user": object_of("user"), "context": object_of("context"), "ads": ads})


def _refuse_too_many_values(table: StagedTable, plan: ImportPlan) -> None:
    features = *plan.features, *plan.texts
    if len(features) > _MOST_FEATURE_VALUES or any(feature.values != "1" for feature in features):
        counts = ", ".join(f"CASE WHEN {each.json} IS NOT NULL THEN {each.values} END" for each in features)
        problem = f"has more than {_MOST_FEATURE_VALUES:,} feature values. Leave some columns out with --ignore."
        table.refuse(f"list_sum([{counts}]) > {_MOST_FEATURE_VALUES}", None, problem)


def _scaled(advance: Advance, fraction: float) -> Advance:
    return lambda step: advance(step * fraction)


def _text(value: str) -> str:
    return f"to_json({value})::VARCHAR"


def _object(members: Mapping[str, str]) -> str:
    """Returns SQL for a JSON object, given SQL for its values as JSON. Null values are left out."""
    pairs = (f"{literal(json.dumps(name, ensure_ascii=False) + ':')} || ({value})" for name, value in members.items())
    return f"concat('{{', concat_ws(',', {', '.join(pairs)}), '}}')"
