"""Providers as Placement's API shows them, for when its database cannot be read."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

from scheduler_service.model.host import Inventory
from scheduler_service.model.values import by_class, shared
from scheduler_service.nova.placement import PlacementClient, Query, Rejected
from scheduler_service.nova.providers import Consumer, Provider, amounts

_CALLS_AT_ONCE = 4
_PROVIDERS_A_CALL = 100  # Listing this many providers costs about as much as one more call.
# Later API versions compute Last-Modified, and fail if only some of the rows have a date.
_WITHOUT_DATES = "1.14"


class ProviderApi:
    """A ``ProviderSource`` that finds changes by comparing the generations that the API lists."""

    sees_freed_room = False

    def __init__(self, placement: PlacementClient) -> None:
        self._placement = placement
        self._roots: dict[str, str] = {}
        self._pool = ThreadPoolExecutor(_CALLS_AT_ONCE)

    def check(self) -> None:
        self._placement.check()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def quick_refresh(self) -> set[str]:
        return set()

    def full_refresh(self, known: Mapping[str, Provider]) -> set[str]:
        return _differing(self._listed(()), known)

    def verify(self, known: Mapping[str, Provider], roots: Collection[str]) -> set[str]:
        if len(roots) * _PROVIDERS_A_CALL > len(known):
            return self.full_refresh(known)
        listed: dict[str, tuple[str, int]] = {}
        for tree in self._pool.map(self._listed, ([("in_tree", root)] for root in roots)):
            listed |= tree
        in_trees = {uuid: known[uuid] for uuid in known.keys() & {*listed, *roots}}
        return _differing(listed, in_trees)

    def _listed(self, query: Query) -> dict[str, tuple[str, int]]:
        found = self._placement.get("/resource_providers", query)["resource_providers"]
        self._roots.update({p["uuid"]: p["root_provider_uuid"] for p in found})
        return {p["uuid"]: (p["root_provider_uuid"], p["generation"]) for p in found}

    def providers(self, uuids: Collection[str]) -> dict[str, Provider]:
        found = zip(uuids, self._pool.map(self._provider, uuids), strict=True)
        return {uuid: provider for uuid, provider in found if provider}

    def _provider(self, uuid: str) -> Provider | None:
        path, get = f"/resource_providers/{uuid}", self._placement.get
        try:
            root = self._roots.get(uuid) or get(path)["root_provider_uuid"]
            # Keep the first call's generation, so that a change between calls is noticed later.
            stock, traits, held = (
                get(f"{path}/{part}", version=_WITHOUT_DATES)
                for part in ("inventories", "traits", "allocations")
            )
        except Rejected:  # It has been deleted.
            return None
        inventory = by_class({name: Inventory(**i) for name, i in stock["inventories"].items()})
        names = tuple(sorted(traits["traits"]))
        generation = stock["resource_provider_generation"]
        return Provider(root, generation, shared(inventory), shared(names), amounts(held))

    def consumers(self, uuids: Collection[str]) -> dict[str, Consumer]:
        found = self._pool.map(self._placement.get, (f"/allocations/{uuid}" for uuid in uuids))
        return {
            uuid: Consumer(body.get("consumer_generation"), amounts(body))
            for uuid, body in zip(uuids, found, strict=True)
        }

    def usages(self, uuids: Collection[str]) -> dict[str, Mapping[str, int]]:
        paths = (f"/resource_providers/{uuid}/usages" for uuid in uuids)
        found = self._pool.map(self._placement.get, paths)
        return {uuid: body["usages"] for uuid, body in zip(uuids, found, strict=True)}


def _differing(listed: Mapping[str, tuple[str, int]], known: Mapping[str, Provider]) -> set[str]:
    # Iterate over a copy, because other requests keep changing the original.
    ours = {uuid: (p.root, p.generation) for uuid, p in dict(known).items()}
    return {uuid for uuid, _ in listed.items() ^ ours.items()}
