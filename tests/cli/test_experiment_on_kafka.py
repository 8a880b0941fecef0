import json

from pipeline.kafka.topics import create_topics
from tests.support.commands import callback, request, send
from tools.harness import output


def test_the_report_reads_the_topics_and_counts_requests_with_no_ads(settings):
    create_topics(settings, partitions=2)
    sold = request(1, 0, arm="a") | {"ads": [{"ad_id": "a1", "price": 0.5}]}
    send(settings, "requests", [sold, sold, request(2, 1, ads=(), arm="a"), request(3, 2, ads=(), user="u2", arm="b")])
    send(settings, "impressions", [callback(1, 1)])
    send(settings, "engagements", [callback(1, 2)])
    arms = json.loads(output("experiment", "--json", settings=settings))["arms"]
    assert {name: (arm["requests"], arm["rpmq"]["value"]) for name, arm in arms.items()} == {"a": (2, 250), "b": (1, 0)}
