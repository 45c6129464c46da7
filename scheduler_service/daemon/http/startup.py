"""Checks the options of the API at the start, for the supervisor and for ``config check``."""

from scheduler_service.daemon.http import tls
from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.settings import Settings


def check(settings: Settings) -> None:
    """Refuse options on which the daemon must not start."""
    if not settings.api_bind:
        if not settings.rpc:
            raise InvalidConfiguration(
                "[scheduler] rpc is false and [api] bind is not set, so no call could arrive"
            )
        return
    if not (settings.api_reader_tokens or settings.api_writer_tokens):
        raise InvalidConfiguration(
            "[api] bind: set reader_tokens or writer_tokens too, as every call needs a token"
        )
    tls.context(settings)
