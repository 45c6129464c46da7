"""What a caller asks for."""

from typing import Literal

from msgspec import Struct, structs

from scheduler_service.model.values import Metadata, Resources

Scope = Literal["host", "rack", "zone"]
Policy = Literal["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]


class Group(Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    policy: Policy
    scope: Scope = "host"
    max_per_domain: int = 1

    @property
    def terms(self) -> str:
        """What all the members of a group must agree on."""
        return f"{self.policy} by {self.scope}"


class Requirements(Struct, frozen=True, omit_defaults=True, gc=False):
    """What an instance needs of any host that it runs on. ``None`` means "not said"."""

    availability_zone: str | None = None
    flavor_name: str | None = None
    required_traits: tuple[str, ...] | None = None
    forbidden_traits: tuple[str, ...] | None = None
    extra_specs: Metadata | None = None
    image_properties: Metadata | None = None

    def over(self, earlier: "Requirements") -> "Requirements":
        """These requirements, with the earlier ones wherever these say nothing."""
        said = {name: value for name, value in structs.asdict(self).items() if value is not None}
        return structs.replace(earlier, **said)


class Part(Struct, frozen=True, omit_defaults=True):
    """Some identical instances."""

    resources: Resources
    count: int = 1
    instance_uuids: tuple[str, ...] = ()  # One for each instance, or none at all.
    project_id: str | None = None
    requirements: Requirements = Requirements()
    group: Group | None = None
    ignore_hosts: tuple[str, ...] = ()
    force_hosts: tuple[str, ...] = ()
    force_nodes: tuple[str, ...] = ()
    hints: dict[str, tuple[str, ...]] = {}
    unsupported: tuple[str, ...] = ()  # What was asked for and cannot be honoured.


class Request(Struct, frozen=True, omit_defaults=True):
    """A batch, placed whole or not at all."""

    parts: tuple[Part, ...]
    dry_run: bool = False

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts)

    @property
    def instance_uuids(self) -> list[str]:
        return [uuid for part in self.parts for uuid in part.instance_uuids]

    @property
    def claims(self) -> bool:
        return not self.dry_run and all(part.instance_uuids for part in self.parts)
