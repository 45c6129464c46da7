"""Placement's allocation candidates, for requests that a host's totals cannot settle."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from scheduler_service.model.hardware import Hardware
from scheduler_service.model.host import Host
from scheduler_service.model.request import Part, RequestGroup
from scheduler_service.model.settings import Settings
from scheduler_service.nova.placement import Query
from scheduler_service.rules.filters import traits

Offer = Mapping[str, Any]  # An offer is one of Placement's allocation requests.
# This returns a host's hardware with a guest on an offer's devices, or None if it does not fit.
Fitter = Callable[[Hardware, Offer], Hardware | None]


@dataclass
class Taken:
    """What a batch has taken so far."""

    amounts: Counter[tuple[str, str]] = field(default_factory=Counter)  # By provider and class.
    hardware: dict[str, Hardware] = field(default_factory=dict)  # What is left, by node key.

    def copy(self) -> "Taken":
        return Taken(self.amounts.copy(), self.hardware.copy())


def names_in(part: Part, settings: Settings) -> set[str]:
    """Return the name of every resource class and trait that a part mentions."""
    required, forbidden = traits.demanded(part.requirements)
    implied = traits.host_features(part.requirements, settings)
    grouped = (name for g in part.request_groups for name in g.required_traits + g.forbidden_traits)
    return {*dict(part.resources), *required, *forbidden, *implied, *grouped}


def query(part: Part, settings: Settings, tree: str | None = None) -> Query:
    """Build a part's query for ``GET /allocation_candidates``, within one ``tree`` if given.

    The query covers only providers. Our own rules check the hosts' zones, aggregates and state.
    """
    needs = traits.without_thread_policy(part.requirements)
    unnumbered = [
        (key, value)
        for key, value in needs.extra_specs or ()
        if key.startswith("trait:") or not key.startswith("trait")
    ]
    required, forbidden = traits.demanded(
        structs.replace(
            needs, extra_specs=tuple(unnumbered), required_traits=None, forbidden_traits=None
        )
    )
    root_required = {*(needs.required_traits or ()), *traits.host_features(needs, settings)}
    recent = traits.recently_implied(part.requirements, settings)  # Our own rule checks these.
    required, root_required = required - recent, root_required - recent
    root_forbidden = set(needs.forbidden_traits or ())
    groups = list(part.request_groups)
    groups.append(RequestGroup("", part.ungrouped_resources, tuple(required), tuple(forbidden)))
    for group in list(groups):
        if not (group.resources or any(group.suffix in each for each in part.same_subtree)):
            groups.remove(group)  # Placement rejects a group that has no resources.
            root_required.update(group.required_traits)
            root_forbidden.update(group.forbidden_traits)
    policy = "isolate" if needs.feature("group_policy") == "isolate" else "none"
    pairs = [("group_policy", policy), ("root_required", _traits(root_required, root_forbidden))]
    pairs += [("same_subtree", ",".join(suffixes)) for suffixes in part.same_subtree]
    pairs += [pair for group in groups for pair in _of_group(group, tree)]
    return [(name, value) for name, value in pairs if value]


def _traits(required: Iterable[str], forbidden: Iterable[str]) -> str:
    return ",".join([*sorted(required), *(f"!{trait}" for trait in sorted(forbidden))])


def _of_group(group: RequestGroup, tree: str | None) -> Iterator[tuple[str, str]]:
    suffix = group.suffix
    yield f"resources{suffix}", ",".join(f"{name}:{amount}" for name, amount in group.resources)
    yield f"required{suffix}", _traits(group.required_traits, group.forbidden_traits)
    yield f"in_tree{suffix}", group.in_tree or tree or ""
    for any_of in group.aggregates:
        yield f"member_of{suffix}", f"in:{','.join(any_of)}"
    if group.forbidden_aggregates:
        yield f"member_of{suffix}", f"!in:{','.join(group.forbidden_aggregates)}"


class Offers:
    """The ways in which each node could hold one instance of a part."""

    def __init__(self, fitter: Fitter | None = None) -> None:
        self._fitter = fitter
        self._hardware: dict[str, Hardware] = {}
        self._by_node: dict[str, list[Offer]] = defaultdict(list)
        self.summaries: dict[str, Any] = {}

    def add(self, candidates: Mapping[str, Any], host_of: Callable[[str], Host | None]) -> None:
        """Add Placement's answer. Offers for which ``host_of`` gives no host are left out."""
        self.summaries |= candidates["provider_summaries"]
        for offer in candidates["allocation_requests"]:
            roots = (self.summaries[uuid]["root_provider_uuid"] for uuid in offer["allocations"])
            if host := next(filter(None, map(host_of, roots)), None):
                self._by_node[host.key].append(offer)
                self._hardware[host.key] = host.hardware or Hardware()

    def take(self, node: str, taken: Taken) -> Offer | None:
        """Add to ``taken`` a node's first offer that still fits beside it, and return that offer.

        Placement knows nothing of NUMA, so it may offer a device that is too far from the CPUs.
        """
        for offer in self._by_node.get(node, ()):
            if self._repeats(offer, taken) < 1:
                continue
            if self._fitter:
                left = self._fitter(taken.hardware.get(node, self._hardware[node]), offer)
                if left is None:
                    continue
                taken.hardware[node] = left
            taken.amounts.update(amounts_of(offer))
            return offer
        return None

    def room(self, most: int, taken: Taken) -> dict[str, int]:
        """Return how many more instances each node could take by itself, up to ``most``."""
        return {node: self._fill(node, most, self._on(node, taken)) for node in self._by_node}

    def _on(self, node: str, taken: Taken) -> Taken:
        """Return a copy of just what bears on one node's offers."""
        stocks = (stock for offer in self._by_node[node] for stock in amounts_of(offer))
        hardware = {node: taken.hardware[node]} if node in taken.hardware else {}
        return Taken(Counter({stock: taken.amounts[stock] for stock in stocks}), hardware)

    def at_once(self, counts: Mapping[str, int], taken: Taken | None = None) -> int:
        """Return how many of these instances, which are counted by node, fit all together."""
        taken = taken.copy() if taken else Taken()
        return sum(self._fill(node, most, taken) for node, most in counts.items())

    def _fill(self, node: str, most: int, taken: Taken) -> int:
        """Take a node's offers up to ``most`` times, and return how many times that was."""
        count = 0
        while count < most and (offer := self.take(node, taken)):
            repeats = 0 if self._fitter else min(self._repeats(offer, taken), most - count - 1)
            taken.amounts.update({key: repeats * n for key, n in amounts_of(offer).items()})
            count += 1 + repeats
        return count

    def _repeats(self, offer: Offer, taken: Taken) -> int:
        """Return how many more times the providers could meet an offer."""
        return min(
            (stock["capacity"] - stock["used"] - taken.amounts[uuid, name]) // amount
            for (uuid, name), amount in amounts_of(offer).items()
            for stock in [self.summaries[uuid]["resources"][name]]
        )


def amounts_of(offer: Offer) -> dict[tuple[str, str], int]:
    return {
        (uuid, name): amount
        for uuid, held in offer["allocations"].items()
        for name, amount in held["resources"].items()
    }
