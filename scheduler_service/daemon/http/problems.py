"""Turns every error into a reply of the type ``application/problem+json``, as in RFC 9457."""

from http import HTTPStatus
from typing import Any

from litestar import Request, Response
from litestar.exceptions import HTTPException
from oslo_log import log

from scheduler_service.daemon.calls import public_class
from scheduler_service.exceptions import (
    InvalidRequest,
    NoValidHost,
    SchedulerError,
    SolverTimeout,
    Unavailable,
)
from scheduler_service.model.edits import NotFound

LOG = log.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_RETRY_SECONDS = 2
_STATUSES = {
    NotFound: 404,
    InvalidRequest: 422,
    NoValidHost: 409,
    Unavailable: 503,
    SolverTimeout: 503,
}


def status_of(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    return next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)


def reply(request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    status, headers, more = status_of(error), {}, {}
    if isinstance(error, NotFound) and not request.path_params:
        status = 422  # The path is right, and it is the body or the query that names nothing.
    if isinstance(error, SchedulerError):
        detail, more = str(error), {"error": public_class(error).__name__, **error.kwargs}
    elif isinstance(error, HTTPException):
        detail, headers = error.detail, dict(error.headers or {})
    else:
        LOG.error("A request over HTTP failed", exc_info=error)
        detail = "the request failed unexpectedly, and the daemon's log says why"
    if status == 503:
        headers["Retry-After"] = str(_RETRY_SECONDS)
    title = HTTPStatus(status).phrase
    problem = {"type": "about:blank", "status": status, "title": title, "detail": detail, **more}
    return Response(problem, status_code=status, headers=headers, media_type=MEDIA_TYPE)
