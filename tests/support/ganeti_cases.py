"""Seeded requests for hail: make_cluster.py's clusters, varied in the ways that real ones are."""

import copy
import json
import random
import re
from subprocess import CalledProcessError

import numpy as np

from tests.support import ganeti

REQUESTS = ["allocate", "allocate", "multi-allocate", "relocate", "node-evacuate"]
# These are about an instance that exists, and are made from the cluster of a relocation.
CONVERSIONS = ["change-group", "allocate-secondary"]
TEMPLATES = ["drbd", "drbd", "rbd", "plain", "mixed", "mixed"]
FILLS = [(0, 0.1), (0.1, 0.5), (0.1, 0.8), (0.1, 0.8), (0.4, 0.9), (0.6, 1.0)]
OTHER_TEMPLATES = ["file", "diskless", "sharedfile", "blockdev", "ext", "gluster"]
STATUSES = {
    "up": ["running", "ERROR_up", "ERROR_wrongnode", "ERROR_nodedown", "ERROR_nodeoffline"],
    "down": ["ADMIN_down", "ERROR_down", "USER_down"],
    "offline": ["ADMIN_offline"],
}


class Case:
    """One in four is left as make_cluster.py made it."""

    def __init__(self, seed, most_nodes=14, unequal=False, kinds=REQUESTS):
        self.seed, self.most_nodes, self.unequal, self.kinds = seed, most_nodes, unequal, kinds
        self.rng = rng = random.Random(seed)
        self.kind, self.flags, self.text = rng.choice(kinds), [], None
        self.message = self.generate()
        self.nodes, self.instances = self.message["nodes"], self.message["instances"]
        if self.kind == "change-group":
            change_group(self)
        elif self.kind == "allocate-secondary":
            allocate_secondary(self)
        self.request = self.message["request"]
        self.new = {
            "allocate": [self.request],
            "multi-allocate": self.request.get("instances"),
        }.get(self.kind, [])
        self.everyone = [*self.instances.values(), *self.new]
        for number, node in enumerate(self.nodes.values() if unequal else ()):
            node["total_memory"] += number
            node["total_disk"] += number * 64
        self.variations = [v for v in VARIATIONS if rng.random() < 0.25] if seed % 4 else []
        for variation in self.variations:
            variation(self)

    def with_unequal_nodes(self):
        return Case(self.seed, self.most_nodes, True, self.kinds)

    def generate(self):
        rng, kind = self.rng, "relocate" if self.kind in CONVERSIONS else self.kind
        # No group is chosen unless the whole cluster could lose a node, so most of these are roomy.
        fills = [FILLS[1]] * 6 + FILLS if self.kind == "change-group" else FILLS
        while True:
            try:
                return json.loads(
                    ganeti.make_cluster(
                        rng.randint(2, self.most_nodes),
                        *("--seed", rng.randrange(10**6), "--request", kind, "--batch", 4),
                        *("--template", rng.choice(TEMPLATES), "--fill", *rng.choice(fills)),
                    )
                )
            except CalledProcessError as error:
                if "needs at least one" not in error.stderr:
                    raise

    def some(self, records, share):
        return [record for record in records if self.rng.random() < share]

    def policies(self):
        return [group["ipolicy"] for group in self.message["nodegroups"].values()]

    def arguments(self, folder):
        (folder / "message.json").write_text(json.dumps(self.message))
        if self.text is None:
            return [*self.flags, folder / "message.json"]
        (folder / "cluster.data").write_text(self.text)
        return [*self.flags, "-t", folder / "cluster.data", folder / "message.json"]


def compare(case, folder):
    """How the replies compare, and the two of them. Only "different" is a fault.

    Rounding in hail decides the last digit of some scores, and which of two equal nodes it takes.
    """
    arguments = case.arguments(folder)
    theirs, ours = _without_group_dump(ganeti.hail(*arguments)), ganeti.ours(*arguments)
    (their_rest, their_scores), (our_rest, our_scores) = _scores_apart(theirs), _scores_apart(ours)
    if ours == theirs:
        verdict = "same"
    elif our_rest == their_rest and np.allclose(our_scores, their_scores, rtol=0, atol=1e-7):
        verdict = "last digit"
    elif not case.unequal and compare(case.with_unequal_nodes(), folder)[0] != "different":
        verdict = "tie"
    else:
        verdict = "different"
    return verdict, theirs, ours


def _without_group_dump(reply):
    """When no group can be tried, hail also prints its own records of them all, and we do not."""
    return json.loads(re.sub(r', all groups: \[.*?\}\]"', '"', json.dumps(reply)))


def _scores_apart(reply):
    parts = re.split(r"score: ([0-9.]+)", json.dumps(reply))
    return parts[::2], [float(score) for score in parts[1::2]]


def change_group(case):
    """Other generated clusters become further groups, and some instances are to leave theirs."""
    rng, known = case.rng, case.message["nodegroups"]
    names = rng.sample(list(case.instances), min(len(case.instances), rng.randint(1, 5)))
    for number in range(5, rng.randint(6, 8)):
        other, uuid = case.generate(), f"group-{number}"
        known[uuid] = other["nodegroups"]["group-1"] | {
            "name": f"g{number}",
            "alloc_policy": rng.choice(["preferred"] * 5 + ["last_resort"] * 2 + ["unallocable"]),
            "networks": case.some(["net-a"], 0.8),
        }
        for name, node in other["nodes"].items():
            case.nodes[f"{name}-{number}"] = node | {"group": uuid}
        for name, instance in other["instances"].items():
            nodes = [f"{node}-{number}" for node in instance["nodes"]]
            case.instances[f"{name}-{number}"] = instance | {"nodes": nodes}
    for name in case.some(names, 0.2):
        case.instances[name]["nics"] = [{"network": "net-a"}]
    names += case.some([name for name in list(case.instances)[-1:] if name not in names], 0.15)
    targets = case.some(known, rng.choice([0, 0.7]))
    case.message["request"] = {"type": case.kind, "instances": names, "target_groups": targets}


def allocate_secondary(case):
    name = case.rng.choice(list(case.instances))
    if (instance := case.instances[name])["disk_template"] == "drbd" and case.rng.random() < 0.9:
        instance |= {"disk_template": "plain", "nodes": instance["nodes"][:1]}
    case.message["request"] = {"type": case.kind, "name": name}


def groups(case):
    """Nodes change groups, and the mirrors that this would split become plain."""
    rng, known = case.rng, case.message["nodegroups"]
    for number in range(2, rng.randint(3, 4)):
        known[f"group-{number}"] = copy.deepcopy(known["group-1"]) | {"name": f"g{number}"}
    for group in known.values():
        group["alloc_policy"] = rng.choice(["preferred"] * 3 + ["last_resort", "unallocable"])
        group["networks"] = case.some(["net-a", "net-b"], 0.8)
    for node in case.nodes.values():
        node["group"] = rng.choice(list(known))
    for instance in case.instances.values():
        if len({case.nodes[name]["group"] for name in instance["nodes"]}) > 1:
            instance |= {"disk_template": "plain", "nodes": instance["nodes"][:1]}
    for instance in case.some(case.new, 0.4):
        instance["nics"] = [{"network": "net-a"}, {"network": None}]
    if case.new and rng.random() < 0.3:
        case.request["group_name"] = rng.choice(list(known.values()))["name"]


def tags(case):
    rng = case.rng
    meanings = ["iextags:app", "nlocation:rack", "nlocation:power", "desiredlocation:rack"]
    case.message["cluster_tags"] += [f"htools:{meaning}" for meaning in case.some(meanings, 0.8)]
    for node in case.nodes.values():
        node["tags"] += case.some([f"rack:{rng.randrange(3)}", f"power:{rng.randrange(2)}"], 0.9)
    for instance in case.everyone:
        drawn = [f"app:{rng.randrange(3)}", f"apple:{rng.randrange(2)}", f"rack:{rng.randrange(4)}"]
        instance["tags"] = case.some(drawn, 0.4)


def migration_tags(case):
    case.message["cluster_tags"] += ["htools:migration:hv", "htools:allowmigration:hv:1::hv:2"]
    for node in case.some(case.nodes.values(), 0.8):
        node["tags"].append(case.rng.choice(["hv:1", "hv:2", "hv:2"]))


def offline_nodes(case):
    victims = [case.rng.choice(list(case.nodes))]
    if not case.new and case.rng.random() < 0.7:
        [name, *_] = case.request.get("instances") or [case.request["name"]]
        victims.append(case.rng.choice(case.instances[name]["nodes"]))
    for name in victims:
        case.nodes[name][case.rng.choice(["offline", "drained", "drained"])] = True


def stopped_instances(case):
    for instance in case.some(case.instances.values(), 0.3):
        instance["admin_state"] = case.rng.choice(["down", "down", "offline"])
        case.nodes[instance["nodes"][0]]["free_memory"] += instance["memory"]


def forthcoming_instances(case):
    for instance in case.some(case.everyone, 0.2):
        instance["forthcoming"] = True


def uneven_reports(case):
    case.message["enabled_hypervisors"] = [case.rng.choice(["kvm", "xen-pvm"])]
    for node in case.nodes.values():
        node["free_memory"] += case.rng.randint(-6000, 3000)  # It may fall below zero.
        node["free_disk"] = node["free_disk"] // case.rng.choice([1, 1, 1, 30])
        node["reserved_memory"] = case.rng.choice([0, 1024, 8192])
        node["reserved_cpus"] = case.rng.randrange(4)


def policies(case):
    rng = case.rng
    for policy in case.policies():
        policy["vcpu-ratio"] = rng.choice([0.7, 1.5, 4.0])
        policy["spindle-ratio"] = rng.choice([1.5, 3.0, 32.0])
        narrow = copy.deepcopy(policy["minmax"][0])
        key, value = rng.choice(
            [
                ("memory-size", 8192),
                ("cpu-count", 4),
                ("disk-size", 102400),
                ("disk-count", 2),
                ("spindle-use", 2),
            ]
        )
        narrow[rng.choice(["min", "max", "max"])][key] = value
        policy["minmax"] = [narrow, *case.some(policy["minmax"], 0.5)]
        policy["disk-templates"] = case.some(policy["disk-templates"], 0.9)
    for instance in case.some(case.everyone, 0.2):
        instance["spindle_use"] = 3


def other_templates(case):
    for policy in case.policies():
        policy["disk-templates"] += OTHER_TEMPLATES
    for instance in case.some(case.everyone, 0.5):
        if instance["disk_template"] != "drbd":
            instance["disk_template"] = case.rng.choice(OTHER_TEMPLATES)


def exclusive_storage(case):
    for node in case.some(case.nodes.values(), case.rng.choice([0.5, 1])):
        node["ndparams"]["exclusive_storage"] = True
        node |= {"total_spindles": 24, "free_spindles": case.rng.randrange(24)}
    for instance in case.some(case.everyone, case.rng.choice([0.9, 1, 1])):
        instance["disks"][0]["spindles"] = case.rng.randint(1, 3)
    if case.kind == "multi-allocate":
        # Here hail forgets each instance before it places the next, and so overfills nodes.
        case.request.pop("group_name", None)


def restrictions(case):
    if case.rng.random() < 0.7:
        case.request["restrict-to-nodes"] = case.some(case.nodes, 0.6)
    else:
        case.flags.append(f"--restrict-allocation-to={','.join(case.some(case.nodes, 0.6))}")


def evacuation_modes(case):
    if case.kind == "node-evacuate":
        mode = case.request["evac_mode"] = case.rng.choice(["secondary-only", "all", "all"])
        node = case.instances[case.request["instances"][0]]["nodes"][-(mode != "all")]
        case.request["instances"] = [n for n, i in case.instances.items() if node in i["nodes"]]


def flags(case):
    known = ["--no-capacity-checks", "--ignore-soft-errors", "--static-kvm-node-memory=0"]
    case.flags += case.some([*known, "--ignore-dynu", "--mond=no"], 0.5)


def as_text(case):
    """The text format also has processor speeds, more states, and auto_balance."""
    rng, known = case.rng, case.message["nodegroups"]
    case.flags = [flag for flag in case.flags if flag != "--ignore-dynu"]

    def yes(value):
        return "Y" if value else "N"

    def spec(values):
        return ",".join(map(str, values.values()))

    def node_row(name, node):
        exclusive = node["ndparams"]["exclusive_storage"]
        spindles = node["total_spindles"] if exclusive else node["ndparams"]["spindle_count"]
        measures = "total_memory reserved_memory free_memory total_disk free_disk total_cpus"
        return [
            *(name, *(node[key] for key in measures.split())),
            *(yes(node["offline"] or node["drained"]), node["group"], spindles),
            *(",".join(node["tags"]), yes(exclusive), node["free_spindles"]),
            *(node["reserved_cpus"], rng.choice([1.0, 1.5])),
        ]

    def instance_row(name, i):
        return [
            *(name, i["memory"], i["disk_space_total"], i["vcpus"]),
            *(rng.choice(STATUSES[i.get("admin_state", "up")]), yes(rng.random() < 0.9)),
            *([*i["nodes"], ""][:2]),
            *(i["disk_template"], ",".join(i["tags"]), i["spindle_use"]),
            *(i["disks"][0].get("spindles", "-"), yes(i.get("forthcoming"))),
        ]

    def policy_row(name, policy):
        ranges = ";".join(spec(bound) for pair in policy["minmax"] for bound in pair.values())
        return [
            *(name, spec(policy["std"]), ranges, ",".join(policy["disk-templates"])),
            *(policy["vcpu-ratio"], policy["spindle-ratio"]),
        ]

    sections = [
        [[g["name"], u, g["alloc_policy"], "", ",".join(g["networks"])] for u, g in known.items()],
        [node_row(*entry) for entry in case.nodes.items()],
        [instance_row(*entry) for entry in case.instances.items()],
        [[tag] for tag in case.message["cluster_tags"]],
        [policy_row(g["name"], g["ipolicy"]) for g in case.some(known.values(), 0.9)],
    ]
    case.text = "\n".join("".join("|".join(map(str, r)) + "\n" for r in rows) for rows in sections)


VARIATIONS = [
    groups,
    tags,
    tags,
    migration_tags,
    stopped_instances,
    forthcoming_instances,
    uneven_reports,
    policies,
    other_templates,
    exclusive_storage,
    restrictions,
    evacuation_modes,
    evacuation_modes,
    offline_nodes,
    flags,
    as_text,
]
