"""The service's operations. RPC, the command line and tests all come through here."""

import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from importlib import metadata
from typing import Any, TypeVar

import numpy as np
from msgspec import structs

from scheduler_service.backends.base import Backend
from scheduler_service.clock import SteadyClock
from scheduler_service.conf import plugins
from scheduler_service.deciding import Decider, seconds_until, work_apart
from scheduler_service.drivers.repeats import PossibleRepeat
from scheduler_service.drivers.selection import Call
from scheduler_service.exceptions import InvalidRequest, Unavailable
from scheduler_service.formats import audit as audit_views
from scheduler_service.formats import (
    comparisons,
    decisions,
    fleet_file,
    idle,
    lists,
    named_flavors,
    plans,
    timelines,
    views,
)
from scheduler_service.formats import request as requests
from scheduler_service.host_manager import HostManager, Job, Snapshot
from scheduler_service.model import aggregate_edits, edits, lifecycle, reporting, timers, updates
from scheduler_service.model.claim import Instance
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.decision import Decision, Diagnosis
from scheduler_service.model.edits import NotFound
from scheduler_service.model.findings import Findings
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.history import Query
from scheduler_service.model.importing import Import
from scheduler_service.model.late_calls import OPERATOR, Sender
from scheduler_service.model.listing import FleetListing, HostEntry
from scheduler_service.model.request import Request
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import Changes, State
from scheduler_service.model.updates import AggregateUpdate, Sighting
from scheduler_service.model.values import Bools, fold
from scheduler_service.planning import capacity, claiming
from scheduler_service.planning.capacity import Division, Headroom
from scheduler_service.planning.commands import COMMANDS
from scheduler_service.planning.occupancy import Occupancy
from scheduler_service.planning.options import PlanOptions, RoomOptions
from scheduler_service.planning.plan import Plan
from scheduler_service.planning.platform import Platform
from scheduler_service.planning.sandbox import Progress, Sandbox, quietly
from scheduler_service.planning.verdict import judge
from scheduler_service.rules import assigning
from scheduler_service.rules.problem import Problem, pose
from scheduler_service.rules.rulebook import Rulebook

_VERSION = metadata.version("scheduler_service")


R = TypeVar("R")


class Manager:
    """One short method for each operation. Any number of threads may share a manager."""

    def __init__(
        self,
        settings: Settings,
        backend: Backend,
        clock: Callable[[], float] = time.time,
        seed: int | None = None,
    ) -> None:
        self.backend = backend
        self._clock = clock
        self._nonces = random.Random(seed)  # These are drawn apart, so they change no placement.
        self._rng = np.random.default_rng(seed)
        self._hosts = HostManager(backend, settings.default_availability_zone, clock, self._grace)
        self._audit: dict[str, Any] | None = None  # What ``status`` says of the latest audit.
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self.rulebook = Rulebook(settings, plugins.installed())
        self.settings = settings
        self._hosts.claim_ttl = settings.claim_ttl
        if self.rulebook.looks_at_residents:
            self.require_detail()

    def require_detail(self) -> None:
        """From now on, know the project, group and requirements of every instance."""
        self._hosts.require_detail()

    def on_lapse(self, listener: Callable[[list[Instance]], None]) -> None:
        """Have ``listener`` told of the pending claims that this process lets lapse."""
        self._hosts.on_lapse = listener

    def serve_concurrently(self) -> None:
        """From now on, do long work in child processes, so that it slows no other call."""
        self._hosts.forks = True

    def guard_lock(self, guard: Callable[[], AbstractContextManager[Any]]) -> None:
        """Enter this context whenever the fleet's lock is taken."""
        self._hosts.while_locked = guard

    def now(self) -> float:
        return self._clock()

    def select(self, request_id: str, request: Request, sender: Sender = OPERATOR) -> Decision:
        """Refresh, decide and claim, until a decision holds. A refusal is a decision too."""
        call = Call(request_id, request, self._nonce())
        self._hosts.require_loaded()
        with self.backend.claims.attempts(request, self.settings) as attempts:
            while True:
                findings = attempts.refresh()
                decider = Decider(self._hosts, self.rulebook, self._rng, call, sender, findings)
                while isinstance(result := decider.decide(), PossibleRepeat):
                    if result.from_claims and not self.backend.store:
                        # That room is only reserved in memory, and Placement may yet refuse it.
                        raise Unavailable("another copy of this call is being served: try again")
                    if earlier := result.answer(self._earlier_decisions(request_id)):
                        return earlier
                    decider.may_repeat = False
                if decision := attempts.claim(result):
                    return decision

    def _earlier_decisions(self, request_id: str) -> list[Decision]:
        try:
            return self.backend.decisions.of_request(request_id)
        except Unavailable:
            if self.backend.store:
                raise
            return []  # A cloud's claims are in Placement, so its calls can be decided afresh.

    def record_failure(self, request_id: str, request: Request, error: str) -> None:
        """Store why a request could not be decided, so that ``explain`` can say."""
        call, why = Call(request_id, request), Diagnosis(0, {}, error=error)
        heading = (request_id, call.fingerprint, self._clock(), self.settings.driver)
        self.backend.decisions.record(Decision(*heading, request.storable(), "failed", why))

    def pose(self, request: Request, findings: Sequence[Findings]) -> Problem:
        """Apply the rules to a request. The problem stays valid after the fleet has changed."""
        return self._hosts.read(
            lambda state, now: pose(state, request, self.rulebook, now, findings)
        )

    def request(self, document: Any, uuids: Any = None, dry_run: bool = False) -> Request:
        """Decode a plain request. In a Nova cloud, its ``flavor_name`` brings in that flavor."""
        document = named_flavors.filled_in(document, self.backend.flavor)
        return requests.decode(document, uuids, self.rulebook, dry_run)

    def capacity(
        self,
        request: Request,
        without: Sequence[str],
        by: Division | None = None,
        progress: Progress = quietly,
    ) -> Headroom:
        self._catch_up()
        supply = self.backend.supply(request, self.settings)
        return self._work_apart(lambda s: capacity.count(s, request, without, by, supply), progress)

    def fleet_audit(self) -> dict[str, Any]:
        """Return what is wrong with the fleet as ``findings``, and their ``counts`` by kind."""
        report = self._ask_sandbox(audit_views.report, for_moves=False)
        self._audit = {"audited_at": views.timestamp(self._clock()), "counts": report["counts"]}
        return report

    def _nonce(self) -> str:
        return self._nonces.randbytes(4).hex()

    def _claim_edits(self, state: State, now: float) -> ClaimEdits:
        return ClaimEdits(state, now, self.settings.claim_ttl)

    def _edit_claims(self, edit: Callable[[ClaimEdits], None], once: str | None = None) -> Changes:
        def changes(state: State, now: float) -> Changes:
            edit(claim_edits := self._claim_edits(state, now))
            return claim_edits.changes

        return self._hosts.write(changes, once)

    def _reported(self, report: Callable[[ClaimEdits], None], state: State, now: float) -> Changes:
        """Return the changes that a host's word makes, with hardware for the claims it brings."""
        report(claim_edits := self._claim_edits(state, now))
        return assigning.assigned(state, claim_edits.changes, self.settings)

    def explain(
        self, request_id: str | None, uuid: str | None = None, host: str | None = None
    ) -> dict[str, Any]:
        if uuid and not request_id:
            decision, report = self._of_instance(uuid)
            uuid = report["instance_uuid"]  # The caller may have given its name.
        elif request_id and not uuid:
            if not (decision := next(iter(self.backend.decisions.of_request(request_id)), None)):
                raise NotFound(f"no decision is stored for request {request_id}")
            report = decisions.explanation(decision)
        else:
            raise InvalidRequest("name a request or an instance to explain, and not both")
        if host:
            self._catch_up()
            report["why_not"] = decisions.why_not(
                self._work_apart(lambda s: judge(s, decision, uuid, host))
            )
        return report

    def shadow_report(self, since: float, limit: int) -> dict[str, Any]:
        """Count a shadow run's calls by verdict, and list the latest ``limit`` differences."""
        if not (stored := self.backend.comparisons):
            return comparisons.report([], [])
        return comparisons.report(stored.counts(since), stored.differences(since, limit))

    def _of_instance(self, label: str) -> tuple[Decision | None, dict[str, Any]]:
        """Explain the instance that has this uuid, or else the only one that has this name."""
        if found := self._timeline(label):
            return found
        search = self.backend.decisions.search
        named = self.instances_named(label) or timelines.bearers(search, label)
        timelines.refuse_several(named, label)
        if named and (found := self._timeline(named[0])):
            return found
        raise NotFound(f"instance {label} has no claim, and no decision is stored for it")

    def _timeline(self, uuid: str) -> tuple[Decision | None, dict[str, Any]] | None:
        def locate(state: State, _: float) -> list[str]:
            found = lifecycle.find(state, [uuid], missing_ok=True)
            return [state.hosts[claim.node].host for each in found for claim in each.claims]

        stored = self.backend.decisions.search(Query(instance=uuid))
        return timelines.explanation(uuid, self._hosts.read(locate), stored)

    def instances_named(self, name: str) -> list[str]:
        """Return the uuids of the instances that have this name now."""
        self._hosts.require_loaded()
        return self.backend.instances_named(name, self._latest_instances)

    def _latest_instances(self) -> Mapping[str, Instance]:
        return self._hosts.read(lambda state, _: state.instances.copy())

    def confirm(
        self,
        uuids: Sequence[str],
        claim_ids: Sequence[str] | None = None,
        sender: Sender = OPERATOR,
    ) -> Changes:
        return self._edit_claims(lambda e: lifecycle.confirm(e, uuids, claim_ids, sender))

    def confirm_lapsed(self, uuid: str, nodes: Sequence[str]) -> None:
        arrival = partial(lifecycle.confirm_lapsed, uuid=uuid, nodes=nodes)
        self._hosts.write(partial(self._reported, arrival))

    def instance(self, uuid: str) -> Instance | None:
        return self._hosts.read(lambda state, _: state.instances.get(fold(uuid)))

    def renew(self, uuids: Sequence[str]) -> Changes:
        return self._edit_claims(lambda e: lifecycle.renew(e, uuids))

    def revert(
        self,
        uuids: Sequence[str],
        claim_ids: Sequence[str] | None = None,
        sender: Sender = OPERATOR,
        missing_ok: bool = True,
    ) -> Changes:
        return self._edit_claims(
            lambda e: lifecycle.revert(e, uuids, claim_ids, sender, missing_ok)
        )

    def release(
        self, uuids: Sequence[str], sender: Sender = OPERATOR, missing_ok: bool = True
    ) -> None:
        self._edit_claims(lambda e: lifecycle.release(e, uuids, sender, missing_ok))

    def report_build(
        self, uuid: str, succeeded: bool, claim_id: str | None, sender: Sender
    ) -> None:
        ttl = self.settings.build_failure_ttl
        self._edit_claims(
            lambda e: lifecycle.report_build(e, uuid, succeeded, claim_id, sender, ttl)
        )

    def audit(self, fix: bool) -> list[dict[str, Any]]:
        """Return the claims that their hosts' complete reports left out. ``fix`` releases them."""
        self._hosts.require_own_fleet()

        found, hosts = self._hosts.read(lambda s, _: (lifecycle.unreported(s), dict(s.hosts)))
        if fix:
            uuids = [instance.uuid for instance in found]
            released = self._edit_claims(lambda e: lifecycle.release_unreported(e, uuids)).instances
            found = [instance for instance in found if instance.key in released]
        return views.claims([Instance(each.uuid, each.confirmed) for each in found], hosts, hosts)

    # Every worker gets a copy of Nova's casts. Of those with the same ``once``, one takes effect.
    # If the fleet is not our own, they are passed over, as the same news is read from the cloud.

    def instances_seen(
        self, host: str, seen: Sequence[Sighting], complete: bool, once: str | None
    ) -> None:
        if self.backend.store:
            report = partial(updates.instances_seen, host=host, listed=seen, complete=complete)
            self._hosts.write(partial(self._reported, report), once)

    def instance_gone(self, host: str, uuid: str, once: str | None) -> None:
        self.backend.fleet.refresh(suspects=[uuid])
        if self.backend.store:
            self._edit_claims(lambda e: updates.instance_gone(e, host, uuid), once)

    def update_aggregates(self, aggregates: Sequence[AggregateUpdate], once: str | None) -> None:
        self._hear(lambda state: updates.update_aggregates(state, aggregates), once)

    def delete_aggregate(self, aggregate: AggregateUpdate, once: str | None) -> None:
        self._hear(lambda state: updates.delete_aggregate(state, aggregate), once)

    def _hear(self, news: Callable[[State], Changes], once: str | None) -> None:
        if self.backend.store:
            self._hosts.write(lambda state, _: news(state), once)

    def report_host(
        self, entry: HostEntry, complete: bool = False, totals_only: bool = False
    ) -> bool:
        """Return whether anything changed. Most reports change nothing, and so take no lock."""
        report = partial(
            reporting.report_host, entry=entry, complete=complete, totals_only=totals_only
        )
        changes = partial(self._reported, report)
        self._hosts.require_own_fleet()
        return bool(self._hosts.read(changes) and self._hosts.write(changes))

    def heartbeat(self, host: str) -> None:
        if not self._hosts.knows(host):
            self._hosts.read(lambda state, _: edits.require_host(state, host))
        self._hosts.heartbeat(host)

    def heartbeat_at_once(self, host: str, totals: Mapping[str, object]) -> bool:
        return self._hosts.heartbeat_at_once(host, totals)

    def set_enabled(self, hosts: Sequence[str], enabled: bool, reason: str | None = None) -> None:
        self._hosts.write(lambda state, _: edits.set_enabled(state, hosts, enabled, reason))

    def set_forced_down(self, hosts: Sequence[str], down: bool) -> None:
        self._hosts.write(lambda state, _: edits.set_forced_down(state, hosts, down))

    def hosts_meant(self, *hosts_racks_zones_aggregates: Sequence[str]) -> list[str]:
        return self._hosts.read(lambda s, _: edits.hosts_meant(s, *hosts_racks_zones_aggregates))

    def remove_hosts(self, hosts: Sequence[str], force: bool = False) -> None:
        self._hosts.write(lambda state, _: edits.remove_hosts(state, hosts, force))

    def set_aggregate(self, edit: aggregate_edits.Edit) -> tuple[bool, dict[str, Any]]:
        """Return whether the aggregate is new, and what it has become."""
        self._hosts.require_own_fleet()

        def job(state: State, _: float) -> tuple[tuple[bool, dict[str, Any]], Changes]:
            new = aggregate_edits.amended(state, edit)
            changes = edits.only_news(state, Changes(aggregates={new.name: new}))
            return (new.name not in state.aggregates, views.aggregate(new)), changes

        return self._hosts.run(job)

    def remove_aggregate(self, name: str) -> None:
        self._hosts.write(lambda state, _: aggregate_edits.remove(state, name))

    def import_fleet(
        self, listed: FleetListing, prune: bool = False, force: bool = False
    ) -> Changes:
        """Work the import out on a snapshot. Under the lock, redo only what has changed since."""
        self._hosts.require_own_fleet()

        def prepare(snapshot: Snapshot) -> Job[Changes | None]:
            draft = Import(
                snapshot.state, listed, snapshot.now, self.settings.claim_ttl, prune, force
            )

            assign = partial(assigning.assigned, settings=self.settings, strict=True)
            assigned = assign(snapshot.state, draft.changes)
            has_hardware = assigned is not draft.changes

            def job(state: State, _: float) -> tuple[Changes | None, Changes]:
                changes, since = draft.revised(state, snapshot.since), snapshot.since
                if changes is not None and (has_hardware or len(state.fleet.contents.codes)):
                    is_stale = since.hosts or since.instances or since.trails
                    changes = assign(state, changes) if is_stale else assigned
                return changes, changes or Changes()

            return job

        return self._hosts.run_prepared(prepare)

    def own_fleet(self) -> Fleet:
        """Return the fleet as it is now, unless it is a cloud's, into which nothing is imported."""
        self._hosts.require_own_fleet()
        return self._hosts.read(lambda state, _: state.fleet)

    def try_import(self, listed: FleetListing, prune: bool, force: bool) -> tuple[State, Changes]:
        """Return the state that an import would meet, and what it would change there."""
        self._hosts.require_own_fleet()
        state, now = self._hosts.read(lambda state, now: (state.copy(), now))
        changes = Import(state, listed, now, self.settings.claim_ttl, prune, force).changes
        return state, assigning.assigned(state, changes, self.settings, strict=True)

    def sandbox(self, progress: Progress = quietly) -> Sandbox:
        """Return a copy of the state, to plan on without the lock."""
        platform = self._survey(for_moves=True)
        state, now = self._hosts.read(lambda state, now: (state.copy(), now))
        return self._sandbox(state, now, self._rng.spawn(1)[0], progress).told_by(platform)

    def _ask_sandbox(self, question: Callable[[Sandbox], R], for_moves: bool = True) -> R:
        """Put a question about the whole fleet to a copy of it. An audit is not ``for_moves``."""
        platform = self._survey(for_moves)
        return self._work_apart(lambda sandbox: question(sandbox.told_by(platform)))

    def _survey(self, for_moves: bool) -> Platform:
        self.require_detail()
        self._catch_up()
        return self.backend.platform(self._latest_instances, self.settings, for_moves)

    def _work_apart(self, question: Callable[[Sandbox], R], progress: Progress = quietly) -> R:
        sandbox = partial(self._sandbox, rng=self._rng.spawn(1)[0], progress=progress)
        return work_apart(
            self._hosts, self.settings, lambda state, now: question(sandbox(state, now))
        )

    def _catch_up(self) -> None:
        self._hosts.require_loaded()
        self.backend.fleet.refresh(completely=True)

    def _sandbox(
        self, state: State, now: float, rng: np.random.Generator, progress: Progress = quietly
    ) -> Sandbox:
        return Sandbox(state, self.rulebook, now, rng, self._countdown, progress)

    def _countdown(self) -> Callable[[], float]:
        return partial(seconds_until, time.monotonic() + self.settings.pulp_solver_timeout_seconds)

    def plan(
        self, command: str, options: Mapping[str, Any] | PlanOptions, progress: Progress = quietly
    ) -> dict[str, Any]:
        """Make the plan of one of the ``COMMANDS``, and return its JSON."""
        given, more = plans.decode_options(command, options), list[Any]()
        if isinstance(given, RoomOptions):
            self._catch_up()
            more = [asked := self.request(given.request), self.backend.supply(asked, self.settings)]

        def planner(sandbox: Sandbox) -> Plan:
            sandbox.progress = progress
            return COMMANDS[command].planner(sandbox, given, *more)

        made = self.claim_plan(planner) if given.claim else self._ask_sandbox(planner)
        return plans.plan(command, made) | {"made_at": views.timestamp(self._clock())}

    def claim_plan(self, planner: Callable[[Sandbox], Plan]) -> Plan:
        """Plan, and hold all the destinations. A plan that leaves anything out holds none."""
        self._hosts.require_own_fleet()

        def prepare(snapshot: Snapshot) -> Job[Plan | None]:
            [rng], plan = self._rng.spawn(1), self._ask_sandbox(planner)

            def job(state: State, now: float) -> tuple[Plan | None, Changes]:
                snapshot.state.apply(snapshot.since)
                claim_edits, nonce = self._claim_edits(state, now), self._nonce() + self._nonce()
                held = claiming.hold(
                    claim_edits, self._sandbox(snapshot.state, now, rng), plan, nonce
                )
                return held, claim_edits.changes

            return job

        return self._hosts.run_prepared(prepare)

    # The views below copy what they need in their turn, and do the slow part after it.

    def disputed(self) -> list[str]:
        """Return the uuids of the instances that hold room which a fleet file cannot list."""
        in_doubt = self._hosts.read(lambda s, _: [s.instances[key] for key in s.in_doubt])
        return sorted(instance.uuid for instance in in_doubt if instance.disputed)

    def export_fleet(self) -> dict[str, Any]:
        self._catch_up()
        hosts, aggregates, instances = self._hosts.read(
            lambda s, _: (
                list(s.hosts.values()),
                list(s.aggregates.values()),
                list(s.instances.values()),
            )
        )
        now, ttl = self._clock(), self.settings.build_failure_ttl
        hosts = [structs.replace(host, failed_builds=host.failures(now, ttl)) for host in hosts]
        return fleet_file.encode(hosts, aggregates, instances)

    def hosts(self, name: str | None = None) -> list[dict[str, Any]]:
        records, fleet = self._hosts.read(
            lambda s, _: (edits.require_host(s, name) if name else list(s.hosts.values()), s.fleet)
        )
        return views.hosts(records, fleet, self.settings, self._clock())

    def claims(self, host: str | None = None) -> list[dict[str, Any]]:
        def copy(state: State, _: float) -> tuple[Any, Any, Any]:
            if not host:
                return list(state.instances.values()), dict(state.hosts), set(state.hosts)
            nodes = {node.key for node in edits.require_host(state, host)}
            found = {each.key: each for node in nodes for each in state.instances_on(node)}
            named = (key for each in found.values() for c in each.holdings for key in c.nodes)
            return found.values(), {key: state.hosts[key] for key in named}, nodes

        return views.claims(*self._hosts.read(copy))

    def host_page(self, query: lists.HostQuery) -> lists.Page:
        return self._hosts.read(lambda state, now: lists.hosts(state, query, self.settings, now))()

    def claim_page(self, query: lists.ClaimQuery) -> lists.Page:
        return self._hosts.read(lambda state, _: lists.claims(state, query))

    def aggregate_page(self, query: lists.AggregateQuery) -> lists.Page:
        return self._hosts.read(lambda state, _: lists.aggregates(state, query))

    def group_page(self, query: lists.GroupQuery) -> lists.Page:
        return self._ask_sandbox(partial(lists.groups, query=query), for_moves=False)

    def decision_page(self, query: lists.DecisionQuery) -> lists.Page:
        found = self.backend.decisions.positioned(query.search(self.instances_named))
        return lists.decided(found, query)

    def status(self) -> dict[str, Any]:
        status, fleet, conflicts, now = self._hosts.read(
            lambda state, now: (self._status(state, now), state.fleet, views.conflicts(state), now)
        )
        unseen = [{"kind": t.kind, "message": t.message} for t in self.backend.troubles()]
        warnings = unseen + conflicts + views.warnings(fleet, self.settings, now)
        warnings += self.idle_metadata()
        return status | {"zones": views.zones(self._occupancy(fleet, now)), "warnings": warnings}

    def idle_metadata(
        self, names: Collection[str] | None = None, with_labels: bool = False
    ) -> list[dict[str, Any]]:
        """Warn of each key whose rule is off, in these aggregates' metadata or in that of all."""
        stored = self._hosts.read(lambda state, _: dict(state.aggregates))
        chosen = stored.keys() if names is None else stored.keys() & names
        return idle.metadata(map(stored.__getitem__, chosen), self.rulebook, with_labels)

    def occupancy(self) -> Occupancy:
        return self._hosts.read(lambda state, now: self._occupancy(state.fleet, now))

    def _occupancy(self, fleet: Fleet, now: float) -> Occupancy:
        return Occupancy(fleet, fleet.usable(now, self.settings.service_down_time))

    def liveness(self) -> tuple[Fleet, Bools]:
        """Return the fleet, and flags for the hosts that are up."""
        fleet, now = self._hosts.read(lambda state, now: (state.fleet, now))
        return fleet, fleet.up(now, self.settings.service_down_time)

    def _status(self, state: State, now: float) -> dict[str, Any]:
        return {
            "version": _VERSION,
            "driver": self.settings.driver,
            "database": self.backend.fleet.location,
            **views.totals(state, self.settings, now),
            "audit": self._audit,
        }

    def refresh(self) -> dict[str, Any]:
        """Catch up with other processes, let all overdue claims lapse, and give the status."""
        self.backend.fleet.refresh()
        self._hosts.lapse_overdue()
        return self._hosts.read(self._status)

    def purge(self) -> dict[str, int]:
        ttl = self.settings.decision_ttl
        now = self._clock() - self._leap(ttl)
        return self.backend.decisions.purge(now - ttl, now)

    def restart_timers(self) -> None:
        """Correct the claims, failed builds and heartbeats that a wrong clock dated far ahead."""
        if not (store := self.backend.store):
            return
        now = self._clock()
        overdue = now - self.settings.service_down_time - 1
        store.backdate_heartbeats(now + timers.FAR_AHEAD_SECONDS, overdue)
        restart = partial(timers.restart, claim_ttl=self.settings.claim_ttl, overdue=overdue)
        if self._hosts.read(restart):  # There is seldom any, so look before taking the lock.
            self._hosts.write(restart)

    def _grace(self) -> float:
        """After the clock has stepped ahead, pending claims must not all lapse at once."""
        return self._leap(self.settings.claim_ttl)

    def _leap(self, span: float) -> float:
        return self._clock.leap(span) if isinstance(self._clock, SteadyClock) else 0.0
