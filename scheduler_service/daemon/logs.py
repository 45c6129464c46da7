"""Keeps characters that steer a terminal out of the log, whichever library writes the line."""

import logging

from scheduler_service.exceptions import printable


class _Escaping(logging.Formatter):
    def __init__(self, formatter: logging.Formatter) -> None:
        super().__init__()
        self._formatter = formatter

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, self._formatter.format(record).split("\n")))


def escape_unprintable() -> None:
    """Make the handlers that are set up write a character such as U+202E as ``\\u202e``."""
    for handler in logging.getLogger().handlers:
        handler.setFormatter(_Escaping(handler.formatter or logging.Formatter()))
