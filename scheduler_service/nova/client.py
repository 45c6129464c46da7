"""Calls to one of a cloud's HTTP APIs, through keystoneauth."""

from typing import Any

import msgspec
from keystoneauth1 import exceptions, loading
from oslo_config import cfg

from scheduler_service.exceptions import InvalidConfiguration, SchedulerError, Unavailable
from scheduler_service.nova.options import BAD_REFERENCE

_SECONDS = 60  # This is the default for the option ``timeout``.
# One of a service's servers may fail while the others work, so a read is tried again.
_SERVER_ERRORS = [500, 502, 503, 504]
_READ_RETRIES = 2
_RETRY_SECONDS = 0.1


class ServerError(Unavailable):
    """A service, or a proxy in front of it, answered that it had failed."""

    @property
    def status(self) -> int:
        return int(self.kwargs["status"])


class ServiceClient:
    """Calls a service with its options from nova.conf, and raises our errors for its failures.

    The options are in the group that has the service's name, as ``[placement]`` has Placement's.
    """

    name: str
    service_type: str  # Keystone's catalogue lists the service under this type.
    needed_by: str  # This is the setting that makes us call the service.

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._group = group = self.name.lower()
        if group not in conf:
            loading.register_auth_conf_options(conf, group)
            loading.register_session_conf_options(conf, group)
            loading.register_adapter_conf_options(conf, group, include_deprecated=False)
            conf.set_default("timeout", _SECONDS, group)  # Or else Keystone is awaited for ever.
            conf.set_default("service_type", self.service_type, group)
            conf.set_default("valid_interfaces", ["internal", "public"], group)
        try:
            auth = loading.load_auth_from_conf_options(conf, group)
            if auth is None:
                raise InvalidConfiguration(
                    f"[{group}] auth_type: {self.needed_by} needs it, as in nova.conf"
                )
            session = loading.load_session_from_conf_options(
                conf, group, auth=auth, app_name="scheduler-service"
            )
            self._adapter = loading.load_adapter_from_conf_options(conf, group, session=session)
        except (cfg.NoSuchOptError, RecursionError):
            raise InvalidConfiguration(f"[{group}]: {BAD_REFERENCE}") from None
        except (exceptions.ClientException, cfg.Error, TypeError) as error:
            raise InvalidConfiguration(f"[{group}]: {error}") from None
        self._seconds = conf[group].timeout or _SECONDS

    def _rejection(self, status: int, body: Any) -> SchedulerError | None:
        """Return the error for an answer that blames the call itself, or None for any other."""
        raise NotImplementedError

    def _field(self, body: Any, name: str, kind: Any) -> Any:
        """Return one member of an answer, as the type ``kind``."""
        try:
            return msgspec.convert(msgspec.convert(body, dict).get(name), kind)
        except msgspec.ValidationError as error:
            raise Unavailable(
                f"{self.name} answered, but not in its own form: {name}: {error}"
            ) from None

    def _call(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        seconds: float | None = None,
        **options: Any,
    ) -> Any:
        advice = f"; check the credentials in [{self._group}]"
        try:
            response = self._adapter.request(
                path,
                method,
                headers=headers | {"Accept": "application/json"},
                raise_exc=False,
                log=False,
                connect_retries=int(method == "GET"),  # An idle connection may have been closed.
                status_code_retries=_READ_RETRIES * (method == "GET"),
                retriable_status_codes=_SERVER_ERRORS,
                status_code_retry_delay=_RETRY_SECONDS,
                timeout=seconds or self._seconds,
                **options,
            )
        except exceptions.Unauthorized:
            raise Unavailable(
                f"Keystone gave no token for {self.name}{advice}", service="Keystone"
            ) from None
        except (exceptions.ClientException, OSError) as error:
            raise Unavailable(
                f"{self.name} cannot be reached: {error}", service=self.name
            ) from None
        status = response.status_code
        failure = f"{self.name} answered {status} {response.reason} to {path}"
        if status in (401, 403):
            raise Unavailable(failure + advice, service=self.name)
        if status in _SERVER_ERRORS:
            raise ServerError(failure, service=self.name, status=status)
        try:
            is_empty = status == 204 or (method == "POST" and not response.content)
            body: Any = None if is_empty else response.json()
            rejection = self._rejection(status, body)
        except (ValueError, TypeError, LookupError):
            raise Unavailable(f"{self.name} answered {status}, but not in its own form") from None
        if status >= 300:
            raise rejection or Unavailable(failure)
        return body
