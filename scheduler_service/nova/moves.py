"""What plans and the audit must know about a Nova cloud's servers, and how Nova can move them."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import structs

from scheduler_service.model.caches import memoized
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.findings import NO_FINDINGS, Findings
from scheduler_service.model.group import Group
from scheduler_service.model.hints import TOGETHER_HINTS
from scheduler_service.model.host import Host, Inventory
from scheduler_service.model.reason import Reason
from scheduler_service.model.request import Part, Requirements
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import Resources, fold
from scheduler_service.nova import networks
from scheduler_service.nova.cell import Whereabouts
from scheduler_service.nova.cloud import Cloud
from scheduler_service.nova.planned_offers import PlannedOffers
from scheduler_service.nova.survey import Places, Records, Survey
from scheduler_service.nova.wire import rows
from scheduler_service.planning.audit import Finding
from scheduler_service.planning.platform import Platform
from scheduler_service.planning.sandbox import Sandbox
from scheduler_service.rules.problem import Problem
from scheduler_service.rules.shapes import Mask

# The states in which Nova accepts each way of moving a server.
_STATES = {
    "live": ("active", "paused"),
    "cold": ("active", "stopped"),
    "evacuate": ("active", "stopped", "error"),
}


@dataclass
class NovaPlatform(Platform):
    survey: Survey
    groups: Mapping[str, Group]  # Each server's group as it is now.
    sizes: Mapping[str, Resources]  # What the servers that have no allocation should have.
    pooled_traits: frozenset[str]
    offers: PlannedOffers | None = None
    # For each server on routed networks, the keys of the nodes that reach all of its segments.
    reach: Mapping[str, frozenset[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._ways: dict[str, str] = {}
        self._obstacles: dict[str, str] = {}

    def complete(self, sandbox: Sandbox) -> None:
        """Leave one record for each server. Any other allocation is taken off its host's capacity.

        So a plan leaves that room alone, but does not take a migration's uuid for a server's.
        """
        state, servers = sandbox.state, self.survey.servers
        is_up = state.fleet.up(sandbox.now, sandbox.rulebook.settings.service_down_time).tolist()
        changes, strays = Changes(), list[Claim]()
        for key, record in state.instances.items():
            where, new = servers.get(key), None
            if where and where.nodes and where.nodes[0] == record.claims[0].node:
                new = self._of_server(record, where)
                self._judge(new, where, is_up[state.fleet.row_of[where.nodes[0]]])
                strays += record.claims[len(new.claims) :]
            elif key in self.survey.unscheduled or (where and not where.is_at_rest):
                new, self._obstacles[key] = record, "busy"
            else:
                strays += record.claims
            if new and key in self._obstacles:
                new = _changed(new, movable=False)
            if new != record:
                changes.instances[key] = new
        state.apply(changes)
        state.apply(Changes(hosts=_without_room(state.hosts, strays)))
        if self.offers:
            self.offers.follow(state)

    def _of_server(self, record: Instance, where: Whereabouts) -> Instance:
        if record.pending and where.is_at_rest:  # An allocation on another host is not a move.
            record = Instance(record.uuid, record.claims[0])
        if record.key in self.sizes:
            record = _changed(record, resources=self.sizes[record.key])
        groups = (self.groups[record.key],) if record.key in self.groups else ()
        return record if record.claims[0].groups == groups else _changed(record, groups=groups)

    def _judge(self, server: Instance, where: Whereabouts, host_is_up: bool) -> None:
        """Note how Nova would move a server, or else why it would not."""
        key, possible = server.key, _ways_to_move(server.claims[0].requirements)
        ways = [way for way in possible if (way == "evacuate") != host_is_up]
        allowed = [way for way in ways if where.vm_state in _STATES[way]]
        if where.vm_state == "resized":
            self._obstacles[key] = "unconfirmed"
        elif where.migration is not None or (where.task_state and host_is_up):
            self._obstacles[key] = "busy"
        elif not allowed:
            self._obstacles[key] = "server_state" if ways else "immovable"
        else:
            self._ways[key] = allowed[0]

    def likeness(self, state: State, key: str) -> Hashable:
        source = state.hosts[state.instances[key].claims[0].node]
        way = (self._ways.get(key), source.hypervisor_type, source.hypervisor_version)
        return way, self.reach.get(key), self.offers is not None and key in self.offers

    def obstacle(self, key: str) -> str | None:
        return self._obstacles.get(key)

    def moves_cold(self, key: str) -> bool:
        return self._ways.get(key) == "cold"

    def disturbed_at(self, state: State, key: str) -> float:
        """Every migration, even one that fails, changes the server's row."""
        return where.updated_at if (where := self.survey.servers.get(key)) else math.inf

    def findings(
        self, state: State, parts: Sequence[Part], given: Sequence[Findings]
    ) -> Sequence[Findings]:
        keys = list(map(_key_of, parts))
        found = given or [NO_FINDINGS] * len(parts)
        found = self.offers.added_to(found, state, keys) if self.offers else found
        return [
            each._replace(nodes_on_networks=self.reach[key]) if key in self.reach else each
            for key, each in zip(keys, found, strict=True)
        ]

    def narrowed(self, sandbox: Sandbox, problem: Problem) -> Problem:
        demands = []
        for demand in problem.demands:
            masks = self._hypervisors(sandbox.state, _key_of(demand.part))
            if len(problem.demands) > 1 and _is_tied(demand.part):
                # Nova asks for one server's host at a time, while the others are where they were.
                [alone] = sandbox.pose([demand.part]).demands
                masks.append(Mask("moved_alone", alone.sift({})[0], Reason("moved_alone")))
            demands.append(demand.under([*demand.constraints, *masks]) if masks else demand)
        return replace(problem, demands=demands)

    def _hypervisors(self, state: State, key: str) -> list[Mask]:
        """Nova refuses a live migration to another kind of hypervisor, or to an older version."""
        if self._ways.get(key) != "live" or key not in state.instances:
            return []
        source, fleet = state.hosts[state.instances[key].claims[0].node], state.fleet
        allowed = fleet["hypervisor_type"].among([source.hypervisor_type])
        allowed = allowed & fleet["hypervisor_version"].where(_is_as_new, source.hypervisor_version)
        return [Mask("older_hypervisor", allowed, Reason("older_hypervisor"))]

    def faults(self, sandbox: Sandbox) -> list[Finding]:
        state, servers = sandbox.state, self.survey.servers
        is_up = state.fleet.up(sandbox.now, sandbox.rulebook.settings.service_down_time)

        def known(places: Places) -> list[tuple[str, str]]:
            return [(uuid, node) for uuid, node in places if node in state.hosts]

        leaked = [
            Finding("leaked_allocation", (state.hosts[node].host,), (uuid,), {"exists": exists})
            for uuid, node in known(self.survey.leaked)
            # An evacuated server keeps its old allocation until the failed host is back.
            if not (exists := uuid in servers) or is_up[state.fleet.row_of[node]]
        ]
        return leaked + [
            Finding("missing_allocation", (state.hosts[node].host,), (uuid,))
            for uuid, node in known(self.survey.missing)
        ]


def _changed(record: Instance, **fields: Any) -> Instance:
    old, new = (
        each and structs.replace(each, **fields) for each in (record.confirmed, record.pending)
    )
    return Instance(record.uuid, old, new)


def _key_of(part: Part) -> str:
    return fold(part.instance_uuids[0]) if len(part.instance_uuids) == 1 else ""


def _is_tied(part: Part) -> bool:
    has_hint = any(hint in part.hints for hint in TOGETHER_HINTS)
    return has_hint or any(group.stays_together for group in part.groups)


def _is_as_new(version: int | None, other: int | None) -> bool:
    return (version or 0) >= (other or 0)


@memoized
def _ways_to_move(needs: Requirements) -> list[str]:
    """Return the ways in which Nova can move a server that has these needs, the gentlest first."""
    if needs.feature("accel:device_profile"):
        return ["evacuate"]
    if needs.feature("hw:tpm_version"):
        return ["cold"]
    has_devices = needs.hardware and needs.hardware.devices
    return ["cold", "evacuate"] if has_devices or needs.enables("hw:mem_encryption") else [*_STATES]


def _without_room(hosts: Mapping[str, Host], claims: Iterable[Claim]) -> dict[str, Host | None]:
    taken: dict[str, Counter[str]] = defaultdict(Counter)
    for claim in claims:
        taken[claim.node].update(dict(claim.resources))
    return {
        node: structs.replace(
            hosts[node],
            inventory=tuple((n, _less(stock, amounts[n])) for n, stock in hosts[node].inventory),
        )
        for node, amounts in taken.items()
    }


def _less(stock: Inventory, amount: int) -> Inventory:
    """Lower a capacity exactly. The reserve cannot, because the ratio multiplies it."""
    if not (amount and stock.capacity):
        return stock
    left = stock.capacity - amount
    left_and_a_half = left + math.copysign(0.5, left)  # A capacity is rounded towards zero.
    return structs.replace(stock, allocation_ratio=left_and_a_half / (stock.total - stock.reserved))


def gathered(
    cloud: Cloud, survey: Survey, latest: Records, settings: Settings, for_moves: bool
) -> NovaPlatform:
    """Read the rest. Placement's offers and the routed networks are read only ``for_moves``."""
    specs = cloud.api.request_specs({uuid for uuid, _ in survey.missing})
    sizes = {uuid: rows.template(text, settings, True).resources for uuid, text in specs}
    pooled = frozenset(+cloud.view.cache.shared)
    platform = NovaPlatform(survey, cloud.api.groups_of(survey.servers), sizes, pooled)
    if for_moves:
        servers = {key: each for key, each in latest().items() if key in survey.servers}
        platform.offers = PlannedOffers(cloud, settings, servers, sizes)
        if settings.query_placement_for_routed_network_aggregates:
            platform.reach = networks.of_servers(cloud, servers)
    return platform
