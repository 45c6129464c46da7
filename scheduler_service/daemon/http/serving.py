"""Serves the API and the page in a worker."""

import socket

from oslo_log import log

from scheduler_service.daemon.calls import Calls
from scheduler_service.daemon.http import app, server, tls
from scheduler_service.daemon.http.tokens import Tokens
from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.settings import Settings

LOG = log.getLogger(__name__)


class ApiServer(server.Background):
    """Takes its tokens and its certificate from the settings, and follows their changes."""

    def __init__(self, calls: Calls, listener: socket.socket) -> None:
        settings = calls.manager.settings
        self._tokens = Tokens(settings.api_reader_tokens, settings.api_writer_tokens)
        self._tls = tls.context(settings)
        served = app.create(calls.manager, self._tokens, calls)
        super().__init__(served, listener, lambda: self._tls)

    def reconfigure(self, settings: Settings) -> None:
        self._tokens.replace(settings.api_reader_tokens, settings.api_writer_tokens)
        try:
            self._tls = tls.context(settings)
        except InvalidConfiguration as error:
            LOG.error("Keeping the old certificate: %s", error)
