"""Who may call, and what a call is told when its events cannot be written. No broker is needed."""

import asyncio
import base64
import gzip
import io
import socket
import zlib
from contextlib import closing

import pytest
from aiohttp import ClientSession, web
from prometheus_client import REGISTRY

from pipeline.config.limits import MAX_EVENT_BYTES
from pipeline.config.settings import Http, Settings, Topics
from pipeline.errors import KafkaTrouble
from pipeline.serving.bodies import body_of
from pipeline.serving.connections import accepting
from pipeline.serving.event_writer import EventWriter, TopicNotWritable
from pipeline.serving.listening import listen, url_of
from pipeline.serving.middleware import answer, guarded
from pipeline.types.events import IMPRESSIONS, REQUESTS

TOKEN = Http(token="open:sésame")


def ask(settings, path="/size", data=b"", method="POST", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}

    async def size(request):
        return answer({"size": len(await body_of(request))})

    async def fault(_):
        raise KeyError("private")

    async def run():
        app, listener = guarded(settings, [web.post("/size", size), web.post("/fault", fault)]), listen(Http(port=0))
        async with accepting(app, listener, last_calls_s=0.1), ClientSession(url_of(listener)) as client:
            response = await client.request(method, path, data=data, headers=named)
            response.said = await response.json()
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


FULL = b" " * MAX_EVENT_BYTES
COMPRESSED = {
    "gzip": ("gzip", gzip.compress),
    "gzip in members": ("GZIP", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
    "deflate": ("deflate", zlib.compress),
    "deflate with no header": ("deflate", lambda body: zlib.compress(body, wbits=-15)),
}


@pytest.mark.parametrize(("encoding", "compress"), COMPRESSED.values(), ids=COMPRESSED)
def test_a_compressed_body_is_read_up_to_the_limit_and_only_if_it_is_whole(encoding, compress):
    assert ask(Http(), data=compress(FULL), Content_Encoding=encoding).said == {"size": MAX_EVENT_BYTES}
    for body, status in (compress(FULL + b" "), 413), (compress(FULL)[:-5], 400), (b"plain", 400):
        assert ask(Http(), data=body, Content_Encoding=encoding).status == status


@pytest.mark.parametrize(
    ("settings", "path", "status"), [(Http(), "/size", 413), (Http(), "/", 404), (TOKEN, "/", 401)]
)
def test_no_more_of_a_body_is_inflated_than_could_be_used(settings, path, status, monkeypatch):
    body, sizes, real = gzip.compress(FULL * 20), [], zlib.decompressobj

    class Counting:
        def __init__(self, *arguments, **options):
            self._stream = real(*arguments, **options)

        def __getattr__(self, name):
            return getattr(self._stream, name)

        def decompress(self, *arguments):
            sizes.append(len(inflated := self._stream.decompress(*arguments)))
            return inflated

    monkeypatch.setattr(zlib, "decompressobj", Counting)
    assert ask(settings, path, body, Content_Encoding="gzip").status == status
    assert sum(sizes) == (MAX_EVENT_BYTES + 1 if status == 413 else 0)


def test_a_caller_is_told_not_to_reuse_a_connection_whose_body_was_left_unread():
    refused = ask(Http(), data=io.BytesIO(FULL * 4))
    assert (refused.status, refused.headers["Connection"]) == (413, "close")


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
        with closing(EventWriter(Settings(bootstrap_servers=silent_address))) as events:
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
        with closing(
            EventWriter(Settings(bootstrap_servers=silent_address, topics=Topics(requests="theirs")))
        ) as events:
            with pytest.raises(TopicNotWritable, match="write_overridden_inputs"):
                await events.write(REQUESTS, [b"{}"])
            await events.write(IMPRESSIONS, [])

    asyncio.run(run())
