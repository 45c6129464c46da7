"""Enforces a server group's policy among schedulers that cannot see each other's choices.

Each scheduler reads where the members are, claims, and then reads again. If two schedulers race,
the later one sees the earlier one's claim.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from scheduler_service.model.group import Group
from scheduler_service.model.host import host_of
from scheduler_service.model.request import Part
from scheduler_service.nova.api_database import ApiDatabase

Places = Mapping[str, Sequence[str]]  # The keys of the nodes that each instance is on or bound for.


class GroupLocks:
    """Lets the members of a group be placed one request at a time, which saves retries."""

    def __init__(self, api: ApiDatabase) -> None:
        self._api = api
        self._locks: weakref.WeakValueDictionary[str, threading.Semaphore]
        self._locks, self._guard = weakref.WeakValueDictionary(), threading.Lock()

    @contextmanager
    def of(self, parts: Iterable[Part]) -> Iterator[None]:
        with ExitStack() as stack:
            for group in sorted({g.id for part in parts for g in part.groups if g.is_hard}):
                with self._guard:
                    lock = self._locks.setdefault(group, threading.Semaphore())
                stack.enter_context(lock)
                stack.enter_context(self._api.locked_group(group))
            yield


def is_breach(group: Group, chosen: Mapping[str, str], before: Places, others_now: Places) -> bool:
    """Return whether the nodes just claimed break the policy, given where other members are now."""
    taken = Counter(map(host_of, chosen.values()))
    theirs = Counter(host for nodes in others_now.values() for host in set(map(host_of, nodes)))
    if not group.stays_together:
        at_home = {host_of(n) for uuid, n in chosen.items() if n in before.get(uuid, ())}
        return any(
            taken[h] + theirs[h] > group.most_members("host") for h in taken.keys() - at_home
        )
    arrivals = {
        host_of(node)
        for uuid, nodes in others_now.items()
        for node in nodes
        if node not in before.get(uuid, ())
    }
    return not arrivals <= taken.keys()
