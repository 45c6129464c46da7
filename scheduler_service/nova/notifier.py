"""Announces each of Nova's requests, as nova-scheduler does."""

from collections.abc import Callable, Mapping
from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_context.context import RequestContext

from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.settings import Settings
from scheduler_service.nova.wire import notifications

_OF_THE_CONTEXT = ("request_id", "global_request_id", "user_id", "project_id", "roles", "is_admin")


class _Serializer(oslo_messaging.NoOpSerializer):  # type: ignore[misc]
    def serialize_context(self, context: RequestContext) -> dict[str, Any]:
        return context.to_dict() | {"user_id": context.user_id}


class Notifier:
    """Sends Nova's notifications. It sends nothing unless backend = nova and a driver is set."""

    def __init__(
        self, conf: cfg.ConfigOpts | None = None, settings: Settings | None = None
    ) -> None:
        self._channels: list[tuple[Any, Callable[[Any], Any]]] = []
        if not (conf and settings and settings.backend == "nova"):
            return
        if not set(conf.oslo_messaging_notifications.driver) - {"noop", ""}:
            return
        try:
            transport = oslo_messaging.get_notification_transport(conf)
        except (oslo_messaging.InvalidTransportURL, oslo_messaging.DriverLoadFailure, ValueError):
            raise InvalidConfiguration(
                "[oslo_messaging_notifications] transport_url is not valid"
            ) from None
        if settings.notification_format != "versioned":
            publisher = f"scheduler.{settings.host}"
            channel = oslo_messaging.Notifier(transport, publisher, serializer=_Serializer())
            self._channels.append((channel, notifications.legacy))
        if settings.notification_format != "unversioned":
            channel = oslo_messaging.Notifier(
                transport,
                f"nova-scheduler:{settings.host}",
                serializer=_Serializer(),
                topics=list(settings.versioned_notifications_topics),
            )
            self._channels.append((channel, notifications.versioned))

    @property
    def is_on(self) -> bool:
        return bool(self._channels)

    def selecting(self, phase: str, context: Mapping[str, Any], spec: Any) -> None:
        """Send ``scheduler.select_destinations.<phase>`` for a request spec."""
        for channel, payload_of in self._channels:
            said = {name: context[name] for name in _OF_THE_CONTEXT if name in context}
            event = f"scheduler.select_destinations.{phase}"
            channel.info(RequestContext(**said, overwrite=False), event, payload_of(spec))
