"""Keeps a plan that nobody will read from disturbing an instance often, or from restarting one."""

from msgspec import structs

from scheduler_service.model.claim import Instance
from scheduler_service.planning.plan import how_to_move
from scheduler_service.planning.sandbox import Sandbox


def pin(sandbox: Sandbox, seconds: float, live_only: bool) -> None:
    """Mark as not movable the instances that have moved within ``seconds``, or cannot move live."""

    def must_stay(instance: Instance) -> bool:
        since = sandbox.now - seconds
        if seconds and sandbox.platform.disturbed_at(sandbox.state, instance.key) > since:
            return True
        home = instance.claims[0].node
        return live_only and how_to_move(sandbox, instance, "primary", home) != "live"

    if seconds or live_only:
        staying = filter(must_stay, sandbox.state.instances.values())
        sandbox.put({instance.key: _pinned(instance) for instance in staying})


def _pinned(instance: Instance) -> Instance:
    first = "confirmed" if instance.confirmed else "pending"
    return structs.replace(instance, **{first: structs.replace(instance.claims[0], movable=False)})
