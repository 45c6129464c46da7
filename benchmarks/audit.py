"""Judges a soak from what its callers saw, and the fleet exported at its end.

It shares no code with the product.
"""

from collections import Counter, defaultdict


def violations(fleet, stays, final):
    """``stays`` are the spans for which a caller was certain that an instance held room on a host.

    Each runs from the reply that granted the room to the first call that might have freed it, or to
    ``None`` if it should be held still.
    """
    hosts = {host["host"]: host for host in fleet["hosts"]}
    found = Counter()
    events = [(stay["from"], 1, stay) for stay in stays]
    events += [(stay["to"], -1, stay) for stay in stays if stay["to"] is not None]
    used, members = Counter(), defaultdict(Counter)
    for _, sign, stay in sorted(events, key=lambda event: event[:2]):
        host = hosts[stay["host"]]
        for name, amount in stay["resources"].items():
            used[stay["host"], name] += sign * amount
            found["overbooked"] += sign > 0 and used[stay["host"], name] > host["inventory"][name]
        if group := stay["group"]:
            domain = host["racks"][0] if group["scope"] == "rack" else host["host"]
            members[group["id"]][domain, stay["uuid"]] += sign
            present = list(+members[group["id"]])
            if group["policy"] == "anti-affinity":
                broken = sum(where == domain for where, _ in present) > 1
            else:
                broken = len({where for where, _ in present}) > 1
            found["broken group"] += sign > 0 and broken

    expected = {(stay["uuid"], stay["host"]) for stay in stays if stay["to"] is None}
    stored = {
        (claim["uuid"], host["host"]) for host in final["hosts"] for claim in host["instances"]
    }
    found["lost claim"], found["stray claim"] = len(expected - stored), len(stored - expected)
    return dict(+found)
