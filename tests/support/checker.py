"""A slow, plain judge of placements. It shares no code with the product.

It reads a fleet file and a request as dicts. Hosts have one node, and names are in lower case.
"""

import itertools
import math
from collections import Counter


def domains(host, scope):
    if scope == "zone":
        return {host.get("availability_zone") or "nova"}
    if scope == "rack" and host.get("racks"):
        return set(host["racks"])
    return {("host", host["host"])}


def stock(host, name):
    given = host["inventory"].get(name, 0)
    given = given if isinstance(given, dict) else {"total": given}
    defaults = {"reserved": 0, "allocation_ratio": 1.0, "min_unit": 1, "step_size": 1}
    return {**defaults, "max_unit": given["total"], **given}


def groups_of(entry):
    """The groups of a request or of a fleet file's instance, by id."""
    return {group["id"]: group for group in [entry.get("group"), *entry.get("groups", [])] if group}


class Judge:
    def __init__(self, fleet, request, options=None):
        self.options = options or {}
        self.hosts = {host["host"]: host for host in fleet["hosts"]}
        self.wanted = [
            (uuid, request | part)
            for part in request.get("parts", [{}])
            for uuid in (request | part)["instance_uuids"]
        ]
        self.batch = {uuid for uuid, _ in self.wanted}
        # The batch's own pending claims are about to be replaced.
        self.claims = [
            (host, claim)
            for host in fleet["hosts"]
            for claim in host.get("instances", [])
            if not (claim["uuid"] in self.batch and claim.get("state") == "pending")
        ]

    def solutions(self):
        for names in itertools.product(self.hosts, repeat=len(self.wanted)):
            if not self.fault(names):
                yield names

    def fault(self, names):
        """The first rule that this choice of a host for each instance breaks."""
        chosen = [
            (uuid, ask, self.hosts[n]) for (uuid, ask), n in zip(self.wanted, names, strict=True)
        ]
        return self.fault_among(chosen)

    def fault_among(self, chosen):
        for uuid, ask, host in chosen:
            fault = (
                self._steering(ask, host) or self._host(ask, host) or self._hints(uuid, ask, host)
            )
            fault = fault or self._batch_hints(uuid, ask, host, chosen)
            fault = fault or self._tenant_racks(ask, chosen)
            for group in groups_of(ask).values():
                fault = fault or self._group(group, uuid, ask, host, chosen)
            if fault:
                return f"{uuid} on {host['host']}: {fault}"
        return self._capacity(chosen)

    def _steering(self, ask, host):
        name = host["host"]
        return (
            "steered away"
            if name in ask.get("ignore_hosts", []) or name not in ask.get("force_hosts", [name])
            else None
        )

    def _host(self, ask, host):
        traits = set(host.get("traits", []))
        anywhere = {"nova"}.difference(*(domains(h, "zone") for h in self.hosts.values()))
        checks = {
            "disabled": host.get("enabled", True),
            "down": not host.get("forced_down"),
            "zone": ask.get("availability_zone") in (None, *anywhere, *domains(host, "zone")),
            "required": traits >= set(ask.get("required_traits", [])),
            "forbidden": not traits & set(ask.get("forbidden_traits", [])),
        }
        for name, amount in ask["resources"].items():
            units = stock(host, name)
            checks[f"{name} unit"] = (
                units["min_unit"] <= amount <= units["max_unit"]
                and amount % units["step_size"] == 0
            )
        return next((name for name, passed in checks.items() if not passed), None)

    def _hints(self, uuid, ask, host):
        for hint, named in {} if "force_hosts" in ask else ask.get("scheduler_hints", {}).items():
            relation, scope = hint.split("_")
            if relation == "different":
                named = set(named) - {uuid}
            elif len(self.batch) > 1 and set(named) & self.batch:
                continue
            theirs = {d for h, c in self.claims if c["uuid"] in named for d in domains(h, scope)}
            mine = domains(host, scope)
            if not (mine <= theirs if relation == "same" else mine.isdisjoint(theirs)):
                return hint
        return None

    def _batch_hints(self, uuid, ask, host, chosen):
        """Hints that name only instances of the same batch, none of which is moving."""
        for hint, named in {} if "force_hosts" in ask else ask.get("scheduler_hints", {}).items():
            relation, scope = hint.split("_")
            theirs = [domains(h, scope) for u, _, h in chosen if u in named and u != uuid]
            if relation == "different" and any(domains(host, scope) & each for each in theirs):
                return hint
            if relation == "same" and len(self.batch) > 1 and set(named) & self.batch:
                alike = [
                    domains(h, scope)
                    for _, a, h in chosen
                    if a.get("scheduler_hints", {}).get(hint) == named
                ]
                if not set.intersection(*theirs, *alike):
                    return hint
        return None

    def _leaving(self):
        return self.batch if self.batch <= {claim["uuid"] for _, claim in self.claims} else ()

    def _tenant_racks(self, ask, chosen):
        most, project = self.options.get("max_racks_per_tenant"), ask.get("project_id")
        if not most or "force_hosts" in ask:
            return None
        held = [
            h
            for h, c in self.claims
            if c.get("project_id") == project and c["uuid"] not in self._leaving()
        ]
        before = {rack for host in held for rack in domains(host, "rack")}
        after = before.union(
            *(domains(h, "rack") for _, a, h in chosen if a.get("project_id") == project)
        )
        return "tenant racks" if len(after) > max(most, len(before)) else None

    def _group(self, group, uuid, ask, host, chosen):
        scope = group.get("scope", "host")

        def belongs(claim):
            same_id = group["id"] in groups_of(claim)
            return same_id and claim.get("project_id") == ask.get("project_id")

        held = [(c["uuid"], h, c) for h, c in self.claims if belongs(c)]
        new = [(u, h) for u, other, h in chosen if belongs(other)]
        if group["policy"] == "anti-affinity":
            if any(u == uuid and h is host for u, h, _ in held):
                return None  # Staying put makes nothing worse.
            everyone = [*((u, h) for u, h, _ in held), *new]
            for domain in domains(host, scope):
                there = {u for u, h in everyone if domain in domains(h, scope)}
                if len(there) > group.get("max_per_domain", 1):
                    return "anti-affinity"
        if group["policy"] == "affinity":
            others = [(u, h, c) for u, h, c in held if u not in self._leaving()]
            first = {
                u: h for u, h, c in sorted(others, key=lambda o: o[2].get("state") != "pending")
            }
            if first and not set.intersection(*(domains(h, scope) for h in first.values())):
                occupied = {d for _, h, _ in others for d in domains(h, scope)}
                return None if domains(host, scope) & occupied else "split affinity"
            places = [h for _, h, _ in others] + [h for _, h in new]
            if not set.intersection(*(domains(h, scope) for h in places)):
                return "affinity"
        if group["policy"] == "partition":
            others = [*held, *((u, h, other) for u, other, h in chosen if belongs(other))]
            for u, h, other in others:
                theirs = groups_of(other)[group["id"]]["partition"]
                rivals = u != uuid and theirs != group["partition"]
                if rivals and domains(h, scope) & domains(host, scope):
                    return "partition"
        if group["policy"] == "spread":
            asks = [other for _, other in self.wanted if belongs(other)]
            usable = [h for h in self.hosts.values() if any(not self._host(a, h) for a in asks)]
            everyone = [*((u, h) for u, h, _ in held if u not in self.batch), *new]
            count = Counter(d for _, d in {(u, d) for u, h in everyone for d in domains(h, scope)})
            least = min(count[d] for h in usable for d in domains(h, scope))
            if max(count[d] for d in domains(host, scope)) > least + group.get("max_skew", 1):
                return "spread"
        return None

    def _capacity(self, chosen):
        before = {}
        for host, claim in self.claims:
            for name, amount in claim.get("resources", {}).items():
                key = (host["host"], name, claim["uuid"])
                before[key] = max(before.get(key, 0), amount)
        after = dict(before)
        for uuid, ask, host in chosen:
            for name, amount in ask["resources"].items():
                key = (host["host"], name, uuid)
                after[key] = max(after.get(key, 0), amount)
        was, now = Counter(), Counter()
        for held, totals in ((before, was), (after, now)):
            for (host, name, _), amount in held.items():
                totals[host, name] += amount
        for (host, name), used in now.items():
            units = stock(self.hosts[host], name)
            capacity = math.floor((units["total"] - units["reserved"]) * units["allocation_ratio"])
            if used > capacity and used > was[host, name]:
                return f"{host} is overbooked on {name}"
        return None

    def hosts_opened(self, names):
        return len(set(names) - {host["host"] for host, _ in self.claims})
