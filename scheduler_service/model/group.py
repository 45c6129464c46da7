"""Groups of instances, and what each group's policy means."""

import math
from typing import Literal

from msgspec import Struct

Scope = Literal["host", "rack", "zone"]
Policy = Literal[
    "affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity", "spread", "partition"
]
GroupKey = tuple[str | None, str]  # A group belongs to a project, so it is known by both ids.


class Group(Struct, frozen=True, omit_defaults=True, gc=False):
    """One instance's membership of a group. An instance may be in several, and all of them bind.

    The ``scope`` is the kind of failure domain that the policy applies to. For example,
    anti-affinity with the scope ``rack`` puts each member in a different rack.
    """

    id: str
    policy: Policy
    scope: Scope = "host"
    max_per_domain: int = 1
    max_skew: int = 1
    partition: str | None = None  # This is the only field in which members may differ.

    @property
    def is_hard(self) -> bool:
        """Whether the policy forbids hosts. A soft policy only prefers some."""
        return not self.policy.startswith("soft-")

    @property
    def stays_together(self) -> bool:
        """Whether all the members must share one failure domain, and so move as one."""
        return self.policy == "affinity"

    def most_members(self, scope: Scope) -> float:
        """Return how many members the policy allows in one host, rack or zone."""
        is_limited = self.policy == "anti-affinity" and self.scope == scope
        return self.max_per_domain if is_limited else math.inf

    @property
    def description(self) -> str:
        """What all the members must agree on, such as "spread by zone with max_skew 2"."""
        limits = {"max_per_domain": self.max_per_domain, "max_skew": self.max_skew}
        raised = "".join(f" with {name} {limit}" for name, limit in limits.items() if limit > 1)
        return f"{self.policy} by {self.scope}{raised}"
