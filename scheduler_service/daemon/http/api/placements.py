"""The routes that claim room for instances, and that settle those claims."""

import hashlib
import itertools
import json
import uuid
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from msgspec import Meta

from scheduler_service import rpcapi
from scheduler_service.daemon.http.api import replies
from scheduler_service.daemon.http.api.route import Call, Route
from scheduler_service.formats import decisions, request
from scheduler_service.formats.schema import Document, Uuids, convert

_INSTANCES_LOGGED = 10


class _PlacementQuery(Document):
    dry_run: Annotated[bool, Meta(description="Decide, but claim nothing.")] = False


class InstancesDocument(Document):
    """The instances whose claims a call is about."""

    instance_uuids: Uuids


class ClaimsDocument(InstancesDocument):
    """Instances, and optionally the id of each one's latest claim, in the same order."""

    claim_ids: Uuids | None = None


def select_destinations(call: Call) -> dict[str, Any]:
    """Choose hosts for instances, and claim the room as pending. A reader may ask for a dry run."""
    if dry_run := call.query.dry_run:
        call.status = 200
    if not dry_run or call.calls.is_read_only:
        call.require_writer()
    document = call.document()
    uuids = rpcapi.make_up_uuids(document, _repeatable_uuids(call.request_id, document).__next__)
    asked = call.manager.request(document, uuids, dry_run)
    decision = call.calls.select(call.request_id, asked, call.sender)
    report = decisions.outcome(decision)
    call.log(decisions.log_line(decision))
    if decision.outcome != "placed":
        raise decisions.error(decision)
    return decisions.answer(report)


def _repeatable_uuids(request_id: str, document: Any) -> Iterator[uuid.UUID]:
    """Yield uuids that a repeat of this call gets too, and that no other call does."""
    seed = hashlib.sha256(json.dumps([request_id, document], sort_keys=True).encode()).hexdigest()
    for number in itertools.count():
        yield uuid.uuid5(uuid.NAMESPACE_URL, f"{seed}/{number}")


def confirm(call: Call) -> dict[str, Any]:
    """Keep the pending claims, and free the room that the instances have moved from."""
    given = convert(call.document(), ClaimsDocument, "body")
    call.manager.confirm(given.instance_uuids, given.claim_ids, call.sender)
    return _done(call, "confirmed", given.instance_uuids)


def revert(call: Call) -> dict[str, Any]:
    """Drop the pending claims. An instance that was moving stays where it is."""
    given = convert(call.document(), ClaimsDocument, "body")
    call.manager.revert(given.instance_uuids, given.claim_ids, call.sender)
    return _done(call, "reverted", given.instance_uuids)


def release(call: Call) -> dict[str, Any]:
    """Free all the room that the instances hold. One that holds none is passed over."""
    given = convert(call.document(), InstancesDocument, "body")
    call.manager.release(given.instance_uuids, call.sender)
    return _done(call, "released", given.instance_uuids)


def renew(call: Call) -> dict[str, Any]:
    """Start the time of the pending claims again."""
    given = convert(call.document(), InstancesDocument, "body")
    call.manager.renew(given.instance_uuids)
    return _done(call, "renewed", given.instance_uuids)


def _done(call: Call, verb: str, uuids: Sequence[str]) -> dict[str, Any]:
    unnamed = len(uuids) - _INSTANCES_LOGGED
    named = ", ".join(uuids[:_INSTANCES_LOGGED]) + f" and {unnamed} more" * (unnamed > 0)
    call.log(f"{verb.capitalize()} {named or 'nothing'}.")
    return {verb: uuids}


ROUTES = [
    Route(
        "POST",
        "/placements",
        select_destinations,
        {201: replies.Selection, 200: replies.Selection, 409: replies.Refusal},
        body=request.RequestDocument,
        example={"resources": {"VCPU": 2, "MEMORY_MB": 4096}, "instance_uuids": ["web-1"]},
        query=_PlacementQuery,
        admits_readers=True,
    ),
    *(
        Route(
            "POST",
            f"/claims/{serve.__name__}",
            serve,
            {200: replies.Done},
            body=body,
            example={"instance_uuids": ["web-1"]},
        )
        for serve, body in [
            (confirm, ClaimsDocument),
            (revert, ClaimsDocument),
            (release, InstancesDocument),
            (renew, InstancesDocument),
        ]
    ),
]
