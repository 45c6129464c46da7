"""Fills in the templates, which escape all that they are given."""

from typing import Any
from urllib.parse import urlencode

import jinja2
from litestar import MediaType, Request, Response

from scheduler_service.daemon.http import problems
from scheduler_service.daemon.http.page import figures
from scheduler_service.formats.views import timestamp

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def link(view: str, /, **query: Any) -> str:
    """Return a view's relative address, leaving out the empty parts of the query."""
    given = urlencode({key: value for key, value in query.items() if value})
    return f"./{view}?{given}" if given else f"./{view}"


def address_of(request: Request[Any, Any, Any]) -> str:
    """Return the view and the query that were asked for, as in ``host?name=c1``."""
    view, query = request.url.path.strip("/"), request.scope["query_string"].decode("latin-1")
    return f"{view}?{query}" if query else view


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    extensions=["jinja2.ext.do"],
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["link"] = link
_TEMPLATES.filters |= figures.FILTERS


def page(
    request: Request[Any, Any, Any], template: str, status: int = 200, /, **context: Any
) -> Response[str]:
    now = timestamp(request.app.state.manager.now())
    text = _TEMPLATES.get_template(f"{template}.html").render(context, now=now)
    # The router adds no headers to the reply for an error, so they are added here too.
    headers = {**HEADERS, "Cache-Control": "no-store"}
    return Response(text, status_code=status, media_type=MediaType.HTML, headers=headers)


def failure(request: Request[Any, Any, Any], error: Exception) -> Response[str]:
    """Show the problem that the API would have replied with."""
    problem = problems.reply(request, error).content
    return page(request, "failure", problems.status_of(error), problem=problem)
