"""The requests that a cloud makes, as its flavors and its stored request specs show them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec import structs

from scheduler_service.backends.sql.database import CHUNK
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats.named_flavors import NamedFlavor
from scheduler_service.model import pinning
from scheduler_service.model.request import NovaSpec, Part, Request
from scheduler_service.model.settings import Settings
from scheduler_service.nova.api_database import ApiDatabase
from scheduler_service.nova.wire import objects, spec
from scheduler_service.nova.wire.objects import read
from scheduler_service.rules import guests

_SIZES = ("vcpus", "memory_mb", "root_gb", "ephemeral_gb", "swap")
_FLAVORS = sa.text(f"SELECT id, flavorid, name, {', '.join(_SIZES)} FROM flavors ORDER BY name")
_EXTRA_SPECS = sa.table("flavor_extra_specs", *map(sa.column, ("flavor_id", "key", "value")))
_SPECS = sa.text(
    f"SELECT id, instance_uuid, spec FROM request_specs WHERE id < :before "
    f"ORDER BY id DESC LIMIT {CHUNK}"
)


class Flavor(NamedTuple):
    name: str
    id: str
    fields: dict[str, Any]  # These are the fields of Nova's object.


def flavors(api: ApiDatabase) -> Iterator[Flavor]:
    specs: dict[int, dict[str, str]] = defaultdict(dict)
    for number, key, value in api.rows(_EXTRA_SPECS.select()):
        specs[number][key] = value or ""
    for number, flavor_id, name, *sizes in api.rows(_FLAVORS):
        fields = dict(zip(_SIZES, sizes, strict=True), name=name, extra_specs=specs[number])
        yield Flavor(name, flavor_id, fields)


def named(api: ApiDatabase, name: str) -> NamedFlavor | None:
    for flavor in (each for each in flavors(api) if each.name == name):
        sizes = spec.amounts(read(flavor.fields, objects.Flavor, name), volume_backed=False)
        return NamedFlavor(+Counter(sizes), flavor.fields["extra_specs"])
    return None


def stored_specs(api: ApiDatabase) -> Iterator[tuple[str, str]]:
    """Yield each instance's uuid and request spec, newest first."""
    before = 2**63 - 1
    while page := api.rows(_SPECS, before=before):
        yield from ((uuid, text) for _, uuid, text in page)
        before = page[-1].id


def of_flavor(flavor: Flavor, settings: Settings) -> Request:
    """Return a dry run for one instance of a flavor, with the hardware that Nova would add."""
    request = spec.decode({"flavor": flavor.fields}, None, settings, dry_run=True)
    [part] = request.parts
    needs = guests.described(part.resources, part.requirements, settings)
    part = structs.replace(
        part, requirements=needs, resources=pinning.preferred(part.resources, needs)
    )
    return structs.replace(request, parts=(part,))


def of_stored_spec(text: str, settings: Settings) -> Request:
    """Return a dry run for another instance like one that Nova has stored.

    Its group, hints, ports and named hosts are left out, as they were for that instance alone.
    """
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise InvalidRequest("the request spec is not JSON") from None
    request = spec.decode(document, None, settings, dry_run=True)
    [part] = request.parts
    alike = Part(
        part.resources,
        project_id=part.project_id,
        requirements=part.requirements,
        unsupported=part.unsupported,
        request_groups=part.request_groups,
        same_subtree=part.same_subtree,
    )
    nova = request.nova and NovaSpec(flavor_sizes=request.nova.flavor_sizes)
    return Request((alike,), dry_run=True, nova=nova)
