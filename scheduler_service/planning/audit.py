"""Finds what is wrong with the fleet as it stands.

The audit puts the question "could this be placed where it is?" to the ordinary rules. Each question
costs a pass over all the hosts, so instances that would ask the same one share its answer.

An instance that is moving is judged where it is bound for, so a planned move mends its finding.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from scheduler_service.model import lifecycle
from scheduler_service.model.claim import Claim
from scheduler_service.model.hints import HINTS, KeptHints
from scheduler_service.model.reason import Reason
from scheduler_service.model.request import Part
from scheduler_service.model.state import State
from scheduler_service.model.values import MEMORY_MB, fold
from scheduler_service.planning import group_health
from scheduler_service.planning.sandbox import Sandbox
from scheduler_service.rules.shapes import Constraint

# The last two are found only in a Nova cloud, by its backend.
KINDS = (
    *("host_down", "overfull", "broken_group", "misplaced", "conflict", "unreported"),
    *("leaked_allocation", "missing_allocation"),
)
# These keep new instances off a host, and are no fault of those that it has.
_STATES_OF_HOSTS = ("disabled", "down")


class Finding(NamedTuple):
    """One thing that is wrong. ``formats/audit.py`` puts it into words.

    ================  ==========================================  ================================
    ``kind``          ``instances``                               ``facts``
    ================  ==========================================  ================================
    ``host_down``     Those that the host runs or mirrors         None
    ``overfull``      Those that hold a class which is short      ``excess``, by resource class
    ``broken_group``  The members that the policy objects to      ``group`` and ``project_id``
    ``misplaced``     Those that the host may no longer run       ``reasons``, by cause
    ``conflict``      One on which callers and hosts disagree     None
    ``unreported``    Those that the host's last report omitted   None
    ================  ==========================================  ================================
    """

    kind: str
    hosts: tuple[str, ...]  # Their names.
    instances: tuple[str, ...]  # Their keys.
    facts: Mapping[str, Any] = {}

    @property
    def is_of_zones(self) -> bool:
        """Whether only a move to another zone could mend this."""
        if self.kind == "broken_group":
            return bool(self.facts["group"].scope == "zone")
        return "availability_zone" in self.facts.get("reasons", ())


def audit(sandbox: Sandbox) -> list[Finding]:
    """Return every finding, in the order of ``KINDS`` and then by host. Nothing is changed."""
    checks = (_on_dead_hosts, _overfull, _broken_groups, _misplaced, _conflicts, _unreported)
    return in_order([finding for check in checks for finding in check(sandbox)])


def in_order(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: (KINDS.index(each.kind), each.hosts, each.instances))


def _on_node(state: State, kind: str, node: str, keys: list[str], **facts: Any) -> Finding:
    return Finding(kind, (state.hosts[node].host,), tuple(sorted(keys)), facts)


def _on_dead_hosts(sandbox: Sandbox) -> Iterator[Finding]:
    state = sandbox.state
    is_up = state.fleet.up(sandbox.now, sandbox.rulebook.settings.service_down_time)
    for row in np.flatnonzero(~is_up):
        node = state.fleet.keys[row]
        if keys := [i.key for i in state.instances_on(node) if node in i.claims[-1].nodes]:
            yield _on_node(state, "host_down", node, keys)


def _overfull(sandbox: Sandbox) -> Iterator[Finding]:
    state, fleet = sandbox.state, sandbox.state.fleet
    memory_left = fleet.room(MEMORY_MB)  # Unlike the ledger, this allows for failovers.
    for row in np.flatnonzero(fleet.ledger().overfull | (memory_left < 0)).tolist():
        node = fleet.keys[row]
        holders: dict[str, list[str]] = defaultdict(list)
        for instance in state.instances_on(node):
            claims = (claim for claim in instance.holdings if node in claim.nodes)
            for name in {name for claim in claims for name, _ in claim.resources}:
                holders[name].append(instance.key)
        capacity = {name: each.capacity for name, each in state.hosts[node].inventory}
        over = {
            name: fleet.used_on(row, name) - capacity.get(name, 0) for name in {*holders, *capacity}
        }
        over[MEMORY_MB] = -int(memory_left[row])
        excess = {name: amount for name, amount in sorted(over.items()) if amount > 0}
        keys = {key for name in excess for key in holders[name]}
        yield _on_node(state, "overfull", node, list(keys), excess=excess)


def _broken_groups(sandbox: Sandbox) -> Iterator[Finding]:
    for each in group_health.groups(sandbox, sandbox.state.group_keys(), soft=False):
        if each.strays:
            hosts = tuple(sorted({each.hosts[key] for key in each.strays}))
            facts = {"group": each.group, "project_id": each.project_id}
            yield Finding("broken_group", hosts, each.strays, facts)


def _misplaced(sandbox: Sandbox) -> Iterator[Finding]:
    """Find the instances whose requirements, project or hints forbid the host that they are on."""
    state = sandbox.state
    named = sandbox.named_by_aggregates
    alike: dict[tuple[Hashable, str | None, KeptHints], list[tuple[str, Claim]]] = defaultdict(list)
    for key, instance in state.instances.items():
        if key not in state.in_doubt:
            claim = instance.claims[-1]
            project = claim.project_id if claim.project_id in named else None
            alike[claim.requirements, project, _hints(key, claim)].append((key, claim))
    found: dict[tuple[str, str], tuple[dict[str, Reason], list[str]]] = {}
    for (*_, hints), residents in alike.items():
        rows = np.array([state.fleet.row_of[claim.node] for _, claim in residents])
        lacks: dict[int, dict[str, Reason]] = defaultdict(dict)
        part = structs.replace(sandbox.part_for(*residents[0]), hints=dict(hints))
        for rule in _lasting_rules(sandbox, part):
            for index in np.flatnonzero(~rule.fits(None)[rows]).tolist():
                reason = rule.lack(None, int(rows[index]))
                if _is_fault(reason, sandbox.platform.pooled_traits):
                    lacks[index].setdefault(rule.cause, reason)
        for index, reasons in lacks.items():
            key, claim = residents[index]
            found.setdefault((claim.node, repr(reasons)), (reasons, []))[1].append(key)
    for (node, _), (reasons, keys) in found.items():
        yield _on_node(state, "misplaced", node, keys, reasons=reasons)


def _is_fault(reason: Reason, pooled_traits: frozenset[str]) -> bool:
    if reason.kind == "traits" and not reason.facts["forbidden"]:
        return not pooled_traits.issuperset(reason.facts["missing"])
    return reason.kind != "hinted_unknown"  # The instance that it was to join is gone.


def _hints(key: str, claim: Claim) -> KeptHints:
    """Return a claim's hints without its own name, which a hint for a whole batch includes."""
    if not claim.hints:
        return ()
    return tuple((hint, tuple(v for v in values if fold(v) != key)) for hint, values in claim.hints)


def _lasting_rules(sandbox: Sandbox, part: Part) -> list[Constraint]:
    """Return the rules that bind an instance for as long as it runs, however full its host is."""
    part = structs.replace(part, resources=(), groups=(), instance_uuids=())
    [demand] = sandbox.pose_for_checking([part]).demands
    return [
        rule
        for rule in demand.constraints
        if not rule.shapes
        and rule.cause not in _STATES_OF_HOSTS
        and (rule.cause in HINTS or rule.suitability() is not None)
    ]


def _conflicts(sandbox: Sandbox) -> Iterator[Finding]:
    state = sandbox.state
    for key in state.in_doubt:
        hosts = {state.hosts[claim.node].host for claim in state.instances[key].holdings}
        yield Finding("conflict", tuple(sorted(hosts)), (key,))


def _unreported(sandbox: Sandbox) -> Iterator[Finding]:
    on_node: dict[str, list[str]] = defaultdict(list)
    for instance in lifecycle.unreported(sandbox.state):
        on_node[instance.claims[0].node].append(instance.key)
    for node, keys in on_node.items():
        yield _on_node(sandbox.state, "unreported", node, keys)
