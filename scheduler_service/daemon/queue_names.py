"""Prepares oslo.messaging's queue manager, which names a daemon's queues alike at every start.

It counts the queues in a file in /dev/shm, under a lock in ``[oslo_concurrency] lock_path``.
"""

import hashlib
import os
import sys

from oslo_concurrency import lockutils
from oslo_config import cfg

from scheduler_service.backends import paths
from scheduler_service.conf.files import PROJECT, Configuration

_GROUP = "oslo_messaging_rabbit"


def set_up(conf: Configuration) -> None:
    """If the queue manager is asked for but cannot work, note that in ``conf`` and do without."""
    if not conf[_GROUP].use_queue_manager:
        return
    try:
        locks = conf.oslo_concurrency.lock_path
    except cfg.Error:
        locks = None
    if not (locks and all(map(paths.can_write_in, (locks, "/dev/shm")))):
        why = "it needs to write to lock_path and /dev/shm, so our queues get random names"
        conf.replace(_GROUP, "use_queue_manager", False, why)
        return
    lockutils.set_defaults(locks.replace("$", "$$"))  # It reads only the global options.
    # Two daemons with one name would take each other's messages, so Nova's name will not do.
    # The user is part of the name because the counter's file belongs to whoever made it.
    digest = hashlib.blake2b(repr((os.getuid(), sys.argv[1:])).encode(), digest_size=4).hexdigest()
    conf.set_override("processname", f"{PROJECT}-{digest}", _GROUP)
