"""Replays plans on a fleet file, and makes fleets to plan on. Shares no code with the product."""

import itertools
from collections import Counter, defaultdict

from hypothesis import strategies as st

from tests.support.checker import groups_of
from tests.support.properties import RANDOMS, chance, sample

GROUPS = [
    {"id": "apart", "policy": "anti-affinity"},
    {"id": "pairs", "policy": "anti-affinity", "scope": "rack", "max_per_domain": 2},
    {"id": "near", "policy": "affinity", "scope": "rack"},
    {"id": "even", "policy": "spread", "scope": "rack", "max_skew": 2},
    {"id": "cut", "policy": "partition", "scope": "rack", "partition": "a"},
    {"id": "cut", "policy": "partition", "scope": "rack", "partition": "b"},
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


@st.composite
def fleets(draw, fill):
    """Draw a fleet file. ``fill(hosts, requests)`` places what it can, and returns the file."""
    rng = draw(RANDOMS)
    hosts = random_hosts(rng)
    fleet = fill(hosts, [random_request(rng) for _ in range(len(hosts) * rng.randint(1, 5))])
    for instance in (each for host in fleet["hosts"] for each in host["instances"]):
        instance["movable"] = not chance(rng, 0.05)
    return fleet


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
        """Room, requirements and the hard policies other than spread."""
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
        for name, host in self.hosts.items():
            used[name]["MEMORY_MB"] += max(standby[name].values(), default=0)
            for kind, stock in host["inventory"].items():
                if isinstance(stock, dict):
                    stock = (stock["total"] - stock["reserved"]) * stock["allocation_ratio"]
                assert used[name][kind] <= stock, (name, kind)
        for claim in self.claims:
            needs = claim.get("request", {})
            for host in (self.hosts[name] for name in (claim["host"], claim["secondary"]) if name):
                assert needs.get("availability_zone") in (None, host["availability_zone"]), claim
                assert set(needs.get("required_traits", ())) <= set(host["traits"]), claim

    def check_groups(self, with_affinity=True):
        for members in self._groups().values():
            group = members[0]["group"]
            places = {(c["uuid"], self._domain(c)) for c in members}
            counts = Counter(domain for _, domain in places)
            if group["policy"] == "anti-affinity":
                assert max(counts.values()) <= group.get("max_per_domain", 1), members
            elif group["policy"] == "affinity" and with_affinity:
                assert len(counts) == 1, members
            elif group["policy"] == "partition":
                assert len({(self._domain(c), c["group"]["partition"]) for c in members}) == len(
                    counts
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
        by_rack = claim["group"].get("scope") == "rack"
        return self.hosts[claim["host"]]["racks"][0] if by_rack else claim["host"]

    def move(self, move):
        [claim] = [claim for claim in self.claims if claim["uuid"] == move["instance_uuid"]]
        end = "host" if move["role"] == "primary" else "secondary"
        assert claim[end] == move["from"] != move["to"] and claim.get("movable", True), move
        if end == "host" and claim["secondary"] == move["to"]:
            claim["secondary"] = claim["host"]
        claim[end] = move["to"]

    def replay(self, moves, rng, max_parallel=None):
        """The moves of a wave may end in any order. An affinity group is split only within one."""
        assert [move["wave"] for move in moves] == sorted(move["wave"] for move in moves)
        for _, wave in itertools.groupby(moves, lambda move: move["wave"]):
            wave = list(wave)
            assert len({move["instance_uuid"] for move in wave}) == len(wave)
            assert len(wave) <= (max_parallel or len(wave))
            for move in sample(rng, wave, len(wave)):
                self.move(move)
                self.check()
                self.check_groups(with_affinity=False)
            self.check_groups()
