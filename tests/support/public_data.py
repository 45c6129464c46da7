"""Other projects' public data, which is kept beside the clone and not in it."""

import os
from pathlib import Path

from tests.support.servers import Missing

SHARED = Path(os.environ.get("SCHEDULER_SHARED", Path(__file__).parents[3] / "shared"))


class MissingData(Missing):
    """Public data is not there. This is the only reason for which a test may skip in CI."""


def find(name):
    """Return the path of a file or folder of public data, such as ``ganeti/cases``."""
    path = SHARED / name
    if not path.exists():
        raise MissingData(f"the public data at {path} is not there")
    return path
