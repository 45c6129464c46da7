"""The RPC methods. Each decodes its arguments, calls the manager, and encodes the reply."""

import functools
import inspect
import operator
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import oslo_messaging
from oslo_context.context import RequestContext
from oslo_log import log
from oslo_messaging.rpc.dispatcher import ExpectedException

from scheduler_service import rpcapi
from scheduler_service.daemon.calls import Calls, public_class
from scheduler_service.exceptions import (
    InvalidRequest,
    SchedulerError,
    Unavailable,
    printable,
)
from scheduler_service.formats import decisions, fleet_file, plans
from scheduler_service.formats.schema import Name, Names, Uuids, check_size, convert
from scheduler_service.model.late_calls import Sender
from scheduler_service.model.request import Part, Request
from scheduler_service.model.sizes import MAX_REPORT
from scheduler_service.nova.notifier import Notifier
from scheduler_service.nova.wire import casts, objects, replies, spec
from scheduler_service.planning.capacity import Division

LOG = log.getLogger(__name__)

DELIVERY_KEY = "scheduler_delivery_id"
AFTERWARDS_KEY = "scheduler_afterwards"  # A list of tasks that the server runs once it has replied.
UNANSWERABLE_KEY = "scheduler_unanswerable"  # Whether the message has no address for a reply.
_CAST_RETRY_SECONDS = 60


class Caller(NamedTuple):
    """The context of one RPC message. All copies of a fanout cast share one ``delivery_id``."""

    request_id: str
    delivery_id: str | None
    context: dict[str, Any]
    sender: Sender
    afterwards: Callable[[Callable[[], None]], None]  # This puts off a task until after the reply.


class _Endpoint:
    def __init__(self, calls: Calls, notifier: Notifier) -> None:
        self._calls, self._manager, self._notifier = calls, calls.manager, notifier


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    """Expose a function as an RPC method, and record its calls in the metrics.

    The function receives a ``Caller`` in place of the context. If it raises one of our errors, the
    client gets that error without a traceback.
    """
    signature, name = inspect.signature(function), function.__name__

    @functools.lru_cache
    def check(*given: str) -> None:
        try:
            signature.bind(None, None, **dict.fromkeys(given))
        except TypeError as error:
            raise InvalidRequest(f"{name}: {error}") from None

    @oslo_messaging.expose
    @functools.wraps(function)
    def serve(self: _Endpoint, context: dict[str, Any], /, **arguments: Any) -> Any:
        try:
            with self._calls.counted(name):
                caller = _enter(context, self._calls)
                check(*arguments)
                return function(self, caller, **arguments)
        except SchedulerError as error:
            public, expected = public_class(error), ExpectedException()
            expected.exc_info = (public, public(*error.args, **error.kwargs), None)  # No traceback.
            raise expected from None

    return serve


def _cast(function: Callable[..., None]) -> Callable[..., Any]:
    """Expose a function as a cast, which is a message that gets no reply.

    The sender never learns that a cast failed, and never sends it again. So the function is retried
    for a minute while it raises ``Unavailable``.
    """

    @functools.wraps(function)
    def persist(*args: Any, **arguments: Any) -> None:
        deadline = time.monotonic() + _CAST_RETRY_SECONDS
        while time.monotonic() < deadline:
            with suppress(Unavailable):
                return function(*args, **arguments)
            time.sleep(1)
        return function(*args, **arguments)

    return _method(persist)


def _enter(context: dict[str, Any], calls: Calls) -> Caller:
    """Return the caller. Put its request id, but not its token, in this thread's log context."""
    try:
        given = convert(context.get("request_id") or None, Name | None, "context.request_id")
        delivery_id = convert(context.get(DELIVERY_KEY), Name | None, "the message's id")
    except InvalidRequest:
        RequestContext()
        raise
    request_id = RequestContext(request_id=given).request_id
    tasks = context.pop(AFTERWARDS_KEY, None)
    afterwards = operator.call if tasks is None else tasks.append
    # A call with no request id can still be delivered twice, and is then known by the message's id.
    sender = calls.sender(given or delivery_id or request_id)
    return Caller(request_id, delivery_id, context, sender, afterwards)


def _unread(instance_uuids: Any) -> Request:
    """Return a stand-in for a request that could not be read, with its instances if they can be."""
    try:
        uuids = convert(instance_uuids, Uuids, "instance_uuids")
    except InvalidRequest:
        uuids = []
    return Request((Part((), len(uuids) or 1, tuple(uuids)),))


class SchedulerEndpoint(_Endpoint):
    """The methods of Nova's scheduler RPC API, which also take plain requests."""

    target = oslo_messaging.Target(version=rpcapi.SCHEDULER_VERSION)

    @_method
    def select_destinations(
        self,
        caller: Caller,
        spec_obj: Any = None,
        instance_uuids: Any = None,
        return_objects: Any = False,
        return_alternates: Any = False,
        dry_run: Any = False,
        request_spec: Any = None,
        filter_properties: Any = None,
    ) -> list[Any]:
        if caller.context.pop(UNANSWERABLE_KEY, False):
            raise InvalidRequest(
                "the message lacks _msg_id or _reply_q, so it cannot be answered, "
                "and nothing was claimed"
            )
        return_objects = convert(return_objects, bool, "return_objects")
        return_alternates = convert(return_alternates, bool, "return_alternates")
        dry_run = convert(dry_run, bool, "dry_run")
        manager, nova_spec = self._manager, None
        is_novas = request_spec is not None or objects.is_object(spec_obj)
        try:
            if is_novas:
                nova_spec, asked = self._read_novas(
                    caller, spec_obj, request_spec, filter_properties, instance_uuids, dry_run
                )
            else:
                asked = manager.request(spec_obj, instance_uuids, dry_run)
            decision = self._calls.select(caller.request_id, asked, caller.sender)
        except Exception as error:
            raise self._for_caller(error, caller, is_novas)  # noqa: B904
        caller.afterwards(lambda: LOG.info("%s", printable(decisions.log_line(decision))))
        if nova_spec and decision.outcome == "refused":
            raise replies.refusal(decision)
        if decision.outcome != "placed":
            raise self._for_caller(decisions.error(decision), caller, is_novas)
        if nova_spec:
            self._notifier.selecting("end", caller.context, nova_spec)
        if nova_spec and return_objects:
            return replies.selections(decision, return_alternates)
        if nova_spec:
            return replies.dicts(decision)
        return decisions.reply(decision, return_objects, return_alternates)

    def _read_novas(
        self, caller: Caller, spec_obj: Any, legacy: Any, properties: Any, uuids: Any, dry_run: bool
    ) -> tuple[Any, Request]:
        """Return Nova's request spec, and the request that it stands for."""
        try:
            nova_spec = spec_obj or spec.from_legacy(legacy, properties)
            user = caller.context.get("user_id")
            asked = spec.decode(nova_spec, uuids, self._manager.settings, dry_run, user)
            self._notifier.selecting("start", caller.context, nova_spec)
        except Exception as error:
            self._calls.record_failure(caller.request_id, _unread(uuids), error)
            raise
        return nova_spec, asked

    def _for_caller(self, error: Exception, caller: Caller, is_novas: bool) -> Exception:
        """Return the error to raise. The conductor of a Nova cloud can handle only one kind."""
        if not (is_novas and self._manager.settings.backend == "nova"):
            return error
        failure = replies.failure(error, caller.request_id)
        failure.__cause__ = error
        return failure

    @_cast
    def update_aggregates(self, caller: Caller, aggregates: Any) -> None:
        self._manager.update_aggregates(casts.aggregates(aggregates), caller.delivery_id)

    @_cast
    def delete_aggregate(self, caller: Caller, aggregate: Any) -> None:
        self._manager.delete_aggregate(casts.aggregate(aggregate), caller.delivery_id)

    @_cast
    def update_instance_info(self, caller: Caller, host_name: Any, instance_info: Any) -> None:
        host = convert(host_name, Name, "host_name")
        self._manager.instances_seen(
            host, casts.instances(instance_info), False, caller.delivery_id
        )

    @_cast
    def sync_instance_info(self, caller: Caller, host_name: Any, instance_uuids: Any) -> None:
        host = convert(host_name, Name, "host_name")
        self._manager.instances_seen(host, casts.uuids(instance_uuids), True, caller.delivery_id)

    @_cast
    def delete_instance_info(self, caller: Caller, host_name: Any, instance_uuid: Any) -> None:
        host = convert(host_name, Name, "host_name")
        self._manager.instance_gone(
            host, convert(instance_uuid, Name, "instance_uuid"), caller.delivery_id
        )


class FleetEndpoint(_Endpoint):
    """Our own methods, in the ``fleet`` namespace: host reports, claims and questions."""

    target = oslo_messaging.Target(namespace="fleet", version=rpcapi.FLEET_VERSION)

    @_method
    def report_host(
        self,
        _: Caller,
        host: Any,
        complete: Any = False,
        totals_only: Any = False,
        heartbeat: Any = False,
    ) -> None:
        check_size(host, "host", MAX_REPORT)
        entry, heartbeat = fleet_file.decode_host(host), convert(heartbeat, bool, "heartbeat")
        self._manager.report_host(
            entry, convert(complete, bool, "complete"), convert(totals_only, bool, "totals_only")
        )
        if heartbeat:
            self._manager.heartbeat(entry.host)

    @_method
    def heartbeat(self, _: Caller, host: Any) -> None:
        self._manager.heartbeat(convert(host, Name, "host"))

    @_method
    def confirm(self, caller: Caller, instance_uuids: Any, claim_ids: Any = None) -> None:
        uuids = convert(instance_uuids, Uuids, "instance_uuids")
        self._manager.confirm(uuids, convert(claim_ids, Uuids | None, "claim_ids"), caller.sender)

    @_method
    def renew(self, _: Caller, instance_uuids: Any) -> None:
        self._manager.renew(convert(instance_uuids, Uuids, "instance_uuids"))

    @_method
    def revert(self, caller: Caller, instance_uuids: Any, claim_ids: Any = None) -> None:
        uuids = convert(instance_uuids, Uuids, "instance_uuids")
        self._manager.revert(uuids, convert(claim_ids, Uuids | None, "claim_ids"), caller.sender)

    @_method
    def release(self, caller: Caller, instance_uuids: Any) -> None:
        self._manager.release(convert(instance_uuids, Uuids, "instance_uuids"), caller.sender)

    @_method
    def report_build(
        self, caller: Caller, instance_uuid: Any, succeeded: Any, claim_id: Any = None
    ) -> None:
        self._manager.report_build(
            convert(instance_uuid, Name, "instance_uuid"),
            convert(succeeded, bool, "succeeded"),
            convert(claim_id, Name | None, "claim_id"),
            caller.sender,
        )

    @_method
    def explain(
        self, _: Caller, request_id: Any = None, instance_uuid: Any = None, host: Any = None
    ) -> dict[str, Any]:
        return self._manager.explain(
            convert(request_id, Name | None, "request_id"),
            convert(instance_uuid, Name | None, "instance_uuid"),
            convert(host, Name | None, "host"),
        )

    @_method
    def capacity(
        self, _: Caller, request: Any, without: Any = (), by: Any = None
    ) -> dict[str, Any]:
        asked, by = self._manager.request(request), convert(by, Division | None, "by")
        without = convert(without, Names, "without")
        with self._calls.admission.place():
            return plans.headroom(self._manager.capacity(asked, without, by))

    @_method
    def status(self, _: Caller) -> dict[str, Any]:
        return self._manager.status()


class BaseEndpoint(_Endpoint):
    """The ``ping`` method that every Nova service has."""

    target = oslo_messaging.Target(namespace="baseapi", version="1.0")

    @_method
    def ping(self, _: Caller, arg: Any = None) -> dict[str, Any]:
        return {"service": "scheduler", "arg": arg}


def endpoints(calls: Calls, notifier: Notifier) -> list[object]:
    return [kind(calls, notifier) for kind in (SchedulerEndpoint, FleetEndpoint, BaseEndpoint)]
