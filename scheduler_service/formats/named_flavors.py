"""Fills in a plain request from the flavor that it names."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from scheduler_service.exceptions import InvalidRequest


class NamedFlavor(NamedTuple):
    resources: Mapping[str, int]
    extra_specs: Mapping[str, str]


def filled_in(document: Any, look_up: Callable[[str], NamedFlavor | None]) -> Any:
    """Return a request with the sizes and extra specs of its ``flavor_name``, or of its parts'.

    What the request says itself comes first. If it has ``resources``, the name need not be known.
    Anything malformed is left as it is, for the request's decoder to refuse.
    """
    if not isinstance(document, dict):
        return document
    if not isinstance(parts := document.get("parts"), list):
        return document | _of_flavor(document, look_up)
    look_up = functools.cache(look_up)
    filled = [p | _of_flavor(document | p, look_up) if isinstance(p, dict) else p for p in parts]
    return document | {"parts": filled}


def _of_flavor(
    part: dict[str, Any], look_up: Callable[[str], NamedFlavor | None]
) -> dict[str, Any]:
    name, specs = part.get("flavor_name"), part.get("extra_specs") or {}
    if not (isinstance(name, str) and isinstance(specs, dict)):
        return {}
    if flavor := look_up(name):
        resources = part.get("resources") or dict(flavor.resources)
        return {"resources": resources, "extra_specs": {**flavor.extra_specs, **specs}}
    if part.get("resources") or specs:  # An extra spec may ask for resources too.
        return {}
    raise InvalidRequest(
        f"no flavor is named {name}, and the request has no resources of its own "
        "(only a Nova cloud has flavors)"
    )
