"""The routes that list records, a page at a time."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

import msgspec

from scheduler_service.daemon.http.api import replies
from scheduler_service.daemon.http.api.route import PREFIX, Call, Route
from scheduler_service.formats import lists
from scheduler_service.formats.lists import Page, PageQuery
from scheduler_service.manager import Manager


def _route(
    name: str,
    order: str,
    query: type[PageQuery],
    entry: Any,
    fetch: Callable[[Manager, Any], Page],
    is_long: bool = False,
) -> Route:
    def serve(call: Call) -> dict[str, Any]:
        entries, cursor = fetch(call.manager, call.query)
        return {name: entries, "next": cursor and _address(name, call.query, cursor)}

    serve.__name__, serve.__doc__ = f"list_{name}", f"List the {name} that match, {order}."
    reply = replies.page_of(name, entry)
    return Route("GET", f"/{name}", serve, {200: reply}, query=query, is_long=is_long)


def _address(name: str, query: PageQuery, cursor: str) -> str:
    """Return the path and the query of the page that follows."""
    given = {key: value for key, value in msgspec.to_builtins(query).items() if value is not None}
    return f"{PREFIX}/{name}?{urlencode(given | {'after': cursor})}"


ROUTES = [
    _route("hosts", "by name", lists.HostQuery, replies.Host, Manager.host_page),
    _route("claims", "by host", lists.ClaimQuery, replies.Claim, Manager.claim_page),
    _route(
        "decisions", "newest first", lists.DecisionQuery, replies.Decision, Manager.decision_page
    ),
    _route(
        "aggregates", "by name", lists.AggregateQuery, replies.Aggregate, Manager.aggregate_page
    ),
    _route("groups", "by id", lists.GroupQuery, replies.Group, Manager.group_page, is_long=True),
]
