"""The read-only page. Each view calls the manager, and gives its JSON to a template.

Every view is one step below the root, and takes its subject from the query, as in
``host?name=c1``. Links can then be relative, so the page also works under a proxy's prefix.
"""

from pathlib import Path

from litestar import Router
from litestar.exceptions import NotAuthorizedException
from litestar.static_files import create_static_files_router

from scheduler_service.daemon.http.page import (
    audit,
    capacity,
    decisions,
    fleet,
    plans,
    rendering,
    signing_in,
)


def router() -> Router:
    views = Router(
        "/",
        route_handlers=[*fleet.VIEWS, *decisions.VIEWS, capacity.view, audit.view, plans.view],
        guards=[signing_in.require_reader],
    )
    static = create_static_files_router("/static", [Path(__file__).parent / "static"])
    return Router(
        "/",
        route_handlers=[views, static, signing_in.sign_in, signing_in.sign_out],
        exception_handlers={NotAuthorizedException: signing_in.ask, Exception: rendering.failure},
        response_headers=rendering.HEADERS,
        include_in_schema=False,
    )
