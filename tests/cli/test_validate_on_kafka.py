import json

from pipeline.kafka.topics import create_topics
from tests.support.commands import callback, request, send
from tools.harness import pctr


def test_it_names_the_offset_of_a_fault_and_the_partition_that_is_out_of_order(settings):
    create_topics(settings, partitions=1)
    send(settings, "requests", [request(number, 10 * number) for number in range(40)])
    send(settings, "impressions", [callback(number, 10 * number + 1) for number in reversed(range(40))])
    send(settings, "engagements", [callback(3, 35) | {"ad_id": "A1"}, {"user_id": "u1"}])

    ran = pctr("validate", "--json", settings=settings)
    result, prefix = json.loads(ran.stdout), settings.prefix
    problems = {each["code"]: each["example"] for each in result["findings"] if each["is_problem"]}
    assert (ran.returncode, problems.keys()) == (1, {"disorder", "ids:ad_id:letter_case"})
    assert problems["disorder"].startswith(f"{prefix}impressions[0] goes back")
    assert problems["ids:ad_id:letter_case"].startswith(f"{prefix}engagements[0]@0 has")
    assert result["rejected"][0]["examples"] == [
        {"place": f"{prefix}engagements[0]@1", "reason": "request_id is missing."}
    ]
