"""A progress bar on a terminal, once a command has run for a second."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from scheduler_service.planning.sandbox import Progress, quietly


@contextmanager
def bar(unit: str) -> Iterator[Progress]:
    """Yield a function ``show(done, total)`` that updates the bar, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield quietly
        return
    from tqdm import tqdm

    with tqdm(unit=f" {unit}", delay=1, leave=False) as meter:

        def show(done: int, total: int | None) -> None:
            meter.total = total
            meter.update(done - meter.n)

        yield show
