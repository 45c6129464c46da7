"""Says whether files could be made somewhere, without making any."""

import os
from pathlib import Path


def can_write_in(folder: str | Path) -> bool:
    """Return whether this process may write to a folder, or else may make it."""
    place = Path(folder).absolute()
    nearest = next(each for each in (place, *place.parents) if os.path.exists(each))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
