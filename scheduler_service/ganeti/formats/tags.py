"""Interprets the tags of nodes and instances, by the rules that the cluster's own tags declare."""

from collections.abc import Iterable, Sequence
from typing import Any

_NONE: frozenset[str] = frozenset()


class TagRules:
    """The tag prefixes that have a special meaning in one cluster.

    For example, the cluster tag ``htools:iextags:service`` makes every instance tag that starts
    with ``service`` an exclusion tag.
    """

    def __init__(self, cluster_tags: Sequence[str]) -> None:
        def declared(kind: str) -> tuple[str, ...]:
            start = f"htools:{kind}:"
            return tuple(tag.removeprefix(start) for tag in cluster_tags if tag.startswith(start))

        # Ganeti wants a colon after the prefix of a node's tag, but not of an instance's.
        self._exclusions = tuple(filter(None, declared("iextags")))
        self._desired = tuple(filter(None, declared("desiredlocation")))
        self._locations = tuple(f"{prefix}:" for prefix in declared("nlocation"))
        self._migration = tuple(f"{prefix}:" for prefix in declared("migration"))
        self._allowed = [rule.split("::") for rule in declared("allowmigration")]

    def of_instance(self, tags: Sequence[str]) -> dict[str, Any]:
        """Return the fields of an ``Instance`` that come from its tags."""
        return {
            "exclusions": _starting(self._exclusions, tags),
            "desired_locations": _starting(self._desired, tags),
        }

    def of_node(self, tags: Sequence[str]) -> dict[str, Any]:
        """Return the fields of a ``Node`` that come from its tags."""
        own = _starting(self._migration, tags)
        sources = {rule[0] for rule in self._allowed if len(rule) == 2 and rule[1] in own}
        return {
            "locations": _starting(self._locations, tags),
            "migration_tags": own,
            "accepted_tags": own | sources,
        }


def _starting(prefixes: tuple[str, ...], tags: Iterable[str]) -> frozenset[str]:
    return frozenset([tag for tag in tags if tag.startswith(prefixes)]) or _NONE
