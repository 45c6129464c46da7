"""Chooses the resource providers on which each instance of a request is claimed.

Most hosts are a single provider, so there is nothing to choose. Otherwise Placement is asked for
allocation candidates, here called offers. A fleet-wide query takes seconds, so at first Placement
is asked only about the hosts that were chosen by their total resources.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from msgspec import structs

from scheduler_service.formats import nova_hardware
from scheduler_service.model import pinning
from scheduler_service.model.decision import Decision, Destination
from scheduler_service.model.findings import NO_FINDINGS, Findings
from scheduler_service.model.hardware import Hardware, HardwareRequest
from scheduler_service.model.host import Host
from scheduler_service.model.request import NovaSpec, Part, Request
from scheduler_service.model.settings import Settings
from scheduler_service.nova import insides, offers
from scheduler_service.nova.offers import Fitter, Offer, Offers, Taken
from scheduler_service.nova.placement import PlacementClient, Query, Rejected
from scheduler_service.nova.view import View
from scheduler_service.nova.wire.replies import allocation_request
from scheduler_service.planning.capacity import BY_TOTALS, Supply

_FEW_INSTANCES = 10
_UNBOUNDED = 2**31


class AllocationCandidates:
    """Holds Placement's offers for one request. A part's ``number`` is its index in the request."""

    def __init__(
        self, placement: PlacementClient, view: View, settings: Settings, request: Request
    ) -> None:
        self._placement, self._view, self._settings = placement, view, settings
        self._parts, self._is_rebuild = request.parts, request.is_rebuild
        self._nova = request.nova or NovaSpec()
        self._asks_about_all = request.count > _FEW_INSTANCES
        self._offers: dict[int, Offers] = {}  # These are the answers to fleet-wide queries.
        self._room: dict[int, dict[str, int]] = {}

    def _mentions(self, part: Part, names: Counter[str]) -> bool:
        return bool(names) and any(names[name] for name in offers.names_in(part, self._settings))

    def needs_offers(self, part: Part) -> bool:
        if self._is_rebuild or part.unsupported:
            return False
        return bool(part.request_groups) or self._mentions(part, self._view.cache.off_root)

    def findings(self, number: int) -> Findings:
        """Return what Placement offers a part on the whole fleet, if that has to be asked."""
        part = self._parts[number]
        shared = self._view.cache.shared
        if not (self.needs_offers(part) and (self._asks_about_all or self._mentions(part, shared))):
            return NO_FINDINGS
        if number not in self._offers:
            self._offers[number] = self.ask(part, [None])
            self._room[number] = self._offers[number].room(part.count, Taken())
        return Findings(offered=self._room[number], pooled_classes=self.pooled(part))

    def pooled(self, part: Part) -> frozenset[str]:
        return frozenset(name for name, _ in part.resources if self._view.cache.shared[name])

    def supply(self) -> Supply:
        """Return how many instances like those of the first part Placement could fit."""
        part = self._parts[0]
        if not self.needs_offers(part):
            return BY_TOTALS
        found, pooled = self.ask(part, [None]), self.pooled(part)
        findings = Findings(offered=found.room(_UNBOUNDED, Taken()), pooled_classes=pooled)
        return Supply(findings, found.at_once if pooled else None)

    def ask_about_all(self) -> bool:
        """Switch to fleet-wide queries. Return whether they were off and some part needs offers."""
        is_news = not self._asks_about_all and any(map(self.needs_offers, self._parts))
        self._asks_about_all = True
        return is_news

    def forget(self) -> None:
        self._offers.clear()

    def find_freed_room(self) -> None:
        """Query the whole fleet, to find room that deleted claims have freed.

        The answer gives the present usage of every provider that could serve the request. Cached
        providers that disagree with it are invalidated.
        """
        for part in () if self._is_rebuild else self._parts:
            self.ask(part, [None])

    def ask(self, part: Part, trees: Iterable[str | None]) -> Offers:
        found = Offers(self._fitter(part))
        for tree in trees:
            for form in self._forms(part, tree):
                answer = self._get(offers.query(form, self._settings, tree))
                found.add(answer, partial(self._host_for, part, form))
        self._view.compare(found.summaries)
        return found

    def _forms(self, part: Part, tree: str | None) -> list[Part]:
        """Return the part as it is claimed: with PCPU, with VCPU instead, or in both ways."""
        fallback = pinning.fallback(part.resources, part.requirements)
        if not fallback or self._settings.disable_fallback_pcpu_query:
            return [part]
        forms = [part, structs.replace(part, resources=fallback)]
        return [form for form in forms if tree is None or self._host_for(part, form, tree)]

    def _host_for(self, part: Part, form: Part, root: str) -> Host | None:
        """Return a provider's host, if the part is claimed there in this form."""
        host = self._view.hosts.get(root)
        is_its = host and pinning.on_host(part.resources, part.requirements, host) == form.resources
        return host if is_its else None

    def _fitter(self, part: Part) -> Fitter | None:
        """Return a test of offers, if they say which devices the guest gets."""
        guest, ids = part.requirements.hardware, self._nova.pci_request_ids
        if not (guest and ids) or self._nova.skips_filters(part):
            return None
        return partial(self._fit, guest, ids)

    def _fit(
        self, guest: HardwareRequest, ids: tuple[str | None, ...], host: Hardware, offer: Offer
    ) -> Hardware | None:
        tied = nova_hardware.with_providers(guest, ids, offer["mappings"])
        return insides.after(host, tied, self._settings.packing_host_numa_cells_allocation_strategy)

    def _get(self, query: Query) -> Any:
        try:
            return self._placement.get("/allocation_candidates", query)
        except Rejected as answer:
            # "No such" means that a class or a trait is unknown.
            if "No such" not in answer.detail:
                raise
            return {"allocation_requests": [], "provider_summaries": {}}

    def allocated(self, decision: Decision) -> Decision | None:
        """Return the decision with an allocation request for each host that needs one.

        Return None if a chosen host has no offer left, so that the decision must be made again.
        """
        if not any(map(self.needs_offers, self._parts)):
            return decision
        of_instance = [n for n, part in enumerate(self._parts) for _ in range(part.count)]
        on_offer = {n: self._on_offer(n, decision, of_instance) for n in set(of_instance)}
        taken, chosen, done = Taken(), [], Counter[tuple[int, str]]()
        for number, placement in zip(of_instance, decision.placements, strict=True):
            destination = placement.destination
            if not (offer := self._take(number, on_offer[number], destination, taken)):
                self._correct_room(taken, done)
                return None
            done[number, destination.key] += 1
            chosen.append(_with_offer(destination, offer))
        placements = []
        for number, placement, destination in zip(
            of_instance, decision.placements, chosen, strict=True
        ):
            alternates = tuple(
                _with_offer(alternate, offer)
                for alternate in placement.alternates
                if (offer := self._take(number, on_offer[number], alternate, taken.copy()))
            )
            placements.append(
                structs.replace(placement, destination=destination, alternates=alternates)
            )
        return structs.replace(decision, placements=tuple(placements))

    def _on_offer(self, number: int, decision: Decision, of_instance: list[int]) -> Offers | None:
        if number in self._offers or not self.needs_offers(self._parts[number]):
            return self._offers.get(number)
        its = (p for n, p in zip(of_instance, decision.placements, strict=True) if n == number)
        trees = {choice.uuid for placement in its for choice in placement.choices}
        return self.ask(self._parts[number], trees)

    def _take(
        self, number: int, on_offer: Offers | None, destination: Destination, taken: Taken
    ) -> Offer | None:
        if on_offer is not None:
            return on_offer.take(destination.key, taken)
        offer = allocation_request(self._parts[number], destination)
        taken.amounts.update(offers.amounts_of(offer))
        return offer

    def _correct_room(self, taken: Taken, done: Counter[tuple[int, str]]) -> None:
        """Correct each host's room after a decision turned out not to fit.

        Room is counted for each host and part alone, which is too much if they share a provider.
        """
        if not self.ask_about_all():
            for number, found in self._offers.items():
                room = found.room(self._parts[number].count, taken)
                self._room[number] = {node: done[number, node] + room[node] for node in room}

    def of_choices(self, decision: Decision) -> Iterator[Offer]:
        """Yield the allocation request for each instance's chosen host."""
        parts = (part for part in self._parts for _ in range(part.count))
        for part, placement in zip(parts, decision.placements, strict=True):
            chosen = placement.destination
            yield (
                json.loads(chosen.allocation)
                if chosen.allocation
                else allocation_request(part, chosen)
            )


def _with_offer(destination: Destination, offer: Offer) -> Destination:
    return structs.replace(destination, allocation=json.dumps(offer))
