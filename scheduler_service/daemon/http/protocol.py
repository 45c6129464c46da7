"""uvicorn's connection on the httptools parser, made safe to face any client.

uvicorn's other parser, h11, needs none of this, but it makes a whole placement an eighth dearer.
"""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_HEADER_BYTES = 64 * 1024


class _Pipelined(Exception):
    """The client has sent another request without waiting for the reply to the last."""


class Protocol(HttpToolsProtocol):
    """Closes three gaps in its base class.

    - That keeps headers of any length.
    - It queues any number of pipelined requests. We answer the first and close the connection,
      which tells a client to send the others again.
    - It loses the body of a request that offers an upgrade to HTTP/2, as Java's client and
      ``curl --http2`` do. We pass over the offer.
    """

    _header_bytes = 0  # What has arrived since the last piece of a body, or the last whole request.

    @property
    def is_working(self) -> bool:
        """Whether the app is working on a request that has wholly arrived."""
        return bool(self.cycle) and not (self.cycle.more_body or self.cycle.response_complete)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._header_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            self._read_without_offer(data[offer.args[0] :])
        except httptools.HttpParserError:
            self._refuse("The request is not valid HTTP.")
        else:
            if self._header_bytes > MOST_HEADER_BYTES:
                self._refuse(f"The headers are larger than {MOST_HEADER_BYTES // 1024} KiB.")

    def on_message_begin(self) -> None:
        if self.is_working:
            raise _Pipelined
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def _should_upgrade(self) -> bool:
        return True  # The base class then starts nothing for a request that has an offer.

    def _read_without_offer(self, rest: bytes) -> None:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":  # The parser takes this for an offer, whatever its headers are.
            self._refuse("This server is not a proxy.")
            return
        headers = b"".join(b"%s: %s\r\n" % each for each in self.headers if each[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, headers) + rest)

    def _refuse(self, reason: str) -> None:
        if self.is_working:  # That request may claim room, so its reply must still be sent.
            self.cycle.keep_alive = False
            self.flow.pause_reading()
        else:
            self.send_400_response(reason)
