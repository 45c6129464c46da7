"""Gives cells, CPUs and devices to the claims that a fleet file or a host's report brings.

No rule placed these claims. Each keeps the assignment that it had on its node, or else takes the
one that was stated for it, or else is fitted as a new instance would be.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import pinning
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.hardware import Assignment, Hardware, HardwareRequest
from scheduler_service.model.host import Host
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import MEMORY_MB, fold
from scheduler_service.rules import fitting, guests

_NOTHING = Assignment()  # Stating this says that the host's own figures count the instance.


def assigned(state: State, changes: Changes, settings: Settings, strict: bool = False) -> Changes:
    """Return the changes, with an assignment for each claim that needs one and has room for it.

    A stated assignment that is not free is an error if ``strict``, and is otherwise passed over.
    """
    if not involves_hardware(state, changes):
        return changes
    instances = {key: instance for key, instance in changes.instances.items() if instance}
    for key, host in changes.hosts.items():
        if host and (old := state.hosts.get(key)) and old.hardware != host.hardware:
            residents = state.instances_on(key)
            instances |= {each.key: each for each in residents if each.key not in changes.instances}
    entries: dict[str, list[_Entry]] = {}
    on_node: dict[str, list[_Entry]] = defaultdict(list)
    for key, instance in instances.items():
        entries[key] = [_Entry(instance.uuid, claim) for claim in instance.holdings]
        for entry in entries[key]:
            on_node[entry.claim.node].append(entry)
    for node, listed in on_node.items():
        if host := changes.hosts.get(node) or state.hosts.get(node):
            others = (
                (each.uuid, claim.assignment)
                for each in state.instances_on(node)
                if each.key not in instances and each.key not in changes.instances
                for claim in each.fitted()
                if claim.node == node and claim.assignment
            )
            _Node(host, others, settings, strict).settle(listed, state)
    after = changes.instances | {
        key: _with_claims(instance, entries[key]) for key, instance in instances.items()
    }
    news = {key: each for key, each in after.items() if each != state.instances.get(key)}
    return replace(changes, instances=news)


def involves_hardware(state: State, changes: Changes) -> bool:
    """Return whether the changes may alter what is assigned, or what is free to assign."""
    if not (changes.hosts or changes.instances):
        return False
    return (
        len(state.fleet.contents.codes) > 0
        or any(host and host.hardware for host in changes.hosts.values())
        or any(
            claim.assignment or claim.requirements.devices
            for instance in filter(None, changes.instances.values())
            for claim in instance.holdings
        )
    )


@dataclass
class _Entry:
    """A claim that is being settled."""

    uuid: str
    claim: Claim
    earlier: Assignment | None = None  # What it had on this node, if no other can be found.

    def give(self, assignment: Assignment | None) -> None:
        self.claim = structs.replace(self.claim, assignment=assignment)


def _with_claims(instance: Instance, entries: Iterable[_Entry]) -> Instance:
    claims = (entry.claim for entry in entries)
    confirmed, pending = (old and next(claims) for old in (instance.confirmed, instance.pending))
    return structs.replace(instance, confirmed=confirmed, pending=pending, disputed=tuple(claims))


class _Node:
    """Keeps account of who holds what on one node."""

    def __init__(
        self, host: Host, held: Iterable[tuple[str, Assignment]], settings: Settings, strict: bool
    ) -> None:
        self._host, self._settings, self._strict = host, settings, strict
        self._own = host.hardware or Hardware()
        self._held: list[tuple[str, Assignment]] = []
        self._owners: dict[int, str] = {}  # By CPU.
        self._taken: Counter[object] = Counter()  # Slots by address, and pages by cell and size.
        for uuid, assignment in held:
            self._hold(uuid, assignment)

    def settle(self, entries: Iterable[_Entry], state: State) -> None:
        stated, wanting = [], []
        unused: dict[str, list[Claim]] = {}
        for entry in entries:
            self._describe(entry)
            stored = self._here(state.instances.get(fold(entry.uuid)))
            given, known = entry.claim.assignment, [claim.assignment for claim in stored]
            old = _take_match(unused.setdefault(entry.uuid, stored), entry.claim)
            entry.earlier = self._existing(old.assignment if old else given)
            if given == _NOTHING and old and not old.assignment:
                entry.give(None)  # This is how an export writes a claim that has none.
            elif given and given not in known:
                entry.earlier = entry.earlier if old else None
                stated.append(entry)
            elif old and old.assignment and entry.earlier == old.assignment:
                self._give(entry, old.assignment)
            else:
                wanting.append(entry)
        refused = [entry for entry in stated if not self._accepts(entry)]
        for entry in refused:
            if entry.earlier and not self._clash(entry.uuid, entry.earlier):
                self._give(entry, entry.earlier)
            else:
                wanting.append(entry)
        self._fit(wanting)

    def _here(self, instance: Instance | None) -> list[Claim]:
        return [c for c in instance.holdings if c.node == self._host.key] if instance else []

    def _describe(self, entry: _Entry) -> None:
        """Work out what a claim asks for. On a host that has no hardware, that is nothing new."""
        claim, needs = entry.claim, entry.claim.requirements
        if not (self._host.hardware or needs.hardware or needs.devices or claim.assignment):
            return
        try:
            if not _is_still_novas(claim) and (claim.resources or not guests.has_topology(needs)):
                needs = guests.described(claim.resources, needs, self._settings)
        except InvalidRequest as error:
            if self._strict:
                raise InvalidRequest(f"instance {entry.uuid}: {error}") from None
        resources = pinning.on_host(claim.resources, needs, self._host)
        if (resources, needs) != (claim.resources, claim.requirements):
            entry.claim = structs.replace(claim, resources=resources, requirements=needs)

    def _accepts(self, entry: _Entry) -> bool:
        assert entry.claim.assignment
        if not (problem := self._clash(entry.uuid, entry.claim.assignment)):
            self._hold(entry.uuid, entry.claim.assignment)
        elif self._strict:
            place = f"instance {entry.uuid} on {self._host.host}"
            raise InvalidRequest(f"{place}: its assignment is not free, as {problem}")
        return not problem

    def _fit(self, entries: list[_Entry]) -> None:
        """Fit each claim. One that has no room keeps what is left of its earlier assignment."""
        pack, counted = self._settings.packing_host_numa_cells_allocation_strategy, 0
        in_use = self._own
        for entry in sorted(entries, key=_largest_first):
            entry.give(None)
            if not (wanted := entry.claim.requirements.hardware):
                continue
            in_use = fitting.consumed(in_use, *(each for _, each in self._held[counted:]))
            counted = len(self._held)
            if isinstance(found := fitting.fit(in_use, wanted, pack), Assignment):
                self._give(entry, found)
            elif (old := entry.earlier) and old != _NOTHING and not self._clash(entry.uuid, old):
                self._give(entry, old)

    def _give(self, entry: _Entry, assignment: Assignment) -> None:
        entry.give(assignment)
        self._hold(entry.uuid, assignment)

    def _hold(self, uuid: str, assignment: Assignment) -> None:
        self._held.append((uuid, assignment))
        self._owners |= {cpu: uuid for cell in assignment.cells for cpu in cell.held_cpus}
        self._taken.update(_amounts(assignment))

    def _existing(self, assignment: Assignment | None) -> Assignment | None:
        """Return an assignment without the cells and devices that the host no longer has."""
        if assignment is None or self._own.malformed:
            return assignment
        cpus = {cell.id: set(cell.dedicated_cpus) for cell in self._own.cells}
        addresses = {device.address for device in self._own.devices}
        return Assignment(
            tuple(c for c in assignment.cells if c.id in cpus and cpus[c.id] >= set(c.held_cpus)),
            tuple(device for device in assignment.devices if device.address in addresses),
        )

    def _clash(self, uuid: str, assignment: Assignment) -> str | None:
        """Say why an assignment cannot be held beside the others.

        The host's own figures are no obstacle, since they may be counting this very instance.
        """
        if self._own.malformed or (uuid, assignment) in self._held:
            return None
        cells, named = {cell.id: cell for cell in self._own.cells}, set[int]()
        for held in assignment.cells:
            if not (cell := cells.get(held.id)):
                return f"the host has no cell {held.id}"
            for cpu in held.held_cpus:
                if cpu not in cell.dedicated_cpus:
                    return f"CPU {cpu} is not a dedicated CPU of cell {cell.id}"
                if cpu in self._owners or cpu in named:
                    return f"CPU {cpu} is also assigned to instance {self._owners.get(cpu, uuid)}"
                named.add(cpu)
            if size_kb := held.page_size_kb:
                total = sum(pages.total for pages in cell.pages if pages.size_kb == size_kb)
                if self._taken[cell.id, size_kb] + held.memory_mb * 1024 // size_kb > total:
                    return f"cell {cell.id} has too few pages of {size_kb} KiB left"
        slots = {device.address: device.slots for device in self._own.devices}
        for share in assignment.devices:
            if share.address not in slots:
                return f"the host has no device {share.address}"
            if self._taken[share.address] + share.slots > slots[share.address]:
                users = [u for u, each in self._held if share.address in _amounts(each)]
                beside = f" beside instance {users[0]}" if users else ""
                return f"device {share.address} has too few slots left{beside}"
        return None


def _amounts(assignment: Assignment) -> dict[object, int]:
    amounts: dict[object, int] = {share.address: share.slots for share in assignment.devices}
    for cell in assignment.cells:
        if cell.page_size_kb:
            amounts[cell.id, cell.page_size_kb] = cell.memory_mb * 1024 // cell.page_size_kb
    return amounts


def _take_match(stored: list[Claim], claim: Claim) -> Claim | None:
    """Remove and return the stored claim that asks for the same hardware, if there is one."""
    alike = [c for c in stored if c.requirements.hardware in (None, claim.requirements.hardware)]
    match = min(alike, key=lambda old: old.assignment != claim.assignment, default=None)
    if match:
        stored.remove(match)
    return match


def _is_still_novas(claim: Claim) -> bool:
    """Nova's spec says more than the extra specs do, so it holds until the instance is resized."""
    wanted = claim.requirements.hardware
    if not (wanted and wanted.nova_compute):
        return False
    size = (
        sum(cell.shared_vcpus + cell.pinned_vcpus for cell in wanted.cells),
        sum(cell.memory_mb for cell in wanted.cells),
    )
    cpus = pinning.vcpus(claim.resources, wanted.isolate_emulator)
    return not wanted.cells or size == (cpus, dict(claim.resources).get(MEMORY_MB))


def _largest_first(entry: _Entry) -> tuple[bool, int, int]:
    """Disputed claims come last, as their instances may not be there at all."""
    wanted = entry.claim.requirements.hardware or HardwareRequest()
    pinned = max((cell.pinned_vcpus for cell in wanted.cells), default=0)
    memory = max((cell.memory_mb for cell in wanted.cells), default=0)
    return entry.claim.doubt is not None, -pinned, -memory
