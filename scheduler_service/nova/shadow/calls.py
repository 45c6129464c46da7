"""Reads a copy of a message to nova-scheduler. The caller's token goes no further."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from oslo_context.context import generate_request_id

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats.schema import Name, Uuids, convert
from scheduler_service.model.request import Request
from scheduler_service.model.settings import Settings
from scheduler_service.nova.attempts import uuids_among
from scheduler_service.nova.wire import objects, spec


@dataclass(frozen=True, eq=False)
class Call:
    """One ``select_destinations`` that nova-scheduler was sent."""

    request_id: str
    received_at: float
    uuids: tuple[str, ...]  # An old caller names no instance, and Nova then claims nothing.
    request: Request | InvalidRequest  # This is the error if we would reject the call.

    @property
    def is_rebuild(self) -> bool:
        return isinstance(self.request, Request) and self.request.is_rebuild


def decode(message: Mapping[str, Any], settings: Settings, now: float) -> Call | None:
    """Return the call in a message, or None if it is not one of Nova's requests for hosts."""
    if message.get("method") != "select_destinations":
        return None
    arguments = convert(message.get("args"), dict[str, Any], "args")
    document, legacy = arguments.get("spec_obj"), arguments.get("request_spec")
    if legacy is None and not objects.is_object(document):
        return None
    request_id = convert(message.get("_context_request_id") or None, Name | None, "request_id")
    uuids = convert(arguments.get("instance_uuids"), Uuids | None, "instance_uuids")
    request: Request | InvalidRequest
    try:
        document = document or spec.from_legacy(legacy, arguments.get("filter_properties"))
        request = spec.decode(document, uuids, settings, True, message.get("_context_user_id"))
    except InvalidRequest as error:
        request = InvalidRequest(str(error))  # The original's traceback holds the whole message.
    return Call(request_id or generate_request_id(), now, tuple(uuids_among(uuids or ())), request)
