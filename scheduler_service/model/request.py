"""What a caller asks for."""

from collections import Counter
from typing import Literal

from msgspec import Struct, structs

from scheduler_service.model import secrets
from scheduler_service.model.group import Group
from scheduler_service.model.hardware import DeviceRequest, HardwareRequest
from scheduler_service.model.hints import HINTS, STAY_HINT
from scheduler_service.model.values import YES, Metadata, Resources, by_class

Objective = Literal["weights", "fewest_hosts"]


class Requirements(Struct, frozen=True, omit_defaults=True, gc=False):
    """What an instance needs of any host that it runs on. A field that was not given is None."""

    availability_zone: str | None = None
    flavor_name: str | None = None
    required_traits: tuple[str, ...] | None = None
    forbidden_traits: tuple[str, ...] | None = None
    extra_specs: Metadata | None = None
    image_properties: Metadata | None = None
    devices: tuple[DeviceRequest, ...] | None = None
    # All that the fields above, and the instance's size, ask of a host's cells and devices.
    hardware: HardwareRequest | None = None

    def over(self, earlier: "Requirements") -> "Requirements":
        """Return these requirements, with the earlier ones filling the fields not given."""
        said = {name: value for name, value in structs.asdict(self).items() if value is not None}
        return structs.replace(earlier, **said)

    def feature(self, key: str) -> str | None:
        """Return an extra spec such as ``hw:pmu``, or else the image property ``hw_pmu``."""
        from_image = dict(self.image_properties or ()).get(key.replace(":", "_"))
        return dict(self.extra_specs or ()).get(key, from_image)

    def enables(self, key: str) -> bool:
        return (self.feature(key) or "").strip().lower() in YES

    def storable(self) -> "Requirements":
        """Return these requirements with any value that may be a secret sealed."""
        return structs.replace(
            self,
            extra_specs=secrets.sealed(self.extra_specs),
            image_properties=secrets.sealed(self.image_properties),
        )


class Target(Struct, frozen=True, omit_defaults=True):
    """Where the instances must go. Unlike forcing a host, this skips no filter."""

    host: str | None = None
    node: str | None = None
    cell: str | None = None
    may_leave_cell: bool = False  # If so, the cell is only preferred.
    # The host must be in one aggregate of each of these sets. They are named by uuid.
    aggregates: tuple[tuple[str, ...], ...] = ()
    forbidden_aggregates: tuple[str, ...] = ()


class RequestGroup(Struct, frozen=True, omit_defaults=True):
    """Some of an instance's resources, which must all come from one of Placement's providers."""

    suffix: str
    resources: Resources = ()
    required_traits: tuple[str, ...] = ()
    forbidden_traits: tuple[str, ...] = ()
    aggregates: tuple[tuple[str, ...], ...] = ()  # These are read as in ``Target``.
    forbidden_aggregates: tuple[str, ...] = ()
    in_tree: str | None = None


class Part(Struct, frozen=True, omit_defaults=True):
    """The instances of a request that are identical, and what the caller asked for them."""

    resources: Resources
    count: int = 1
    instance_uuids: tuple[str, ...] = ()  # There is one for each instance, or none at all.
    project_id: str | None = None
    requirements: Requirements = Requirements()
    groups: tuple[Group, ...] = ()
    ignore_hosts: tuple[str, ...] = ()
    force_hosts: tuple[str, ...] = ()
    force_nodes: tuple[str, ...] = ()
    hints: dict[str, tuple[str, ...]] = {}
    unsupported: tuple[str, ...] = ()  # The features that were asked for and cannot be given.
    target: Target | None = None
    mirrored: bool | None = None  # If this is not given, a moving instance stays as it is.
    request_groups: tuple[RequestGroup, ...] = ()  # ``resources`` includes their amounts.
    same_subtree: tuple[tuple[str, ...], ...] = ()  # Sets of those groups, named by suffix.

    @property
    def cell(self) -> str | None:
        """The cell that the instances must stay in, if there is one."""
        return self.target.cell if self.target and not self.target.may_leave_cell else None

    @property
    def prefers_current_host(self) -> bool:
        return any(value.lower() in YES for value in self.hints.get(STAY_HINT, ()))

    @property
    def ungrouped_resources(self) -> Resources:
        left = Counter(dict(self.resources))
        for group in self.request_groups:
            left.subtract(dict(group.resources))
        return by_class(+left)

    def storable(self) -> "Part":
        """Return the part without secrets. The value of an unknown hint may be one too."""
        hints = {name: values if name in HINTS else () for name, values in self.hints.items()}
        hints = self.hints if hints == self.hints else hints  # Parts may share the original.
        return structs.replace(self, requirements=self.requirements.storable(), hints=hints)


class Network(Struct, frozen=True, omit_defaults=True):
    """A network of Neutron's that an instance joins. If a port is named, the port decides which."""

    network_id: str | None = None
    port_id: str | None = None


class NovaSpec(Struct, frozen=True, omit_defaults=True):
    """What one of Nova's request specs says beyond its one part.

    A spec is always complete, so an instance that it moves inherits nothing from its old claim.
    """

    user_id: str | None = None
    rebuild: bool = False  # A rebuild only checks a new image on the present host.
    checks_forced_hosts: bool = False  # Otherwise a forced host skips the optional filters.
    tried: tuple[str, ...] = ()  # The keys of the nodes on which the build has already failed.
    members: tuple[str, ...] = ()  # The members of the instance's group, as Nova lists them.
    member_hosts: tuple[str, ...] = ()
    # When Nova weighs a batch, it subtracts the flavor's sizes rather than what is claimed.
    flavor_sizes: Resources = ()
    has_network_metadata: bool = False  # If so, the reply's limits repeat it.
    networks: tuple[Network, ...] = ()  # These are kept only if routed networks are switched on.
    # The id of each device request, by which an allocation candidate says whose devices it gets.
    pci_request_ids: tuple[str | None, ...] = ()

    def skips_filters(self, part: Part) -> bool:
        """Whether the part forces a host or a node, and so skips the optional filters."""
        return bool(part.force_hosts or part.force_nodes) and not self.checks_forced_hosts


class Request(Struct, frozen=True, omit_defaults=True):
    """A batch of instances, which is placed whole or not at all."""

    parts: tuple[Part, ...]
    dry_run: bool = False
    objective: Objective | None = None
    nova: NovaSpec | None = None

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts)

    @property
    def instance_uuids(self) -> list[str]:
        return [uuid for part in self.parts for uuid in part.instance_uuids]

    @property
    def is_rebuild(self) -> bool:
        return self.nova is not None and self.nova.rebuild

    @property
    def is_dry_run(self) -> bool:
        """Whether the caller only asks what would happen. So does one who names no instance."""
        return self.dry_run or not self.parts[0].instance_uuids

    @property
    def claims(self) -> bool:
        """Whether placing this request holds room for its instances."""
        return not (self.dry_run or self.is_rebuild) and all(p.instance_uuids for p in self.parts)

    def storable(self) -> "Request":
        return structs.replace(self, parts=tuple(part.storable() for part in self.parts))
