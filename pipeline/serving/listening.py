"""Opens the scorer's port."""

import errno
import ipaddress
import os
import socket

from pipeline.config.settings import Http
from pipeline.errors import PctrError

BACKLOG = 1024
_USUAL_PORT = 8080


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(settings: Http) -> socket.socket:
    if not settings.token and not is_loopback(settings.host):
        raise PctrError(f'http.host "{settings.host}" is open to other machines, so set http.token (PCTR_HTTP_TOKEN).')
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    port = _USUAL_PORT if settings.port is None else settings.port
    while True:
        try:
            return socket.create_server((settings.host, port), family=family, backlog=BACKLOG)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or settings.port is not None or not port:
                cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is not known"
                raise PctrError(f"Cannot listen on {settings.host}:{port}: {cause}. Check --port and --host.") from None
            port = 0


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
