"""Replays plans on a fleet file, and makes fleets to plan on. Shares no code with the product."""

import itertools
from collections import Counter, defaultdict

from tests.support.checker import domains, groups_of, stock
from tests.support.properties import chance, sample

GROUPS = [
    {"id": "apart", "policy": "anti-affinity"},
    {"id": "pairs", "policy": "anti-affinity", "scope": "rack", "max_per_domain": 2},
    {"id": "near", "policy": "affinity", "scope": "rack"},
    {"id": "even", "policy": "spread", "scope": "rack", "max_skew": 2},
    {"id": "cut", "policy": "partition", "scope": "rack", "partition": "a"},
    {"id": "cut", "policy": "partition", "scope": "rack", "partition": "b"},
]
SOFT_GROUPS = [
    {"id": "shy", "policy": "soft-anti-affinity"},
    {"id": "wide", "policy": "soft-anti-affinity", "scope": "rack"},
    {"id": "close", "policy": "soft-affinity"},
]


def random_hosts(rng, racks=4):
    return [
        {
            "host": f"h{number}",
            "racks": [f"r{number % racks}"],
            "availability_zone": f"z{number % 2}",
            "traits": ["CUSTOM_SSD"] * chance(rng, 0.6),
            "inventory": {
                "VCPU": rng.choice([16, 32]),
                "MEMORY_MB": rng.choice([16, 32, 48]),
                "DISK_GB": rng.choice([100, 200]),
            },
        }
        for number in range(rng.randint(4, 12))
    ]


def random_request(rng):
    sizes = {
        "VCPU": rng.randint(1, 4),
        "MEMORY_MB": rng.randint(1, 8),
        "DISK_GB": rng.randint(5, 20),
    }
    options = {
        "mirrored": (0.4, True),
        "groups": (0.35, [*{g["id"]: g for g in sample(rng, GROUPS, rng.choice([1, 2]))}.values()]),
        "availability_zone": (0.15, "z0"),
        "required_traits": (0.15, ["CUSTOM_SSD"]),
    }
    chosen = {key: value for key, (odds, value) in options.items() if chance(rng, odds)}
    return {"resources": sizes, **chosen}


def unlike_fleet(rng, faulty):
    """Return a lopsided fleet file, with groups, hints, zones and GPUs. It may have faults."""
    yard = Yard({"hosts": random_hosts(rng)})
    for host in yard.hosts.values():
        host["devices"] = [
            {"address": f"d{n}", "type": "GPU"} for n in range(rng.choice([0, 0, 2]))
        ]
    names = list(yard.hosts)
    for number in range(len(names) * rng.randint(2, 5)):
        asked = random_request(rng)
        home, other = sample(rng, names[: rng.randint(2, len(names))], 2)
        needs = {
            key: asked[key] for key in ("availability_zone", "required_traits") if key in asked
        }
        if number and chance(rng, 0.1):
            needs["scheduler_hints"] = {
                "different_host": [rng.choice(yard.claims or [{"uuid": "gone"}])["uuid"]]
            }
        if chance(rng, 0.15):
            needs["devices"] = [{"type": "GPU"}]
        is_mirrored = "mirrored" in asked and "devices" not in needs and chance(rng, 0.4)
        claim = {"uuid": f"vm{number}", "host": home, "secondary": other if is_mirrored else None}
        groups = asked.get("groups", []) + [rng.choice(SOFT_GROUPS)] * chance(rng, 0.3)
        claim |= {"resources": asked["resources"], "request": needs, "groups": groups}
        known = yard.faults()
        yard.claims.append(
            claim | {"movable": not chance(rng, 0.05), "load": rng.randint(0, 8) / 2}
        )
        added = yard.faults() - known
        if added and (("overfull", home, "GPU") in added or not (faulty and chance(rng, 0.3))):
            yard.claims.pop()
    yard.hosts[rng.choice(names)]["forced_down"] = faulty and chance(rng, 0.3)
    return yard.fleet()


def capacity(host, kind):
    own = stock(host, kind)
    return (own["total"] - own["reserved"]) * own["allocation_ratio"]


class Yard:
    def __init__(self, fleet):
        self.hosts = {host["host"]: host for host in fleet["hosts"]}
        self.claims = [
            {"secondary": None, **instance, "host": host["host"]}
            for host in fleet["hosts"]
            for instance in host.get("instances", ())
        ]

    def fleet(self):
        def on(name):
            here = [claim for claim in self.claims if claim["host"] == name]
            return [{k: v for k, v in claim.items() if k != "host"} for claim in here]

        return {"hosts": [host | {"instances": on(name)} for name, host in self.hosts.items()]}

    def touching(self, hosts):
        return {c["uuid"] for c in self.claims if {c["host"], c["secondary"]} & set(hosts)}

    def check(self):
        """Room and requirements."""
        assert not {*self._overfull(), *self._misplaced()}

    def check_groups(self, with_affinity=True):
        """The hard policies other than spread."""
        assert not set(self._broken(with_affinity))

    def faults(self, with_affinity=True):
        dead = {name for name, host in self.hosts.items() if host.get("forced_down")}
        stranded = {("down", uuid) for uuid in self.touching(dead)}
        return {*self._overfull(), *self._misplaced(), *self._broken(with_affinity), *stranded}

    def _overfull(self):
        held = defaultdict(Counter)
        for claim in self.claims:
            held[claim["uuid"], claim["host"]] |= claim["resources"]
            if other := claim["secondary"]:
                assert other != claim["host"], claim
                held[claim["uuid"], other] |= {"DISK_GB": claim["resources"].get("DISK_GB", 0)}
        used, standby = defaultdict(Counter), defaultdict(Counter)
        for (_, name), amounts in held.items():
            used[name] += amounts
        pairs = Counter()
        for c in self.claims:
            pairs |= {(c["uuid"], c["host"], c["secondary"]): c["resources"].get("MEMORY_MB", 0)}
        for (uuid, name, other), memory in pairs.items():
            standby[other][name] += max(memory - held[uuid, other]["MEMORY_MB"], 0)
        for c in self.claims:
            used[c["host"]]["GPU"] += len(c.get("request", {}).get("devices", ()))
        for name, host in self.hosts.items():
            used[name]["MEMORY_MB"] += max(standby[name].values(), default=0)
            limits = {kind: capacity(host, kind) for kind in host["inventory"]}
            for kind, most in (limits | {"GPU": len(host.get("devices", ()))}).items():
                if used[name][kind] > most:
                    yield "overfull", name, kind

    def _misplaced(self):
        where = {claim["uuid"]: claim["host"] for claim in self.claims}
        for claim in self.claims:
            needs = claim.get("request", {})
            for host in (self.hosts[name] for name in (claim["host"], claim["secondary"]) if name):
                is_in_zone = needs.get("availability_zone") in (None, host["availability_zone"])
                if not (
                    is_in_zone and set(needs.get("required_traits", ())) <= set(host["traits"])
                ):
                    yield "misplaced", claim["uuid"]
            for other in needs.get("scheduler_hints", {}).get("different_host", ()):
                if where.get(other) == claim["host"] and other != claim["uuid"]:
                    yield "beside", claim["uuid"], other

    def _broken(self, with_affinity):
        for name, members in self._groups().items():
            group = members[0]["group"]
            counts = Counter(
                domain for _, domain in {(c["uuid"], self._domain(c)) for c in members}
            )
            sides = {(self._domain(c), c["group"].get("partition")) for c in members}
            if {
                "anti-affinity": max(counts.values()) > group.get("max_per_domain", 1),
                "affinity": with_affinity and len(counts) > 1,
                "partition": len(sides) > len(counts),
            }.get(group["policy"]):
                yield "broken", name

    def unhappy_pairs(self):
        """Count each soft group's pairs that are together, or apart, against its wish."""
        return Counter(
            name
            for name, members in self._groups().items()
            for pair in itertools.combinations(map(self._domain, members), 2)
            if members[0]["group"]["policy"]
            == ["soft-affinity", "soft-anti-affinity"][pair[0] == pair[1]]
        )

    def share(self, name):
        """How full a host is, in the resource that it has least of."""
        used = Counter()
        for claim in self.claims:
            if claim["host"] == name:
                used += claim["resources"]
            elif claim["secondary"] == name:
                used["DISK_GB"] += claim["resources"]["DISK_GB"]
        return (
            max(amount / capacity(self.hosts[name], kind) for kind, amount in used.items())
            if used
            else 0
        )

    def skew(self, group):
        counts = Counter(map(self._domain, self._groups().get(group, ())))
        racks = [counts[rack] for host in self.hosts.values() for rack in host["racks"]]
        return max(racks) - min(racks)

    def _groups(self):
        groups = defaultdict(list)
        for claim in self.claims:
            for name, group in groups_of(claim).items():
                groups[name].append(claim | {"group": group})
        return groups

    def _domain(self, claim):
        [domain] = domains(self.hosts[claim["host"]], claim["group"].get("scope"))
        return domain

    def move(self, move):
        [claim] = [claim for claim in self.claims if claim["uuid"] == move["instance_uuid"]]
        end = "host" if move["role"] == "primary" else "secondary"
        assert claim[end] == move["from"] != move["to"] and claim.get("movable", True), move
        if end == "host" and claim["secondary"] == move["to"]:
            claim["secondary"] = claim["host"]
        claim[end] = move["to"]

    def replay(self, moves, rng, max_parallel=None, max_per_host=None):
        """Make the moves, and check that none brings a new fault.

        The moves of a wave may end in any order. An affinity group is split only within one.
        """
        assert [move["wave"] for move in moves] == sorted(move["wave"] for move in moves)
        for _, some in itertools.groupby(moves, lambda move: move["wave"]):
            wave, known = list(some), self.faults()
            assert len({move["instance_uuid"] for move in wave}) == len(wave)
            assert len(wave) <= (max_parallel or len(wave))
            traffic = Counter(move[end] for move in wave for end in ("from", "to"))
            assert max(traffic.values()) <= (max_per_host or len(wave))
            for move in sample(rng, wave, len(wave)):
                self.move(move)
                assert self.faults(with_affinity=False) <= known, move
            assert self.faults() <= known, wave
