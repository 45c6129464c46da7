"""Generates the OpenAPI description from the routes, and from the types that check their input.

Litestar would describe only a body that it decodes itself. Ours are decoded in ``formats``, so that
every way in accepts the same documents and gives the same errors. So msgspec makes the schemas.
"""

import inspect
import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from importlib import metadata
from typing import Any

import msgspec

from scheduler_service.daemon.http import problems
from scheduler_service.daemon.http.api.replies import Problem
from scheduler_service.daemon.http.api.route import PREFIX, REQUEST_ID, RequestId, Route
from scheduler_service.formats.schema import Flag, Name

_JSON = "application/json"
_PATH_NAME = re.compile(r"\{(\w+)\}")
_REPEATS = "Names the decision in `explain` and in the log. Repeating a call with it is safe."
# JSON Schema has JavaScript's regular expressions, which spell these parts otherwise.
_RESPELT = {r"\A": "^", r"\Z": "$", r"[^\ud800-\udfff]": r"[\s\S]", r"\ud800-\udfff": ""}


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    kinds = {Name, RequestId, Problem}
    kinds |= {kind for r in routes for kind in (r.body, r.query, *r.replies.values()) if kind}
    references, components = msgspec.json.schema_components(
        ordered := list(kinds),
        schema_hook={Flag: {"type": "boolean"}}.__getitem__,  # type: ignore[arg-type]
        ref_template="#/components/schemas/{name}",
    )
    schemas = dict(zip(ordered, references, strict=True))
    queries = {kind: components.pop(kind.__name__) for kind in {route.query for route in routes}}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        operation = _operation(route, schemas, queries[route.query]["properties"])
        paths.setdefault(PREFIX + route.path, {})[route.method.lower()] = operation
    description = {
        "openapi": "3.1.0",
        "info": {"title": "scheduler_service", "version": metadata.version("scheduler_service")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": dict(sorted(components.items())),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
    return _respelt(description)


def _operation(
    route: Route, schemas: Mapping[Any, Any], query: Mapping[str, Any]
) -> dict[str, Any]:
    names = _PATH_NAME.findall(route.path)
    parameters = [
        *({"name": n, "in": "path", "required": True, "schema": schemas[Name]} for n in names),
        *({"name": n, "in": "query", "schema": _never_null(s)} for n, s in query.items()),
        {"name": REQUEST_ID, "in": "header", "description": _REPEATS, "schema": schemas[RequestId]},
    ]
    errors = [400, 401, 422, 500, 503]
    errors += [403] * (route.method != "GET") + [404] * bool(names) + [413] * bool(route.body)
    replies = dict.fromkeys(errors, Problem) | dict(route.replies)
    operation: dict[str, Any] = {
        "operationId": route.name,
        "summary": inspect.getdoc(route.serve),
        "parameters": parameters,
        "responses": {str(n): _response(n, schemas[replies[n]]) for n in sorted(replies)},
    }
    if route.body:
        content = {"schema": schemas[route.body], "example": route.example}
        operation["requestBody"] = {"required": True, "content": {_JSON: content}}
    return operation


def _never_null(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """A query cannot say null, so an optional parameter is only ever left out."""
    return next((each for each in schema.get("anyOf", ()) if each != {"type": "null"}), schema)


def _response(status: int, schema: Any) -> dict[str, Any]:
    content = {_JSON if status < 400 else problems.MEDIA_TYPE: {"schema": schema}}
    response: dict[str, Any] = {"description": HTTPStatus(status).phrase, "content": content}
    if status == 503:
        response["headers"] = {"Retry-After": {"required": True, "schema": {"type": "integer"}}}
    return response


def _respelt(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _respelt(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_respelt, value))
    if key == "pattern":
        for pythons, javascripts in _RESPELT.items():
            value = value.replace(pythons, javascripts)
    return value
