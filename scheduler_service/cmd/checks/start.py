"""Rehearses the daemon's start, without taking a call or leaving a file behind."""

import errno
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import oslo_messaging
import psutil
from oslo_utils import netutils

from scheduler_service import forking, rpcapi
from scheduler_service.conf.files import PROJECT, Configuration
from scheduler_service.daemon import logs, queue_names
from scheduler_service.daemon.http import sockets, startup
from scheduler_service.exceptions import InvalidConfiguration, Unavailable
from scheduler_service.model.settings import Settings
from scheduler_service.nova.notifier import Notifier

_SECONDS = 30


def check_log(conf: Configuration) -> None:
    """Set up the log and the queues' names, and note in ``conf`` what the daemon would."""

    def set_up() -> dict[str, str]:
        logging.disable()
        logging.FileHandler._open = _open_nothing  # type: ignore[method-assign,assignment]
        logs.set_up(conf)
        queue_names.set_up(conf)
        return conf.not_honoured

    conf.not_honoured = forking.Child(set_up, _SECONDS).result()  # Those settings are global.


def _open_nothing(handler: logging.FileHandler) -> IO[Any]:
    """Fail as opening the log would. A file that root had made here would lock the daemon out."""
    path = Path(handler.baseFilename)
    if path.exists():
        return path.open("a")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        number = errno.EACCES if path.parent.is_dir() else errno.ENOENT
        raise OSError(number, os.strerror(number), str(path))
    return open(os.devnull, "a")


def check_listening(settings: Settings) -> None:
    """Check the API's options, and that each port is free or may be held by our running daemon."""
    startup.check(settings)
    for option, bind in sockets.addresses(settings).items():
        if bind:
            _check_port(bind, option)


def _check_port(bind: str, option: str) -> None:
    try:
        sockets.listen(bind, option).close()
    except InvalidConfiguration:
        port = netutils.parse_host_port(bind)[1]
        listening = (c for c in psutil.net_connections("tcp") if c.status == psutil.CONN_LISTEN)
        if not any(_may_be_ours(c.pid) for c in listening if c.laddr and c.laddr.port == port):
            raise


def _may_be_ours(pid: int | None) -> bool:
    with suppress(psutil.Error):
        return not pid or PROJECT in map(os.path.basename, psutil.Process(pid).cmdline())
    return True


def check_brokers(conf: Configuration, settings: Settings) -> None:
    """Raise an error unless the broker takes a message, and so does the one for notifications."""
    urls = {"transport_url": None}
    if Notifier(conf, settings).is_on and (url := conf.oslo_messaging_notifications.transport_url):
        urls["[oslo_messaging_notifications] transport_url"] = url
    for option, url in urls.items():
        transport = rpcapi.open_transport(conf, url)
        try:
            target = oslo_messaging.Target(topic=settings.topic)
            rpcapi.reach_broker(oslo_messaging.get_rpc_client(transport, target))
        except rpcapi.BROKER_ERRORS as error:
            raise Unavailable(f"the broker in {option} failed: {error}") from None
        except (RuntimeError, oslo_messaging.MessagingException) as error:  # The options clash.
            raise InvalidConfiguration(f"[oslo_messaging_rabbit]: {error}") from None
        finally:
            transport.cleanup()
