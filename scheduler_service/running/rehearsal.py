"""Tries a saved plan's moves on a copy of the fleet as it is now, under the ordinary rules."""

from collections.abc import Iterable, Sequence

from scheduler_service.backends.migrator import Outcome
from scheduler_service.drivers import diagnosis
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import plans, reasons
from scheduler_service.formats.plan_file import SavedPlan, SavedRound, Wave
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.host import node_key
from scheduler_service.model.state import State
from scheduler_service.planning import words
from scheduler_service.planning.exits import Exit
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.options import PlanOptions
from scheduler_service.planning.plan import Ends, Move, Plan, Role, Step, how_to_move
from scheduler_service.planning.sandbox import Sandbox, units


class Outdated(InvalidRequest):
    """The fleet has changed so that a plan no longer holds. The text is one or more sentences."""


def node_of(claim: Claim, role: Role) -> str | None:
    return claim.node if role == "primary" else claim.secondary


def ends_after(claim: Claim, role: Role, target: str) -> Ends:
    is_failover = (role, target) == ("primary", claim.secondary)
    return Exit("", claim, "failover" if is_failover else role).ends(target)


def require_same_fleet(state: State, plan: SavedPlan) -> None:
    moves, problems = list(plan.moves), list[str]()
    named = [name for each in plan.rounds for name in each.hosts]
    named += [name for move in moves for name in (move.source, move.target)]
    if missing := sorted({name for name in named if not state.nodes_of(name)}):
        problems.append(f"this fleet lacks its {'host ' * (len(missing) == 1)}{_some(missing)}")
    for host, node, uuid in plan.host_uuids:
        if (ours := state.hosts.get(node_key(host, node))) and ours.uuid != uuid:
            problems.append(f"its host {host} has the uuid {uuid}, but ours has {ours.uuid}")
    if moves and not any(move.key in state.instances for move in moves):
        problems.append("this fleet has none of the instances that it moves")
    if problems:
        raise InvalidRequest(f"the plan is for another fleet, or out of date: {problems[0]}")


def _some(names: Sequence[str]) -> str:
    return words.joined([*names[:3], *[f"{len(names) - 3:,} more"] * (len(names) > 3)])


def rehearse(sandbox: Sandbox, plan: SavedPlan, rounds: Iterable[SavedRound]) -> None:
    """Raise ``Outdated`` unless every move can be made, and each round then empties its hosts."""
    for hosts, waves in rounds:
        reopen = sandbox.disable(hosts)
        builder = PlanBuilder(sandbox, PlanOptions(cross_zones=plan.cross_zones), scored=False)
        for wave in waves:
            _add_wave(builder, wave)
            builder.end_stage()
        _require_empty(sandbox.state, plan, hosts)
        sandbox.state.apply(reopen)


def wave_now(sandbox: Sandbox, plan: SavedPlan, wave: Wave) -> Plan:
    """Return the moves of a wave that are still to be made, as a plan that can be claimed.

    Its extra ``passed`` has the outcomes of the others, by the instances' keys.
    """
    options = PlanOptions(cross_zones=plan.cross_zones, claim=True)
    builder = PlanBuilder(sandbox, options, scored=False)
    passed = _add_wave(builder, wave)
    return builder.finish({}, [], passed=passed)


def _add_wave(builder: PlanBuilder, wave: Wave) -> dict[str, Outcome]:
    """Add the moves that are due. Return the outcomes of those that need no making."""
    instances, due, passed = builder.sandbox.state.instances, {}, dict[str, Outcome]()
    for move in wave:
        if not (instance := instances.get(move.key)):
            passed[move.key] = "deleted"
        elif instance.confirmed and node_of(instance.confirmed, move.role) == move.target_key:
            passed[move.key] = "moved_earlier"
        elif obstacle := _obstacle(builder.sandbox, move, instance):
            raise Outdated(f"{_cannot(move)} {obstacle}")
        else:
            due[move.key] = move
    for unit in units([instances[key] for key in due]):
        moves = [due[instance.key] for instance in unit]
        step = {m.key: ends_after(instances[m.key].claims[0], m.role, m.target_key) for m in moves}
        if not builder.allows(step):
            raise Outdated(_objection(builder, step, moves))
        if all(each.pending and each.pending.nodes == step[each.key] for each in unit):
            for instance in unit:
                builder.adopt(instance)
        else:
            builder.take(step, moves[0].why)
    return passed


def _cannot(move: Move) -> str:
    return f"The move of {move.label} cannot be made."


def _obstacle(sandbox: Sandbox, move: Move, instance: Instance) -> str | None:
    """Say why an instance is not ready for a move, whatever room its target has."""
    home, hosts = instance.claims[0], sandbox.state.hosts
    # A plan's claim names no call. Any other pending claim is for a move that its caller makes.
    for cause, holds in (
        (sandbox.platform.obstacle(move.key), True),
        ("immovable", not home.movable),
        ("in_conflict", instance.is_in_doubt),
        ("moving", instance.confirmed and instance.pending and instance.pending.call),
    ):
        if cause and holds:
            return plans.why_unplaced({cause: 1})
    if not instance.confirmed:
        return "It is still being built. Confirm its claim first."
    if instance.pending and instance.pending.seen_at is not None:
        return "Its new host has reported it. Confirm its claim if it is there, or else revert it."
    if (node := node_of(home, move.role)) != move.source_key:
        return f"It is now on {hosts[node].host}." if node else "It is no longer mirrored."
    if move.target_key not in hosts:
        return f"There is no node {move.to_node} on {move.target}."
    if (move.how == "failover") != (move.target_key in home.nodes):
        return "Its mirror is no longer where the plan found it."
    # An evacuation restarts an instance, and is safe only once its host has been fenced.
    is_down = how_to_move(sandbox, instance, move.role, move.source_key) == "evacuate"
    if is_down and move.how in ("live", "cold"):
        return f"Its host, {move.source}, is down."
    return None


def _objection(builder: PlanBuilder, step: Step, moves: Sequence[Move]) -> str:
    state = builder.sandbox.state
    for move, demand in zip(moves, builder.pose(step, weighed=False).demands, strict=True):
        row = state.fleet.row_of[move.target_key]
        if move.role == "primary" and (lacks := diagnosis.miss(state, demand, {}, row).lacks):
            faults = words.joined(list(map(reasons.words, lacks.values())))
            return f"{_cannot(move)} Host {move.target} {faults}."
    return f"{_cannot(moves[0])} The rules no longer allow it."


def _require_empty(state: State, plan: SavedPlan, hosts: Sequence[str]) -> None:
    def must_leave(instance: Instance, node: str) -> bool:
        if plan.is_maintenance:  # A mirror may stay on a host that is worked on.
            return any(claim.node == node for claim in instance.holdings)
        return instance.key not in plan.unplaced

    for node in (node for host in hosts for node in state.nodes_of(host)):
        if left := [each for each in state.instances_on(node.key) if must_leave(each, node.key)]:
            names = _some(sorted(each.claims[0].name or each.uuid for each in left))
            if any(claim.node == node.key for each in left for claim in each.disputed):
                raise Outdated(f"Hosts' reports disagree about whether {node.host} has {names}.")
            raise Outdated(f"Host {node.host} has {names}, which the plan does not move off it.")
