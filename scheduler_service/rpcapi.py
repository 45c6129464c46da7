"""The client. It is light: importing it loads neither NumPy, SQLAlchemy nor PuLP."""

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

_MOST_MADE_UP_UUIDS = 100_000  # No service accepts more.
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
        # A default here would be the calling program's own, not the scheduler's.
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
        """For each instance, the host that was claimed and then its alternates."""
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

    def confirm(self, context: Context, instance_uuids: Sequence[str]) -> None:
        self._call(self._fleet, context, "confirm", instance_uuids=instance_uuids)

    def revert(self, context: Context, instance_uuids: Sequence[str]) -> None:
        self._call(self._fleet, context, "revert", instance_uuids=instance_uuids)

    def release(self, context: Context, instance_uuids: Sequence[str]) -> None:
        self._call(self._fleet, context, "release", instance_uuids=instance_uuids)

    def report_build(self, context: Context, instance_uuid: str, succeeded: bool) -> None:
        self._call(
            self._fleet, context, "report_build", instance_uuid=instance_uuid, succeeded=succeeded
        )

    def report_host(
        self,
        context: Context,
        host: Mapping[str, Any],
        complete: bool = False,
        *,
        totals_only: bool = False,
    ) -> None:
        more = _given(totals_only=totals_only)
        self._call(self._fleet, context, "report_host", host=host, complete=complete, **more)

    def heartbeat(self, context: Context, host: str) -> None:
        self._call(self._fleet, context, "heartbeat", host=host)

    def explain(
        self,
        context: Context,
        request_id: str | None = None,
        *,
        instance_uuid: str | None = None,
        host: str | None = None,
    ) -> dict[str, Any]:
        """Of a request or of an instance. With ``host``, also why not there."""
        more = _given(instance_uuid=instance_uuid, host=host)
        return self._call(self._fleet, context, "explain", request_id=request_id, **more)

    def capacity(
        self, context: Context, request: Mapping[str, Any], without: Sequence[str] = ()
    ) -> dict[str, Any]:
        """How many more such instances fit, leaving out the hosts in ``without``."""
        return self._call(self._fleet, context, "capacity", request=request, without=without)

    def status(self, context: Context = None) -> dict[str, Any]:
        return self._call(self._fleet, context, "status")

    def ping(
        self, context: Context = None, arg: Any = None, timeout: float | None = None
    ) -> dict[str, Any]:
        client = self._base if timeout is None else self._base.prepare(timeout=timeout)
        return self._call(client, context, "ping", arg=arg)

    def close(self) -> None:
        self._transport.cleanup()

    def _call(self, client: Any, context: Context, method: str, /, **arguments: Any) -> Any:
        values = context.to_dict() if isinstance(context, RequestContext) else dict(context or {})
        values["request_id"] = values.get("request_id") or generate_request_id()
        with self._our_errors():
            if not self._broker_seen:
                # A first call would wait for the broker for ever; a cast can be told not to.
                self._base.prepare(retry=0).cast(values, "ping")
                self._broker_seen = True
            return client.call(values, method, **arguments)

    @contextlib.contextmanager
    def _our_errors(self) -> Iterator[None]:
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


def _broker_addresses(conf: cfg.ConfigOpts, url: str | None) -> str:
    """Return the brokers' hosts and ports for an error message, without their passwords."""
    is_parsed = isinstance(url, oslo_messaging.TransportURL)
    parsed: Any = url if is_parsed else oslo_messaging.TransportURL.parse(conf, url)
    addresses = [f"{host.hostname}:{host.port or 5672}" for host in parsed.hosts]
    return ", ".join(addresses) or "localhost:5672"


def _given(**arguments: Any) -> dict[str, Any]:
    """An older service refuses an argument that it does not know, so send only those in use."""
    return {name: value for name, value in arguments.items() if value}


def open_transport(conf: cfg.ConfigOpts, url: str | None = None) -> Any:
    try:
        return oslo_messaging.get_rpc_transport(
            conf, url, allowed_remote_exmods=[exceptions.__name__]
        )
    except (oslo_messaging.InvalidTransportURL, oslo_messaging.DriverLoadFailure, ValueError):
        # Their texts may quote the URL, password and all.
        raise exceptions.InvalidConfiguration(
            "transport_url is not valid: it should read rabbit://user:password@host:5672/vhost"
        ) from None


def make_up_uuids(request: Any, fresh: Callable[[], object] = uuid.uuid4) -> list[str] | None:
    """Names for the instances of a plain request, beside any that its parts have.

    The request has not been checked yet. If it is malformed, the service is left to say how.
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
