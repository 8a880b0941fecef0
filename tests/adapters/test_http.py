"""Who may call, and what a call is told when its events cannot be written. No broker is needed."""

import asyncio
import base64
import gzip
import socket
from contextlib import closing

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from prometheus_client import REGISTRY

from pipeline.adapters.event_log import EventLog, NotOurs
from pipeline.adapters.http import answer, body_of, guarded
from pipeline.errors import KafkaTrouble
from pipeline.events import IMPRESSIONS, REQUESTS
from pipeline.settings import Http, Settings, Topics

TOKEN = Http(token="open:sésame")


def ask(settings, path="/size", data=b"", method="POST", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}

    async def size(request):
        return answer({"size": len(await body_of(request))})

    async def fault(_):
        raise KeyError("private")

    async def run():
        async with TestClient(
            TestServer(guarded(settings, [web.post("/size", size), web.post("/fault", fault)]))
        ) as client:
            response = await client.request(method, path, data=data, headers=named)
            await response.json()
            return response

    return asyncio.run(run())


def basic(credentials):
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


def test_a_browser_is_asked_for_the_token_as_a_password():
    challenged = ask(TOKEN)
    assert challenged.status == 401
    assert [offer.split()[0] for offer in challenged.headers.getall("WWW-Authenticate")] == ["Basic", "Bearer"]
    assert ask(TOKEN, Authorization=basic(f"anyone:{TOKEN.token}")).status == 200


@pytest.mark.parametrize("given", [basic("a:guess"), basic(TOKEN.token), "Basic é", "Basic a", "Bearer", "Other x"])
def test_anything_but_the_token_is_turned_away(given):
    assert ask(TOKEN, Authorization=given).status == 401


def test_another_site_cannot_use_the_password_that_a_browser_remembers():
    signed_in = {"Authorization": basic(f":{TOKEN.token}"), "Host": "pctr.example"}
    assert ask(TOKEN, Origin="https://shop.example", **signed_in).status == 403
    assert ask(TOKEN, Origin="https://pctr.example", **signed_in).status == 200


def test_paths_that_are_no_route_share_one_label():
    def count():
        return REGISTRY.get_sample_value("pctr_http_requests_total", {"route": "other", "status": "404"}) or 0

    before = count()
    assert [ask(Http(), path).status for path in ("/a", "/b")] == [404, 404]
    assert count() == before + 2


def test_a_body_that_is_not_compressed_as_it_says_is_the_callers_fault():
    assert ask(Http(), data=b"plain", Content_Encoding="gzip").status == 400


@pytest.mark.parametrize("body", [b"plain", gzip.compress(b" " * 2**23)], ids=["damaged", "too long"])
def test_a_caller_is_told_not_to_reuse_a_connection_whose_body_was_left_unread(body):
    assert ask(Http(), data=body, Content_Encoding="gzip").headers["Connection"] == "close"


def test_the_wrong_method_is_told_the_right_one():
    assert ask(Http(), method="GET").headers["Allow"] == "POST"


def test_a_fault_is_logged_and_answered_in_json(caplog):
    assert ask(Http(), "/fault").status == 500
    assert "KeyError: 'private'" in caplog.text


@pytest.fixture
def silent_address():
    """It takes connections and never answers, as a frozen broker does."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_while_kafka_is_silent_a_write_fails_and_the_next_ones_do_not_wait(silent_address):
    async def run():
        with closing(EventLog(Settings(bootstrap_servers=silent_address))) as events:
            too_many = events.write(REQUESTS, [b"x" * 2**20] * 33)
            with pytest.raises(KafkaTrouble, match="Too many events"):
                await too_many
            for _ in range(600):
                await asyncio.sleep(0.1)
                with pytest.raises(KafkaTrouble) as refused:
                    await events.write(IMPRESSIONS, [b"{}"])
                if "Cannot connect" in str(refused.value):
                    break
            with pytest.raises(KafkaTrouble, match=f"Cannot connect to Kafka at {silent_address}"):
                events.write(IMPRESSIONS, [b"{}"]).send(None)

    asyncio.run(run())


def test_only_the_topic_that_is_someone_elses_is_refused(silent_address):
    async def run():
        with closing(EventLog(Settings(bootstrap_servers=silent_address, topics=Topics(requests="theirs")))) as events:
            with pytest.raises(NotOurs, match="write_overridden_inputs"):
                await events.write(REQUESTS, [b"{}"])
            await events.write(IMPRESSIONS, [])

    asyncio.run(run())
