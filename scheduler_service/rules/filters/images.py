"""Rules on the image that an instance boots."""

import json
from collections.abc import Iterator

from oslo_utils import versionutils

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Metadata
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.filters.hosts import hosts_named
from scheduler_service.rules.shapes import Constraint, Mask

_CAUSE = "image_properties"
_CANONICAL = {
    **dict.fromkeys(["i386", "i486", "i586", "x86_32", "x86_32p"], "i686"),
    "amd64": "x86_64",
    "xapi": "xen",
    "pv": "xen",
    "hv": "hvm",
}


def properties(image: Metadata | None) -> list[tuple[str, str]]:
    """Return an image's properties, without the id and disk format that are stored with them."""
    return [(key, value) for key, value in image or () if key not in ("id", "disk_format")]


def runnable(context: RuleContext) -> Iterator[Constraint]:
    fleet, image = context.fleet, dict(context.part.requirements.image_properties or ())
    mode = image.get("hw_vm_mode", "").lower()
    names = (
        image.get("hw_architecture", context.settings.image_properties_default_architecture),
        image.get("img_hv_type"),
        "hvm" if mode == "baremetal" else mode,
    )
    wanted = tuple(_CANONICAL.get(name.lower(), name.lower()) for name in names if name)
    if not wanted:  # Nova then checks nothing else either.
        return
    allowed = fleet["supported_instances"].where(_supports, wanted)
    yield Mask(_CAUSE, allowed, Reason("guest_type", {"wanted": list(wanted)}))
    try:
        if versions := image.get("img_hv_requested_version"):
            allowed = fleet["hypervisor_version"].where(_is_version, versions)
            yield Mask(_CAUSE, allowed, Reason("hypervisor_version"))
        if bits := int(image.get("hw_maxphysaddr_bits", 0)):
            allowed = fleet["cpu_info"].where(_addresses, bits)
            yield Mask(_CAUSE, allowed, Reason("address_bits", {"bits": bits}))
    except ValueError:
        raise InvalidRequest(
            "the image property img_hv_requested_version or hw_maxphysaddr_bits is malformed"
        ) from None


def _supports(triples: tuple[tuple[str, str, str], ...], wanted: tuple[str, ...]) -> bool:
    return any(set(wanted) <= set(map(str.lower, triple)) for triple in triples)


def _is_version(version: int | None, predicate: str) -> bool:
    test = versionutils.VersionPredicate(predicate)
    return not version or test.satisfied_by(versionutils.convert_version_to_str(version))


def _addresses(cpu_info: str, bits: int) -> bool:
    reported = json.loads(cpu_info).get("maxphysaddr")
    has = reported.get("bits") if isinstance(reported, dict) else None
    return not (has and isinstance(has, int)) or has >= bits


def isolated(context: RuleContext) -> Iterator[Constraint]:
    settings = context.settings
    image = dict(context.part.requirements.image_properties or ()).get("id")
    hosts = hosts_named(context.fleet, settings.isolated_hosts)
    if image in settings.isolated_images:
        yield Mask("isolated_hosts", hosts, Reason("not_isolated"))
    elif settings.restrict_isolated_hosts_to_isolated_images:
        yield Mask("isolated_hosts", ~hosts, Reason("kept_for_isolated_images"))
