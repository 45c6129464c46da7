"""Tries a Nova cloud's flavors and stored request specs as dry runs, and counts the refusals."""

import itertools
from collections import Counter
from dataclasses import replace
from typing import Any

import msgspec

from scheduler_service.exceptions import InvalidRequest, SchedulerError, Unavailable
from scheduler_service.manager import Manager
from scheduler_service.model.request import Request
from scheduler_service.nova import samples
from scheduler_service.nova.api_database import ApiDatabase

_MOST_SPECS = 100_000  # The newest this many are read.
_MOST_KINDS = 500  # Of the distinct requests among those, this many of the commonest are tried.
_INVALID = "invalid"


def try_flavors(manager: Manager, api: ApiDatabase) -> dict[str, Any]:
    # A flavor is of no project, so the rule that confines projects cannot judge it.
    settings = manager.settings
    manager.reconfigure(replace(settings, limit_tenants_to_placement_aggregate=False))
    flavors, refused = list(samples.flavors(api)), []
    for flavor in flavors:
        try:
            causes = _causes(manager, samples.of_flavor(flavor, settings))
        except InvalidRequest as error:
            causes = [f"{_INVALID}: {error}"]
        if causes:
            refused.append({"name": flavor.name, "id": flavor.id, "causes": causes})
    manager.reconfigure(settings)
    return {"tried": len(flavors), "refused": refused}


def try_stored_specs(manager: Manager, api: ApiDatabase) -> dict[str, Any]:
    """Count the instances that we would refuse to place again, by the cause that decides."""
    kinds: dict[bytes, tuple[Request, str]] = {}
    alike: Counter[bytes] = Counter()
    refusals: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for uuid, text in itertools.islice(samples.stored_specs(api), _MOST_SPECS):
        try:
            request = samples.of_stored_spec(text, manager.settings)
        except InvalidRequest as error:
            refusals[cause := f"{_INVALID}: {error}"] += 1
            examples.setdefault(cause, uuid)
            continue
        kinds.setdefault(key := msgspec.json.encode(request), (request, uuid))
        alike[key] += 1
    read, untried = alike.total() + refusals.total(), alike.total()
    for key, count in alike.most_common(_MOST_KINDS):
        untried -= count
        request, uuid = kinds[key]
        if causes := _causes(manager, request):
            refusals[causes[-1]] += count
            examples.setdefault(causes[-1], uuid)
    listed = [{"cause": c, "count": n, "example": examples[c]} for c, n in refusals.most_common()]
    return {"read": read, "tried": read - untried, "refused": refusals.total(), "causes": listed}


def cannot_be_honoured(causes: list[str]) -> bool:
    """Return whether a request would be refused however much room there was."""
    return causes[0].startswith((_INVALID, "unsupported:"))


def _causes(manager: Manager, request: Request) -> list[str]:
    """Return the causes for which a request is refused now, or none if it is not."""
    if unsupported := request.parts[0].unsupported:
        return [f"unsupported:{name}" for name in unsupported]
    try:
        decision = manager.select("config-check", request)
    except Unavailable:
        raise
    except SchedulerError as error:  # A rule may fail, or Placement may reject the query.
        return [f"failed: {error}"]
    if decision.outcome == "placed":
        return []
    return list(decision.diagnosis.causes) or [decision.deciding_cause or decision.outcome]
