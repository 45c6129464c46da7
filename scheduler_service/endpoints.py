"""The RPC methods: decode, call the manager, encode."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import oslo_messaging
from oslo_context.context import RequestContext
from oslo_log import log
from oslo_messaging.rpc.dispatcher import ExpectedException

from scheduler_service import rpcapi
from scheduler_service.backends.base import Interrupted
from scheduler_service.exceptions import (
    InvalidRequest,
    NoValidHost,
    RuleFailed,
    SchedulerError,
    Unavailable,
)
from scheduler_service.formats import decisions, fleet_file, request
from scheduler_service.formats.nova import casts, objects, replies, spec
from scheduler_service.formats.schema import Name, Uuids, convert
from scheduler_service.manager import Manager

LOG = log.getLogger(__name__)


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    """Expose a method. It gets the request id, and our errors reach the caller unadorned."""
    signature = inspect.signature(function)

    @oslo_messaging.expose
    @functools.wraps(function)
    def serve(self: Any, context: dict[str, Any], /, **arguments: Any) -> Any:
        try:
            request_id = _enter(context)
            try:
                signature.bind(self, request_id, **arguments)
            except TypeError as error:
                raise InvalidRequest(f"{function.__name__}: {error}") from None
            return function(self, request_id, **arguments)
        except SchedulerError as error:
            if not isinstance(error, NoValidHost | replies.NoValidHost):
                cause = error.__cause__ if isinstance(error, RuleFailed) else None
                LOG.warning("%s: %s", function.__name__, error, exc_info=cause)
            public = Unavailable if isinstance(error, Interrupted) else type(error)
            bare = public(*error.args, **error.kwargs)
            expected = ExpectedException()
            expected.exc_info = (public, bare, None)  # No traceback goes over the wire.
            raise expected from None

    return serve


def _enter(context: dict[str, Any]) -> str:
    """Make the caller's request id this thread's, for the log. Its token is left behind."""
    current = RequestContext()
    given = convert(context.get("request_id") or None, Name | None, "context.request_id")
    current.request_id = given or current.request_id
    return current.request_id


class SchedulerEndpoint:
    target = oslo_messaging.Target(version=rpcapi.SCHEDULER_VERSION)

    def __init__(self, manager: Manager) -> None:
        self._manager = manager

    @_method
    def select_destinations(
        self,
        request_id: str,
        spec_obj: Any = None,
        instance_uuids: Any = None,
        return_objects: Any = False,
        return_alternates: Any = False,
        dry_run: Any = False,
        request_spec: Any = None,
        filter_properties: Any = None,
    ) -> list[Any]:
        return_objects = convert(return_objects, bool, "return_objects")
        return_alternates = convert(return_alternates, bool, "return_alternates")
        dry_run = convert(dry_run, bool, "dry_run")
        manager, sizing = self._manager, None
        if request_spec is not None or objects.is_object(spec_obj):
            fields = spec_obj or spec.from_legacy(request_spec, filter_properties)
            asked, sizing = spec.decode(fields, instance_uuids, manager.settings, dry_run)
        else:
            asked = request.decode(spec_obj, instance_uuids, manager.rulebook, dry_run)
        decision = manager.select(request_id, asked)
        LOG.info("%s", decisions.summary(decision))
        if sizing and decision.outcome == "refused":
            raise replies.refusal(decision)
        if decision.outcome != "placed":
            raise decisions.error(decision)
        if sizing and return_objects:
            return replies.selections(decision, sizing, return_alternates)
        return decisions.reply(decision, return_objects, return_alternates)

    @_method
    def update_aggregates(self, _: str, aggregates: Any) -> None:
        self._manager.update_aggregates(casts.aggregates(aggregates))

    @_method
    def delete_aggregate(self, _: str, aggregate: Any) -> None:
        self._manager.delete_aggregate(casts.aggregate(aggregate))

    @_method
    def update_instance_info(self, _: str, host_name: Any, instance_info: Any) -> None:
        host = convert(host_name, Name, "host_name")
        self._manager.instances_seen(host, casts.instances(instance_info), complete=False)

    @_method
    def sync_instance_info(self, _: str, host_name: Any, instance_uuids: Any) -> None:
        host = convert(host_name, Name, "host_name")
        self._manager.instances_seen(host, casts.uuids(instance_uuids), complete=True)

    @_method
    def delete_instance_info(self, _: str, host_name: Any, instance_uuid: Any) -> None:
        host = convert(host_name, Name, "host_name")
        self._manager.instance_gone(host, convert(instance_uuid, Name, "instance_uuid"))


class FleetEndpoint:
    target = oslo_messaging.Target(namespace="fleet", version=rpcapi.FLEET_VERSION)

    def __init__(self, manager: Manager) -> None:
        self._manager = manager

    @_method
    def report_host(self, _: str, host: Any, complete: Any = False) -> None:
        self._manager.report_host(fleet_file.decode_host(host), convert(complete, bool, "complete"))

    @_method
    def heartbeat(self, _: str, host: Any) -> None:
        self._manager.heartbeat(convert(host, Name, "host"))

    @_method
    def confirm(self, _: str, instance_uuids: Any) -> None:
        self._manager.confirm(convert(instance_uuids, Uuids, "instance_uuids"))

    @_method
    def revert(self, _: str, instance_uuids: Any) -> None:
        self._manager.revert(convert(instance_uuids, Uuids, "instance_uuids"))

    @_method
    def release(self, _: str, instance_uuids: Any) -> None:
        self._manager.release(convert(instance_uuids, Uuids, "instance_uuids"))

    @_method
    def report_build(self, _: str, instance_uuid: Any, succeeded: Any) -> None:
        uuid = convert(instance_uuid, Name, "instance_uuid")
        self._manager.report_build(uuid, convert(succeeded, bool, "succeeded"))

    @_method
    def explain(self, _: str, request_id: Any) -> dict[str, Any]:
        return decisions.explanation(self._manager.explain(convert(request_id, Name, "request_id")))

    @_method
    def status(self, _: str) -> dict[str, Any]:
        return self._manager.status()


class BaseEndpoint:
    target = oslo_messaging.Target(namespace="baseapi", version="1.0")

    @_method
    def ping(self, _: str, arg: Any = None) -> dict[str, Any]:
        return {"service": "scheduler", "arg": arg}


def endpoints(manager: Manager) -> list[object]:
    return [SchedulerEndpoint(manager), FleetEndpoint(manager), BaseEndpoint()]
