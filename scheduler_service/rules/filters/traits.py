"""Traits: those that a request names, and those that its flavor and image imply. Always on."""

import re
from collections.abc import Iterator

import os_traits
from msgspec import structs

from scheduler_service.model.caches import memoized
from scheduler_service.model.reason import Reason
from scheduler_service.model.request import Requirements
from scheduler_service.model.settings import Settings
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.shapes import Constraint, Mask

_TRAIT_KEY = re.compile(r"trait[\w-]{0,64}:(.*)")
_STANDARD = frozenset(os_traits.get_traits())

# For image_metadata_prefilter: the start of the trait that each property's value completes.
_DEVICE_TRAITS = {
    "hw_cdrom_bus": "COMPUTE_STORAGE_BUS",
    "hw_disk_bus": "COMPUTE_STORAGE_BUS",
    "hw_video_model": "COMPUTE_GRAPHICS_MODEL",
    "hw_vif_model": "COMPUTE_NET_VIF_MODEL",
    "hw_architecture": "HW_ARCH",
    "hw_emulation_architecture": "COMPUTE_ARCH",
    "hw_viommu_model": "COMPUTE_VIOMMU",
}

# The trait that a feature's value calls for.
_FEATURE_TRAITS = {
    ("os:secure_boot", "required"): "COMPUTE_SECURITY_UEFI_SECURE_BOOT",
    ("hw:maxphysaddr_mode", "passthrough"): "COMPUTE_ADDRESS_SPACE_PASSTHROUGH",
    ("hw:maxphysaddr_mode", "emulate"): "COMPUTE_ADDRESS_SPACE_EMULATED",
    ("hw:pci_numa_affinity_policy", "socket"): "COMPUTE_SOCKET_PCI_NUMA_AFFINITY",
    ("hw:cpu_thread_policy", "require"): "HW_CPU_HYPERTHREADING",
}

# The traits that nova-compute has reported only since a release after 29, with how the names of
# each one's family start. Until that release, Nova did not require the trait.
_TPM_MODELS = ("COMPUTE_SECURITY_TPM_TIS", "COMPUTE_SECURITY_TPM_CRB")
_RECENT_TRAITS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_TPM_MODELS, _TPM_MODELS),  # Nova 31
    "COMPUTE_SOUND_MODEL_VIRTIO": ("COMPUTE_SOUND_MODEL_",),  # Nova 32
    "COMPUTE_SECURITY_TPM_SECRET_SECURITY_USER": ("COMPUTE_SECURITY_TPM_SECRET_",),  # Nova 33
}


def traits(context: RuleContext) -> Iterator[Constraint]:
    column, needs = context.fleet["traits"], context.part.requirements
    required, forbidden = demanded(without_thread_policy(needs) if needs.hardware else needs)
    required |= host_features(needs, context.settings)
    recent = recently_implied(needs, context.settings)
    # Placement's offers allow for all other traits, and it knows which provider must have each.
    if context.findings.offered is not None:
        required, forbidden = recent, frozenset()
    required -= {t for t in recent if not column.where(_reports, _RECENT_TRAITS[t]).any()}
    if required or forbidden:
        yield Mask(
            "traits",
            column.where(_has_right_traits, required, forbidden),
            lambda row: _wrong_traits(column[row], required, forbidden),
        )


def without_thread_policy(needs: Requirements) -> Requirements:
    """The fit judges threads by a host's cores, which say more than the trait for them does."""
    if not (needs.hardware and needs.hardware.cells):
        return needs
    specs, image = (
        tuple(pair for pair in table or () if not pair[0].endswith("cpu_thread_policy"))
        for table in (needs.extra_specs, needs.image_properties)
    )
    return structs.replace(needs, extra_specs=specs, image_properties=image)


def recently_implied(needs: Requirements, settings: Settings) -> frozenset[str]:
    """Return the traits that a request only implies, and that an older cloud's hosts never report.

    Such a trait is required only once some host reports a trait of its family.
    """
    if settings.backend != "nova":
        return frozenset()
    implied = (demanded(needs)[0] | host_features(needs, settings)) & _RECENT_TRAITS.keys()
    if not implied:
        return frozenset()
    keys = (key for key, _ in (*(needs.extra_specs or ()), *(needs.image_properties or ())))
    named = {match[1] for key in keys if (match := _TRAIT_KEY.fullmatch(key))}
    return frozenset(implied - named - {*(needs.required_traits or ())})


def _reports(held: tuple[str, ...], family: tuple[str, ...]) -> bool:
    return any(trait.startswith(family) for trait in held)


def _has_right_traits(
    held: tuple[str, ...], required: frozenset[str], forbidden: frozenset[str]
) -> bool:
    return required.issubset(held) and forbidden.isdisjoint(held)


def _wrong_traits(
    held: tuple[str, ...], required: frozenset[str], forbidden: frozenset[str]
) -> Reason:
    unwanted = [trait for trait in held if trait in forbidden]
    return Reason("traits", {"missing": sorted(required.difference(held)), "forbidden": unwanted})


@memoized
def demanded(needs: Requirements) -> tuple[frozenset[str], frozenset[str]]:
    """Return the required and forbidden traits. Only these can open an isolated aggregate."""
    named = {
        "required": set(needs.required_traits or ()),
        "forbidden": set(needs.forbidden_traits or ()),
    }
    for key, value in needs.extra_specs or ():
        if (match := _TRAIT_KEY.fullmatch(key)) and value in named:
            named[value].add(match[1])
    required = named["required"]
    for key, value in needs.image_properties or ():
        if key.startswith("trait:") and value == "required":
            required.add(key.removeprefix("trait:"))

    required.update(t for (key, value), t in _FEATURE_TRAITS.items() if needs.feature(key) == value)
    if needs.feature("hw:cpu_thread_policy") == "isolate":
        named["forbidden"].add("HW_CPU_HYPERTHREADING")
    if version := needs.feature("hw:tpm_version"):
        model = needs.feature("hw:tpm_model") or "tpm-tis"
        required |= {_trait("COMPUTE_SECURITY_TPM", version), _trait("COMPUTE_SECURITY", model)}
    if needs.enables("hw:mem_encryption"):
        required.add(_trait("HW_CPU_X86", needs.feature("hw:mem_encryption_model") or "amd-sev"))
    if needs.enables("hw:firmware_stateless") and needs.feature("hw:firmware_type") == "uefi":
        required.add("COMPUTE_SECURITY_STATELESS_FIRMWARE")
    return frozenset(required), frozenset(named["forbidden"])


def host_features(needs: Requirements, settings: Settings) -> frozenset[str]:
    """Return the traits that Nova's pre-filters add to a request."""
    return _host_features(
        needs, settings.query_placement_for_image_type_support, settings.image_metadata_prefilter
    )


@memoized
def _host_features(needs: Requirements, image_type: bool, devices: bool) -> frozenset[str]:
    required = set()
    if needs.feature("accel:device_profile"):
        required.add("COMPUTE_ACCELERATORS")
    if needs.enables("hw:virtio_packed_ring"):
        required.add("COMPUTE_NET_VIRTIO_PACKED")
    if needs.enables("hw:ephemeral_encryption"):
        required.add("COMPUTE_EPHEMERAL_ENCRYPTION")
        if cipher := needs.feature("hw:ephemeral_encryption_format"):
            required.add(_trait("COMPUTE_EPHEMERAL_ENCRYPTION", cipher))
    if needs.feature("hw:sound_model") == "virtio":
        required.add("COMPUTE_SOUND_MODEL_VIRTIO")
    if needs.feature("hw:tpm_version"):
        security = needs.feature("hw:tpm_secret_security") or "user"
        required.add(_trait("COMPUTE_SECURITY_TPM_SECRET_SECURITY", security))

    image = dict(needs.image_properties or ())
    if image_type and "disk_format" in image:
        required |= {_trait("COMPUTE_IMAGE_TYPE", image["disk_format"])} & _STANDARD
    models = {_trait(start, image[key]) for key, start in _DEVICE_TRAITS.items() if key in image}
    if devices and models <= _STANDARD:  # Nova drops them all if one has no trait.
        required |= models
    return frozenset(required)


def _trait(start: str, value: str) -> str:
    return f"{start}_{re.sub('[-.]', '_', value).upper()}"
