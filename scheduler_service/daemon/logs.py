"""Sets up the log as oslo.log's options say, and makes sure that our lines go somewhere.

It also keeps characters that steer a terminal out of the log, whichever library writes the line.
"""

import importlib.util
import logging
from collections.abc import Iterator

from oslo_log import formatters, log

from scheduler_service.conf.files import PROJECT, Configuration
from scheduler_service.exceptions import InvalidConfiguration, printable

_OURS = "scheduler_service"
_MESSAGING = ("oslo.messaging", "oslo_messaging")  # Only these say that the broker is down.
_DESTINATIONS = ("log_config_append", "log_file", "log_dir", "use_syslog", "use_journal")


class _Escaping(logging.Formatter):
    def __init__(self, formatter: logging.Formatter) -> None:
        super().__init__()
        self._formatter = formatter

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, self._formatter.format(record).split("\n")))


def set_up(conf: Configuration) -> None:
    """Start logging. Whatever cannot be done as the options say is noted in ``conf``."""
    if conf.publish_errors:
        why = "errors are only logged, as publishing one would wait for ever on a failed broker"
        conf.replace("DEFAULT", "publish_errors", False, why)
    if conf.use_journal and importlib.util.find_spec("systemd"):
        conf.set_default("use_stderr", False)  # Or else each line would reach the journal twice.
    elif conf.use_journal:
        why = "systemd-python is not installed; under systemd, standard error reaches the journal"
        conf.replace("DEFAULT", "use_journal", False, why)
        conf.set_override("use_stderr", True)
    try:
        _start(conf)
    except InvalidConfiguration as error:
        if conf.scheduler.backend != "nova":
            raise
        # Nova's own user may write where we may not, and import handlers that we lack.
        for name in filter(conf.__getitem__, _DESTINATIONS):
            conf.replace("DEFAULT", name, None, f"{error}; the log goes to standard error")
        conf.set_override("use_stderr", True)
        _start(conf)
    if conf.log_config_append:
        _follow_nova(conf)
    for handler in {handler for name in ("", _OURS, *_MESSAGING) for handler in _handlers(name)}:
        handler.setFormatter(_Escaping(handler.formatter or logging.Formatter()))


def _start(conf: Configuration) -> None:
    try:
        log.setup(conf, PROJECT)
    except Exception as error:  # A file of logging settings can name any class at all.
        raise InvalidConfiguration(f"cannot set up the log: {error}") from None


def _follow_nova(conf: Configuration) -> None:
    """Send our lines where a file of logging settings sends nova-scheduler's.

    Such a file often names only Nova's loggers, and discards the lines of all others.
    """
    novas, ours = logging.getLogger("nova.scheduler"), logging.getLogger(_OURS)
    if not ours.handlers:
        ours.parent = novas
    if not any(_handlers(_OURS)):
        ours.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(formatters.ContextFormatter(config=conf))
        ours.setLevel(logging.INFO)
        why = "it discards our lines, so they go to standard error"
        conf.not_honoured["[DEFAULT] log_config_append"] = why
    for name in _MESSAGING:
        if not any(_handlers(name)):
            logger = logging.getLogger(name)
            logger.parent, logger.propagate = ours, True
            logger.setLevel(logging.WARNING)


def _handlers(name: str) -> Iterator[logging.Handler]:
    """Yield the handlers that write out a logger's lines."""
    logger: logging.Logger | None = logging.getLogger(name)
    while logger:
        yield from (each for each in logger.handlers if not isinstance(each, logging.NullHandler))
        logger = logger.parent if logger.propagate else None
