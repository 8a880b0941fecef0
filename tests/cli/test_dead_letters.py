"""`pctr dead-letters`."""

import json

from pipeline.kafka.clients import Cluster
from pipeline.kafka.topics import TopicNames, create_topics
from tests.support.commands import callback, refusal, request, send
from tools.harness import output, pctr, read_status


def test_rejected_records_are_summarised_corrected_and_sent_back(settings, tmp_path):
    create_topics(settings, partitions=1)
    assert output("dead-letters", settings=settings) == "No dead letters.\n"
    send(settings, "requests", [request(1, 0), request(2, 0), b"{"])
    send(settings, "impressions", [callback(number, 1) | {"timestamp": "soon"} for number in (1, 2)])
    output("run", "ingest", "--until-caught-up", settings=settings)

    groups = json.loads(output("dead-letters", "--json", settings=settings))
    assert [(group["code"], group["count"]) for group in groups] == [("not_a_time:timestamp", 2), ("not_json", 1)]

    file = tmp_path / "fix.jsonl"
    assert '"soon" is not a time' in output(
        "dead-letters", "--reason", "not_a_time", "--export", file, settings=settings
    )
    first, second = map(json.loads, file.read_text().splitlines())
    first["value"] = first["value"].replace('"soon"', str(callback(1, 1)["timestamp"]))
    ends = Cluster(settings).end_offsets(TopicNames.of(settings).inputs, committed=False)

    file.write_text(f"{json.dumps(first)}\n{json.dumps(second)}\n")
    assert f"{file}:2: it would be rejected again" in refusal(pctr("dead-letters", "--resend", file, settings=settings))
    assert Cluster(settings).end_offsets(TopicNames.of(settings).inputs, committed=False) == ends

    # As an editor on Windows saves it, and with an event in place of its text.
    file.write_text(
        f"\ufeff{json.dumps(first)}\r\n\r\n{json.dumps(second | {'value': callback(2, 1)})}", encoding="utf-8"
    )
    assert output("dead-letters", "--resend", file, settings=settings) == "Sent 2 records back.\n"
    output("run", "ingest", "join", "--until-caught-up", settings=settings)
    assert read_status(settings)["instances"]["negative"] == 2
