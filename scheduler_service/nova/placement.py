"""Placement's HTTP API, through keystoneauth."""

from collections.abc import Sequence
from typing import Any

from keystoneauth1 import exceptions, loading
from oslo_config import cfg

from scheduler_service.exceptions import InvalidConfiguration, SchedulerError, Unavailable
from scheduler_service.nova.wire.replies import PLACEMENT_VERSION

_GROUP = "placement"
_SECONDS = 60  # This is the default for ``[placement] timeout``.

Query = Sequence[tuple[str, str]]


class Rejected(SchedulerError):
    """Placement refused a call with status 400, 404 or 409, and changed nothing."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(f"Placement answered {status}: {detail}")
        self.status, self.code, self.detail = status, code, detail


class PlacementClient:
    """Calls Placement with the ``[placement]`` options, and raises our errors for its failures."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        if _GROUP not in conf:
            loading.register_auth_conf_options(conf, _GROUP)
            loading.register_session_conf_options(conf, _GROUP)
            loading.register_adapter_conf_options(conf, _GROUP, include_deprecated=False)
            conf.set_default("service_type", "placement", _GROUP)
            conf.set_default("valid_interfaces", ["internal", "public"], _GROUP)
        try:
            auth = loading.load_auth_from_conf_options(conf, _GROUP)
            if auth is None:
                raise InvalidConfiguration(
                    "[placement] auth_type: backend = nova needs it, as in nova.conf"
                )
            session = loading.load_session_from_conf_options(
                conf, _GROUP, auth=auth, app_name="scheduler-service"
            )
            self._adapter = loading.load_adapter_from_conf_options(conf, _GROUP, session=session)
        except cfg.NoSuchOptError:  # Its text would quote a piece of the password.
            raise InvalidConfiguration("[placement]: write $$ for a dollar sign") from None
        except (exceptions.ClientException, cfg.Error, TypeError) as error:
            raise InvalidConfiguration(f"[placement]: {error}") from None
        self._seconds = conf[_GROUP].timeout or _SECONDS

    def check(self) -> None:
        self.get("/resource_classes/VCPU")

    def get(self, path: str, query: Query = (), version: str = PLACEMENT_VERSION) -> Any:
        return self._call("GET", path, version, params=list(query), timeout=self._seconds)

    def post(self, path: str, body: Any, more_seconds: float) -> None:
        self._call("POST", path, PLACEMENT_VERSION, json=body, timeout=self._seconds + more_seconds)

    def _call(self, method: str, path: str, version: str, **options: Any) -> Any:
        headers = {"OpenStack-API-Version": f"placement {version}"}
        try:
            response = self._adapter.request(
                path,
                method,
                headers=headers | {"Accept": "application/json"},
                raise_exc=False,
                log=False,
                connect_retries=int(method == "GET"),  # An idle connection may have been closed.
                **options,
            )
        except (exceptions.ClientException, OSError) as error:
            raise Unavailable(f"Placement cannot be reached: {error}") from None
        status = response.status_code
        try:
            body: Any = response.json() if status != 204 else None
            if status in (400, 404, 409):
                [first, *_] = body["errors"]
                raise Rejected(status, first.get("code", ""), " ".join(first["detail"].split()))
        except (ValueError, TypeError, LookupError):
            raise Unavailable(f"Placement answered {status}, but not in its own form") from None
        if status >= 300:
            advice = "; check the credentials in [placement]" if status in (401, 403) else ""
            raise Unavailable(f"Placement answered {status} {response.reason} to {path}{advice}")
        return body
