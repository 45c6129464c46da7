"""The bound on the work of one search."""

MOST_STEPS = 30_000  # This is enough to try every set of 8 cells out of 16.


class TooManyWays(Exception):
    """A search has used up its steps."""


class Steps:
    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self._left = MOST_STEPS

    def take(self) -> None:
        self._left -= 1
        if self._left < 0:
            raise TooManyWays
