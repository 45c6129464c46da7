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


class Judge:
    def __init__(self, fleet, request):
        self.hosts = {host["host"]: host for host in fleet["hosts"]}
        self.wanted = [(uuid, request) for uuid in request["instance_uuids"]]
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
        for uuid, ask, host in chosen:
            fault = self._host(ask, host) or self._hints(uuid, ask, host)
            if fault := fault or self._group(uuid, ask, host, chosen):
                return f"{uuid} on {host['host']}: {fault}"
        return self._capacity(chosen)

    def _host(self, ask, host):
        traits = set(host.get("traits", []))
        anywhere = {"nova"}.difference(*(domains(h, "zone") for h in self.hosts.values()))
        checks = {
            "disabled": host.get("enabled", True),
            "down": not host.get("forced_down"),
            "ignored": host["host"] not in ask.get("ignore_hosts", []),
            "not forced": host["host"] in ask.get("force_hosts", [host["host"]]),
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
            theirs = {d for h, c in self.claims if c["uuid"] in named for d in domains(h, scope)}
            mine = domains(host, scope)
            if not (mine <= theirs if relation == "same" else mine.isdisjoint(theirs)):
                return hint
        return None

    def _group(self, uuid, ask, host, chosen):
        group = ask.get("group")
        if not group:
            return None
        scope = group.get("scope", "host")

        def belongs(claim):
            same_id = claim.get("group", {}).get("id") == group["id"]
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
            leaving = self.batch if self.batch <= {c["uuid"] for _, c in self.claims} else ()
            others = [(u, h, c) for u, h, c in held if u not in leaving]
            first = {
                u: h for u, h, c in sorted(others, key=lambda o: o[2].get("state") != "pending")
            }
            if first and not set.intersection(*(domains(h, scope) for h in first.values())):
                occupied = {d for _, h, _ in others for d in domains(h, scope)}
                return None if domains(host, scope) & occupied else "split affinity"
            places = [h for _, h, _ in others] + [h for _, h in new]
            if not set.intersection(*(domains(h, scope) for h in places)):
                return "affinity"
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
