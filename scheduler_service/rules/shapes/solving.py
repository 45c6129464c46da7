"""The types through which a shape describes itself to the solver."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from scheduler_service.model.domains import Domains
from scheduler_service.model.values import Bools, Ints

Counts = dict[int, Any]  # By row: the variable for how many of a demand's instances go there.
Window = tuple[Ints, Ints]  # The least and the most instances for each of some domains.


class Use(NamedTuple):
    """A demand, as its shapes see it."""

    instances: int
    room: Ints  # How many of the instances each host could take under all of the demand's rules.


class Dimension(NamedTuple):
    """Something that each instance takes a fixed amount of from its host, such as memory."""

    key: Hashable
    room: Ints  # By host.
    amount: int
    held: int  # The most that a moving instance may not need, because it holds that already.


class Split(NamedTuple):
    """How a shape lets identical instances be shared among its domains."""

    domains: Domains
    # If this is given, one of the flagged domains must hold all the instances.
    one_of: Bools | None = None
    # If this is given, at most ``ration`` of the flagged domains may be used.
    rationed: Bools | None = None
    ration: int = 0
    # If this is given, the counts must lie in one of the windows that it yields.
    # It is passed some domains, and the most instances that each of them has room for.
    windows: Callable[[Ints, Ints], Iterator[Window]] | None = None
    # Whether the best split can be found by a few sorts.
    is_quick: bool = True


class Program(Protocol):
    """A mixed-integer program. Its variables can be added, scaled and compared like numbers."""

    batch_size: int

    def variable(self, most: int) -> Any:
        """Add a whole number from 0 to ``most``."""

    def switch(self, variables: Sequence[Any]) -> Any:
        """Add a binary variable that is 1 if any of these variables is more than 0."""

    def most(self, variable: Any) -> int:
        """Return a variable's upper bound."""

    def total(self, terms: Iterable[Any]) -> Any:
        """Return the sum of some variables or expressions."""

    def opened(self, row: int) -> Any:
        """Return the switch for whether a host is used, or 1 if the program has none for it."""

    def require(self, comparison: Any) -> None:
        """Add a constraint, such as ``a + b <= 1``."""


def by_domain(domains: Domains, demands: Iterable[Counts]) -> dict[int, list[Any]]:
    """Group the variables of some demands by the domains that their hosts are in."""
    grouped = defaultdict(list)
    for counts in demands:
        for row, variable in counts.items():
            for domain in domains.of(row):
                grouped[domain].append(variable)
    return dict(grouped)
