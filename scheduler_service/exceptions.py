"""The errors that callers catch."""

from collections.abc import Mapping
from typing import Any

_LONGEST_MESSAGE = 2000


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot steer a log or a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class SchedulerError(Exception):
    """The base of all our errors. Its text is one line."""

    def __init__(self, message: str, **details: Any) -> None:
        if len(message) > _LONGEST_MESSAGE:
            message = message[: _LONGEST_MESSAGE - 3] + "..."
        super().__init__(printable(message))
        # oslo.messaging rebuilds an error in the caller from ``args`` and ``kwargs``.
        self.kwargs = details


class NoValidHost(SchedulerError):
    """The request was refused, and nothing was claimed."""

    @property
    def causes(self) -> Mapping[str, int]:
        """The number of hosts that each cause ruled out, as in ``{"MEMORY_MB": 2}``."""
        return self.kwargs.get("causes", {})

    @property
    def deciding_cause(self) -> str | None:
        """The one cause that decided the refusal, such as ``MEMORY_MB``."""
        return self.kwargs.get("deciding_cause")

    @property
    def request_id(self) -> str | None:
        """The id to give to ``explain``."""
        return self.kwargs.get("request_id")


class InvalidRequest(SchedulerError):
    """A request, an argument or a file is wrong. Nothing was changed."""


class SolverTimeout(SchedulerError):
    """The solver ran out of time with neither a placement nor a proof that there is none."""


class RuleFailed(SchedulerError):
    """A rule could not be applied: a plug-in raised, or a host lacks a required metric."""


class Unavailable(SchedulerError):
    """The broker, the database or the service did not answer. The call may be repeated."""


class InvalidConfiguration(SchedulerError):
    """An option is wrong, or names a database whose schema does not suit this release."""
