"""Listening sockets. The supervisor binds them, so that they outlive the children that serve."""

import socket

from oslo_utils import netutils

from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.settings import Settings

BACKLOG = 128


def addresses(settings: Settings) -> dict[str, str | None]:
    """Return where the monitoring server and the API are to listen, by their options' names."""
    return {"[scheduler] metrics_bind": settings.metrics_bind, "[api] bind": settings.api_bind}


def listen(bind: str, option: str) -> socket.socket:
    """Listen on ``address:port``. An error names the ``option`` that gave it."""
    listener = None
    try:
        host, port = netutils.parse_host_port(bind)
        family = socket.AF_INET6 if ":" in (host or "") else socket.AF_INET
        # asyncio turns off Nagle's delay only if the protocol is named.
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host or "", int("" if port is None else port)))
        listener.listen(BACKLOG)
    except (OSError, OverflowError, ValueError) as error:
        if listener:
            listener.close()
        raise InvalidConfiguration(f"{option}: cannot listen on {bind}: {error}") from None
    return listener
