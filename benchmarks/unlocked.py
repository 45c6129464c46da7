"""The daemon with its lock taken out, to show that the soak's audit can fail."""

import sys

from scheduler_service.backends.sql.database import Database
from scheduler_service.cmd import daemon

locking = Database.raise_version


def without_lock(database, pipeline):
    version = locking(database, pipeline)
    pipeline.commit()
    return version


if __name__ == "__main__":
    Database.raise_version = without_lock
    sys.exit(daemon.main())
