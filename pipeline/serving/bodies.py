"""Reads a call's body, and inflates no more of it than the limit allows."""

import zlib

from aiohttp import web

from pipeline.config.limits import MAX_EVENT_BYTES

_MAX_MEMBERS = 64
"""A gzip body may be several streams end to end, and each costs a copy of the rest."""
_GZIP, _ZLIB, _RAW = 16 + zlib.MAX_WBITS, zlib.MAX_WBITS, -zlib.MAX_WBITS


async def body_of(request: web.Request) -> bytes:
    _require_within_limit(request.content_length or 0)
    body = await request.read()
    encoding = request.headers.get("Content-Encoding", "").lower()
    if body and encoding == "gzip":
        body = _inflated(body, _GZIP)
    elif body and encoding == "deflate":
        # Some clients leave out the zlib header that the standard asks for.
        body = _inflated(body, _ZLIB if body[0] & 0xF == zlib.DEFLATED else _RAW)
    elif encoding in ("br", "zstd", "compress"):
        raise web.RequestPayloadError
    _require_within_limit(len(body))
    return body


def _inflated(rest: bytes, framing: int) -> bytes:
    body = b""
    for _ in range(_MAX_MEMBERS):
        stream = zlib.decompressobj(framing)
        try:
            body += stream.decompress(rest, MAX_EVENT_BYTES + 1 - len(body))
        except zlib.error:
            break
        _require_within_limit(len(body))
        if not stream.eof:
            break
        if not (rest := stream.unused_data):
            return body
    raise web.RequestPayloadError


def _require_within_limit(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_EVENT_BYTES, size)
