"""Serves the dashboard's files. They hold no data: the page asks /v1/status for that, and draws it in the browser."""

from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def routes() -> list[web.RouteDef]:
    contents = {file.name: file.read_bytes() for file in (files(__name__) / "static").iterdir()}

    async def send(request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in contents:
            raise web.HTTPNotFound
        kind = _TYPES[PurePath(name).suffix]
        return web.Response(body=contents[name], content_type=kind, charset="utf-8", headers=_HEADERS)

    return [web.get("/", send), web.get("/static/{name}", send)]
