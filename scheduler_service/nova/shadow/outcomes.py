"""Finds out what nova-scheduler did with a call.

Its reply goes straight to the caller's own queue, where nobody else can see it. But it claims in
Placement before it replies, so a new claim shows its choice. A refusal leaves no claim.
"""

from functools import cached_property
from typing import NamedTuple

from scheduler_service.model.host import host_of
from scheduler_service.model.request import Part, Request
from scheduler_service.model.values import fold
from scheduler_service.nova.cloud import Cloud
from scheduler_service.nova.providers import Consumer
from scheduler_service.nova.shadow import traces
from scheduler_service.nova.shadow.calls import Call
from scheduler_service.nova.shadow.traces import Trace
from scheduler_service.nova.wire import rows

QUIET_SECONDS = 10.0  # With no claim after this long, and no operation under way, Nova refused.
PATIENCE_SECONDS = 300.0
_REBUILDING_ON_HOST = ("rebuild_block_device_mapping", "rebuild_spawning")


class Choice(NamedTuple):
    node: str  # This is the node's key.
    classes: frozenset[str]  # The resource classes in the instance's claim, if that was seen.


class Outcome(NamedTuple):
    """What Nova chose for each instance. A refusal has no choices."""

    choices: tuple[Choice, ...] = ()

    @property
    def nodes(self) -> list[str]:
        return [choice.node for choice in self.choices]


class Unseen(NamedTuple):
    """Says why Nova's outcome is not known."""

    cause: str
    why: str


NO_INSTANCES = Unseen("no_trace", "The call named no instances, so Nova claimed nothing.")
UNFINISHED = Unseen("unfinished", "Nova had not answered when the shadow stopped watching.")
SUPERSEDED = Unseen("superseded", "Another call for the instance came before this one's outcome.")
NO_TRACE = Unseen("no_trace", "Nova's databases do not show what became of the instance.")


class Origin(NamedTuple):
    """Where an instance was when a call was made for it."""

    node: str | None = None  # An instance that is being booted or unshelved is on none.
    # The conductor gives a migrating instance's old claim to its migration, which this names.
    heir: str | None = None


class Watch:
    """Looks at the cloud again and again, until it shows the outcome of one call."""

    def __init__(self, cloud: Cloud, call: Call) -> None:
        self._cloud, self.call = cloud, call
        self._part = call.request.parts[0] if isinstance(call.request, Request) else Part(())
        self._chosen: dict[str, Choice] = {}
        # This is the outcome if the watch has to end now, or None while Nova may yet answer.
        self.presumed: Outcome | Unseen | None = None

    @cached_property
    def origins(self) -> dict[str, Origin]:
        return {uuid: self._origin(trace) for uuid, trace in self._traces().items()}

    def _traces(self) -> dict[str, Trace]:
        unplaced = [uuid for uuid in self.call.uuids if uuid not in self._chosen]
        return traces.read(self._cloud, unplaced, self.call.received_at - PATIENCE_SECONDS)

    def _origin(self, trace: Trace) -> Origin:
        """Nova may have acted on the call already, so an instance's present host proves nothing."""
        node, move = trace.node, trace.migration
        if node is None or self.call.is_rebuild:
            return Origin(node)
        if move is None:
            return Origin(node if host_of(node) in map(fold, self._part.ignore_hosts) else None)
        heir = None if move.migration_type == "evacuation" else move.uuid
        if move.source_node:  # A live migration lacks this until it has a destination.
            return Origin(rows.key(move.source_compute, move.source_node), heir)
        return Origin(node, heir)

    def look(self, now: float) -> Outcome | Unseen | None:
        """Return the outcome, or None if it is too soon to tell."""
        if not self.call.uuids:
            return NO_INSTANCES
        # The claims are read last, so that an operation cannot end with its claim unseen.
        origins, found = self.origins, self._traces()
        claims = self._cloud.source.consumers(found)
        for uuid, trace in found.items():
            if node := self._new_node(origins[uuid], trace, claims[uuid]):
                held = claims[uuid].allocations.values()
                self._chosen[uuid] = Choice(
                    node, frozenset(name for its in held for name, _ in its)
                )
        left = [(origins[uuid], found[uuid]) for uuid in found.keys() - self._chosen.keys()]
        if not left:
            return Outcome(tuple(self._chosen[uuid] for uuid in self.call.uuids))
        if any(trace.is_in_cell0 for _, trace in left):
            return Outcome()
        if any(trace.is_busy for _, trace in left):
            self.presumed = None
        else:
            self.presumed = Outcome() if all(self._is_refused(*each) for each in left) else NO_TRACE
        return self.presumed if now > self.call.received_at + QUIET_SECONDS else None

    def _new_node(self, origin: Origin, trace: Trace, claim: Consumer) -> str | None:
        if self.call.is_rebuild:
            return origin.node if self._is_rebuilt(trace) else None
        claimed = self._nodes_of(claim) - trace.abandoned
        if new := claimed - {origin.node}:
            return min(new)
        # A resize may stay on its host. After a refusal, the old claim is simply handed back.
        if claimed and origin.heir:
            [inherited] = self._cloud.source.consumers([origin.heir]).values()
            if inherited.allocations:
                return origin.node
        # The claim may have come and gone since the last look.
        if move := origin.node and trace.migration:
            return rows.key(move.dest_compute, move.dest_node)
        return None if origin.node else trace.node

    def _nodes_of(self, claim: Consumer) -> set[str]:
        view = self._cloud.view
        providers = filter(None, map(view.cache.providers.get, claim.allocations))
        return {host.key for each in providers if (host := view.hosts.get(each.root))}

    def _is_rebuilt(self, trace: Trace) -> bool:
        """A rebuild claims nothing. If it is refused, the conductor restores the old image."""
        image, row = dict(self._part.requirements.image_properties or ()).get("id"), trace.row
        if row and row.task_state:
            return row.task_state in _REBUILDING_ON_HOST
        return bool(row and image and row.image_ref == image)

    def _is_refused(self, origin: Origin, trace: Trace) -> bool:
        """Return whether an idle instance that has no new claim is as a refusal would leave it."""
        state = trace.row and trace.row.vm_state
        if self.call.is_rebuild:
            return state in ("error", "deleted")
        # A new instance gets a row in a real cell only if it was given a host.
        return bool(origin.node) or state in (None, "shelved_offloaded")
