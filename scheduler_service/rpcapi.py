"""The Python client. It imports quickly, as it loads none of NumPy, SQLAlchemy and PuLP."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import amqp.exceptions
import kombu.exceptions
import oslo_messaging
from oslo_config import cfg
from oslo_context.context import RequestContext, generate_request_id

from scheduler_service import exceptions

__all__ = ["SchedulerAPI"]

DEFAULT_EXCHANGE = "nova"
SCHEDULER_VERSION = "4.5"
FLEET_VERSION = "1.0"
TOPIC_OPTION = cfg.StrOpt(
    "topic", default="scheduler", regex=r"^\S+$", help="The topic that the service listens on."
)

_MOST_MADE_UP_UUIDS = 100_000  # The service refuses any request for more instances.
_NO_SERVER = "(nobody)"
_RABBIT = "oslo_messaging_rabbit"
_TURNS = 8  # The broker deals calls out in turn, to nova-scheduler's workers as well as ours.
_DEFAULTS = (cfg.Locations.opt_default, cfg.Locations.set_default)
BROKER_ERRORS = (
    oslo_messaging.MessageDeliveryFailure,
    kombu.exceptions.OperationalError,
    amqp.exceptions.AMQPError,
    OSError,
)

Context = RequestContext | Mapping[str, Any] | None


class SchedulerAPI:
    """Calls the scheduler. One instance may be shared between threads.

    Give a ``transport_url``, or a ``conf`` that has one, or both. A context's ``request_id``
    names the decision; without one, an id is made up.
    """

    def __init__(
        self,
        transport_url: str | None = None,
        conf: cfg.ConfigOpts | None = None,
        *,
        topic: str | None = None,
        timeout: float | None = None,
    ) -> None:
        conf = cfg.ConfigOpts() if conf is None else conf
        with contextlib.suppress(cfg.DuplicateOptError):
            conf.register_opt(TOPIC_OPTION, "scheduler")
        self._transport = open_transport(conf, transport_url)
        self._broker = _broker_addresses(conf, transport_url)
        # Use control_exchange only if someone set it. Its default names the calling program's
        # exchange, which need not be the scheduler's.
        source = conf.get_location("control_exchange")
        chosen = source and source.location not in _DEFAULTS
        self._target = oslo_messaging.Target(
            exchange=conf.control_exchange if chosen else DEFAULT_EXCHANGE,
            topic=topic or conf.scheduler.topic,
        )
        client = oslo_messaging.get_rpc_client(
            self._transport, self._target, timeout=timeout, retry=2
        )
        self._scheduler = client.prepare(version=SCHEDULER_VERSION)
        self._fleet = client.prepare(namespace="fleet", version=FLEET_VERSION)
        self._base = client.prepare(namespace="baseapi", version="1.0")
        self._broker_seen = False

    def select_destinations(
        self,
        context: Context,
        spec_obj: Mapping[str, Any],
        instance_uuids: Sequence[str] | None = None,
        return_objects: bool = True,
        return_alternates: bool = True,
        *,
        dry_run: bool = False,
    ) -> list[Any]:
        """Claim a host for each instance. Return, for each, that host and then its alternates."""
        return self._call(
            self._scheduler,
            context,
            "select_destinations",
            spec_obj=spec_obj,
            instance_uuids=make_up_uuids(spec_obj) if instance_uuids is None else instance_uuids,
            return_objects=return_objects,
            return_alternates=return_alternates,
            dry_run=dry_run,
        )

    def confirm(
        self,
        context: Context,
        instance_uuids: Sequence[str],
        claim_ids: Sequence[str] | None = None,
    ) -> None:
        """Make these instances' pending claims permanent.

        With ``claim_ids``, one for each instance, the call cannot touch a newer claim by mistake.
        """
        more = _given(claim_ids=claim_ids)
        self._call(self._fleet, context, "confirm", instance_uuids=instance_uuids, **more)

    def renew(self, context: Context, instance_uuids: Sequence[str]) -> None:
        """Start the time of these instances' pending claims again, so that they do not lapse."""
        self._call(self._fleet, context, "renew", instance_uuids=instance_uuids)

    def revert(
        self,
        context: Context,
        instance_uuids: Sequence[str],
        claim_ids: Sequence[str] | None = None,
    ) -> None:
        """Drop these instances' pending claims, and keep their confirmed ones."""
        more = _given(claim_ids=claim_ids)
        self._call(self._fleet, context, "revert", instance_uuids=instance_uuids, **more)

    def release(self, context: Context, instance_uuids: Sequence[str]) -> None:
        """Drop all the claims of these instances."""
        self._call(self._fleet, context, "release", instance_uuids=instance_uuids)

    def report_build(
        self, context: Context, instance_uuid: str, succeeded: bool, claim_id: str | None = None
    ) -> None:
        """Tell the scheduler whether an instance was built on its host."""
        self._call(
            self._fleet,
            context,
            "report_build",
            instance_uuid=instance_uuid,
            succeeded=succeeded,
            **_given(claim_id=claim_id),
        )

    def report_host(
        self,
        context: Context,
        host: Mapping[str, Any],
        complete: bool = False,
        *,
        totals_only: bool = False,
        heartbeat: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Record a host's report of itself, which has the form of a fleet file's entry.

        ``complete`` says that the report lists every instance on the host. ``totals_only`` keeps
        the host's stored ratios, reserves and other resource classes. With ``heartbeat``, the
        report is also the host's heartbeat.
        """
        client = self._fleet if timeout is None else self._fleet.prepare(timeout=timeout)
        report = {"host": host, "complete": complete, **_given(totals_only=totals_only)}
        try:
            self._call(client, context, "report_host", **report, **_given(heartbeat=heartbeat))
        except exceptions.InvalidRequest as error:
            if not str(error).endswith("unexpected keyword argument 'heartbeat'"):
                raise
            # An older service takes the two only as separate calls.
            self._call(client, context, "report_host", **report)
            self._call(client, context, "heartbeat", host=host["host"])

    def heartbeat(self, context: Context, host: str) -> None:
        """Tell the scheduler that a host is up. The host is down once its heartbeats stop."""
        self._call(self._fleet, context, "heartbeat", host=host)

    def explain(
        self,
        context: Context,
        request_id: str | None = None,
        *,
        instance_uuid: str | None = None,
        host: str | None = None,
    ) -> dict[str, Any]:
        """Explain the decision on a request, or the one that placed an instance.

        Given ``host``, also say why that host would be refused now, or how it would rank.
        """
        more = _given(instance_uuid=instance_uuid, host=host)
        return self._call(self._fleet, context, "explain", request_id=request_id, **more)

    def capacity(
        self,
        context: Context,
        request: Mapping[str, Any],
        without: Sequence[str] = (),
        by: str | None = None,
    ) -> dict[str, Any]:
        """Count how many more such instances fit, leaving out the hosts in ``without``.

        With ``by``, which is ``zone``, ``rack`` or ``aggregate``, also count them in each of those.
        """
        more = _given(by=by)
        return self._call(
            self._fleet, context, "capacity", request=request, without=without, **more
        )

    def status(self, context: Context = None) -> dict[str, Any]:
        """Return the fleet's totals and warnings."""
        return self._call(self._fleet, context, "status")

    def ping(
        self, context: Context = None, arg: Any = None, timeout: float | None = None
    ) -> dict[str, Any]:
        """Check that a scheduler answers. The reply echoes ``arg``."""
        client = self._base if timeout is None else self._base.prepare(timeout=timeout)
        return self._call(client, context, "ping", arg=arg)

    def close(self) -> None:
        self._transport.cleanup()

    def _call(self, client: Any, context: Context, method: str, /, **arguments: Any) -> Any:
        values = context.to_dict() if isinstance(context, RequestContext) else dict(context or {})
        values["request_id"] = values.get("request_id") or generate_request_id()
        with self._our_errors():
            if not self._broker_seen:
                reach_broker(self._base)  # If the broker is down, a first call waits for ever.
                self._broker_seen = True
            for _ in range(_TURNS):
                try:
                    return client.call(values, method, **arguments)
                except (oslo_messaging.RemoteError, TypeError) as error:
                    if not _is_from_nova(error):
                        raise
        raise exceptions.Unavailable(
            f"another scheduler on topic {self._target.topic}, such as nova-scheduler, "
            f"took the call {_TURNS} times, and cannot serve it"
        )

    @contextlib.contextmanager
    def _our_errors(self) -> Iterator[None]:
        """Convert remote errors and the broker's failures to the classes in ``exceptions``."""
        try:
            yield
        except exceptions.SchedulerError as remote:
            # oslo.messaging hands over a subclass whose text ends in a traceback.
            kind = getattr(exceptions, type(remote).__name__.removesuffix("_Remote"))
            raise kind(*remote.args, **remote.kwargs) from None
        except oslo_messaging.MessagingTimeout as error:
            raise exceptions.Unavailable(
                f"no scheduler answered in time on topic {self._target.topic} at {self._broker}"
            ) from error
        except BROKER_ERRORS as error:
            raise exceptions.Unavailable(f"the broker at {self._broker} failed: {error}") from error


def reach_broker(client: Any) -> None:
    """Fail at once unless the broker takes a cast. It is for no server, so it troubles none."""
    client.prepare(retry=0, server=_NO_SERVER).cast({}, "ping")


def _is_from_nova(error: Exception) -> bool:
    """Return whether an error says that nova-scheduler took one of our calls, and did nothing."""
    if isinstance(error, oslo_messaging.RemoteError):
        return bool(error.exc_type == "UnsupportedVersion")
    return "unexpected keyword argument 'dry_run'" in str(error)


def _broker_addresses(conf: cfg.ConfigOpts, url: str | None) -> str:
    """Return the brokers' hosts and ports for an error message, without their passwords."""
    is_parsed = isinstance(url, oslo_messaging.TransportURL)
    parsed: Any = url if is_parsed else oslo_messaging.TransportURL.parse(conf, url)
    addresses = [f"{host.hostname}:{host.port or 5672}" for host in parsed.hosts]
    return ", ".join(addresses) or "localhost:5672"


def _given(**arguments: Any) -> dict[str, Any]:
    """Return only the arguments in use, as an older service refuses any that it does not know."""
    return {name: value for name, value in arguments.items() if value}


def open_transport(conf: cfg.ConfigOpts, url: str | None = None) -> Any:
    """Return the RPC transport for ``url``, or by default for the ``transport_url`` option."""
    try:
        transport = oslo_messaging.get_rpc_transport(conf, url, [exceptions.__name__])
    except (oslo_messaging.InvalidTransportURL, oslo_messaging.DriverLoadFailure, ValueError):
        # Hide the original error, which may quote the URL with its password.
        raise exceptions.InvalidConfiguration(
            "transport_url is not valid: it should read rabbit://user:password@host:5672/vhost"
        ) from None
    if _RABBIT in conf and conf[_RABBIT].use_queue_manager and not _has_lock_path():
        conf.set_override("use_queue_manager", False, _RABBIT)  # Random names need no lock.
        return open_transport(conf, url)
    return transport


def _has_lock_path() -> bool:
    """Return whether the queue manager will find its lock. It looks only in the global options."""
    return "oslo_concurrency" in cfg.CONF and bool(cfg.CONF.oslo_concurrency.lock_path)


def make_up_uuids(request: Any, fresh: Callable[[], object] = uuid.uuid4) -> list[str] | None:
    """Return a uuid for each instance of a plain request, keeping those that its parts give.

    Return ``None`` if the request has its own ``instance_uuids``. Also return ``None`` if it is
    malformed or too large, so that the service can say what is wrong with it.
    """
    uuids: list[str] = []
    try:
        if request.get("instance_uuids"):
            return None
        for part in request.get("parts") or [{}]:
            count = int(float({**request, **part}.get("num_instances") or 1))
            if len(uuids) + count > _MOST_MADE_UP_UUIDS:
                return None
            uuids += part.get("instance_uuids") or [str(fresh()) for _ in range(count)]
    except (AttributeError, TypeError, ValueError, OverflowError):
        return None
    return uuids
