"""What the scheduler finds out about a part of a request, beyond what the caller said."""

from collections.abc import Collection, Mapping
from typing import NamedTuple


class Findings(NamedTuple):
    """A backend or a planner passes these to the rules. They are never stored."""

    # The present members of the part's groups, by id. They replace any that the caller listed.
    members: Mapping[str, tuple[str, ...]] | None = None
    # The keys of the nodes that seem to have room, but keep rejecting the claim.
    rejecting_nodes: tuple[str, ...] = ()
    # If Placement has been asked, how many of the instances it can fit, by node key.
    offered: Mapping[str, int] | None = None
    # The resource classes that come from a pool which hosts share, such as a storage array.
    pooled_classes: frozenset[str] = frozenset()
    # If the part joins routed networks, the keys of the nodes that can reach them all.
    nodes_on_networks: Collection[str] | None = None
    # If no node can, because a segment of those networks is in no aggregate, this is the segment.
    segment_without_aggregate: str | None = None
    # An instance that is failing over may use the memory that its secondary has kept free.
    is_failover: bool = False
    # If the hosts have been chosen and need only be checked, these are their rows.
    chosen_rows: tuple[int, ...] | None = None
    # Nova hands an instance's old claim to its migration, so the sizes cannot be compared.
    is_resize: bool = False


NO_FINDINGS = Findings()
