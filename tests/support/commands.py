"""What the live tests share, beside `tools.harness`."""

import json
import math
import re
import urllib.error
import urllib.request
from contextlib import closing

import orjson
from confluent_kafka import Producer
from msgspec import to_builtins

from pipeline.kafka.clients import client_config
from pipeline.ops.status import CheckpointStatusReader
from tools.harness import PCTR, environment_for, pctr, wait_for

__all__ = ["PCTR", "environment_for", "pctr"]

T0 = 1_790_000_000_000
PRIOR = 1 / (1 + math.exp(4))


def refusal(result):
    """The one line that a failed command printed."""
    assert result.returncode == 1, result.stderr
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def request(number, at_s, ads=("a1",), user="u1", **more):
    ads = [{"ad_id": ad} for ad in ads]
    return {"request_id": f"r{number}", "user_id": user, "timestamp": T0 + 1000 * at_s, "ads": ads, **more}


def callback(number, at_s, ad="a1", user="u1"):
    return {"request_id": f"r{number}", "user_id": user, "ad_id": ad, "timestamp": T0 + 1000 * at_s}


def send(settings, stream, events, partition=-1):
    """With a plain producer, and no keys."""
    producer = Producer(client_config(settings) | {"sticky.partitioning.linger.ms": 0, "message.max.bytes": 2 << 20})
    for event in events:
        value = orjson.dumps(event) if isinstance(event, dict) else event
        producer.produce(settings.prefix + stream, value, partition=partition)
    assert producer.flush(30) == 0


def status_when(settings, condition, what):
    with closing(CheckpointStatusReader(settings)) as reader:
        return wait_for(
            lambda: condition(status := to_builtins(reader.read())) and status, what, timeout_s=120, every_s=0.2
        )


def url_of(worker):
    return wait_for(lambda: re.findall(r"Dashboard at (http://\S+)/", worker.log), "the worker's address")[-1]


def fetch(url, body=None, **headers):
    """The status, the body and the headers of an answer."""
    data = orjson.dumps(body) if isinstance(body, dict) else body
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, data, headers), timeout=60) as answer:
            return answer.status, answer.read(), answer.headers
    except urllib.error.HTTPError as error:
        return error.code, error.read(), error.headers


def call(url, body=None, **headers):
    """The status and the JSON of an answer."""
    status, answer, _ = fetch(url, body, **headers)
    return status, json.loads(answer)


def ready(worker):
    url = url_of(worker)
    wait_for(lambda: call(f"{url}/readyz")[0] == 200, "the scorer", timeout_s=120)
    return url
