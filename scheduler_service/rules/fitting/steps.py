"""The bound on the work of one search."""


class TooManyWays(Exception):
    """A search has used up its steps."""


class Steps:
    """Counts steps. The default bound is enough to try every set of 8 cells out of 16."""

    def __init__(self, most: int = 30_000) -> None:
        self._most = self._left = most

    def renew(self) -> None:
        self._left = self._most

    def take(self) -> None:
        self._left -= 1
        if self._left < 0:
            raise TooManyWays
