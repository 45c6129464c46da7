"""Compares the fitting engine with the answers of the lab's hardware oracle."""

import gzip
import json
from collections import Counter

from msgspec.structs import replace

from scheduler_service.formats import nova_hardware
from scheduler_service.model.hardware import AssignedCell, Assignment
from scheduler_service.model.reason import Reason
from scheduler_service.rules import fitting
from scheduler_service.rules.fitting.cells import backing, room_of


def is_free(hardware, assignment):
    """Say whether the host has everything that the assignment names, and has room for it."""
    cells = {cell.id: cell for cell in hardware.cells}
    free = Counter({device.address: device.free for device in hardware.devices})
    for share in assignment.devices:
        free[share.address] -= share.slots
    return (
        hardware.malformed is None
        and min(free.values(), default=0) >= 0
        and all(
            held.id in cells and _holds(hardware, cells.pop(held.id), held)
            for held in assignment.cells
        )
    )


def _holds(hardware, cell, held):
    cpus = held.held_cpus
    if len(set(cpus).intersection(cell.dedicated_cpus).difference(cell.pinned_cpus)) < len(cpus):
        return False
    if isinstance(backing(cell, held.memory_mb, held.page_size_kb, bool(cpus)), Reason):
        return False
    if cpus and not held.shared_vcpus:
        return True
    room = room_of(hardware, cell, threads=False)
    enough_vcpus = held.shared_vcpus <= min(room.shared_cpus, room.vcpus)
    return enough_vcpus and held.memory_mb <= room.memory_mb


class Recording:
    def __init__(self, path):
        header, *lines = map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
        self.most = header["most_copies"]
        self.cases = [line for line in lines if line["kind"] == "case"]
        columns = ("numa_topology", "pci_stats", "cpu_allocation_ratio", "ram_allocation_ratio")
        self.hosts = {
            line["host"]: nova_hardware.host_hardware(*(line[name] for name in columns))
            for line in lines
            if line["kind"] == "host"
        }

    def compare(self):
        """Return a tally of the answers, and a description of each disagreement."""
        tally, disagreements = Counter(), []
        survey, states = fitting.Survey(), [*map(fitting.reduced, self.hosts.values())]
        for case in self.cases:
            request, ids, pack = request_of(case)
            passing = dict(zip(self.hosts, survey.copies(states, request, 1, pack), strict=True))
            for answer in case["answers"]:
                mappings = answer.get("candidates", [{}])
                requests = [nova_hardware.with_providers(request, ids, each) for each in mappings]
                checks = list(self._checks(answer, requests, pack, tally))
                if "candidates" not in answer:
                    checks.append(("survey", passing[answer["host"]], _passes_both_ways(answer)))
                tally.update(answers=1, passes=answer["passes"], afresh="afresh" in answer)
                disagreements += [
                    f"case {case['case']}, {answer['host']}, {what}: {ours}, but Nova has {novas}"
                    for what, ours, novas in checks
                    if ours != novas
                ]
        return tally, disagreements

    def _checks(self, answer, requests, pack, tally):
        host = self.hosts[answer["host"]]
        yield "pci_weight", _pci_weight(host), answer["pci_weight"]
        steps = self._fill(host, requests, pack)
        yield "passes", bool(steps), _passes_both_ways(answer)
        if "kept" in answer:
            kept = [n for n, request in enumerate(requests) if _fit(host, [request], pack)]
            novas = answer["kept"] if _passes_both_ways(answer) else []
            if kept != novas and len(requests[0].cells) > 1 and kept[:1] == novas[:1] == [0]:
                # Nova's filter carries over from one candidate to the next, which a compute cannot.
                tally["kept_more"] += 1
                kept = [n for n in kept if n in novas]
            yield "kept", kept, novas
        novas = [_comparable(host, step) for step in answer["steps"]]
        if "afresh" not in answer:
            if novas and len(steps) == len(novas) and "consume_failed" in answer["steps"][-1]:
                # Nova chose the cells, but failed to record them, and so never took the devices.
                tally["consume_failed"] += 1
                steps[-1], novas[-1] = steps[-1][0], novas[-1][0]
            yield "steps", steps, novas
            if len(requests) == 1:
                yield "copies", fitting.copies(host, *requests, self.most, pack), answer["copies"]
            return
        faultless = [replace(request, nova_compute=False) for request in requests]
        afresh = [_comparable(host, step) for step in answer["afresh"]["steps"]]
        yield "afresh", self._fill(host, faultless, pack), afresh
        # We follow Nova until it takes a step that there is no room for.
        sound = _sound_steps(host, requests[0], answer["steps"])
        yield "steps", steps if sound == len(novas) else steps[:sound], novas[:sound]

    def _fill(self, host, requests, pack):
        steps = []
        while len(steps) < self.most and (given := _fit(host, requests, pack)):
            assert is_free(host, given)
            host = fitting.consumed(host, given)
            cells = [
                (c.id, c.page_size_kb, _cores(host, c.pinned_cpus), _cores(host, c.emulator_cpus))
                for c in given.cells
            ]
            pools = {f"{d.address.split('/')[0]}/{d.type}": d.free for d in host.devices if d.free}
            steps.append((cells, _pci_weight(host), pools if given.devices else None))
        return steps


def request_of(case):
    """Return a case's request, the ids of its device requests, and whether cells are packed."""
    spec = case["spec"]["nova_object.data"]
    fields = spec["numa_topology"], spec["pci_requests"], spec.get("network_metadata")
    ids = nova_hardware.request_ids(spec["pci_requests"])
    pack = case["options"]["packing_host_numa_cells_allocation_strategy"]
    return nova_hardware.guest_request(*fields), ids, pack


def _passes_both_ways(answer):
    return answer["passes"] and answer.get("afresh", answer)["passes"]


def _fit(host, requests, pack):
    fits = (fitting.fit(host, request, pack) for request in requests)
    return next((each for each in fits if isinstance(each, Assignment)), None)


def _pci_weight(host):
    return 100 - min(fitting.free_slots(host), 99)


def _cores(host, cpus):
    """Name each CPU by its core, because which thread Nova takes is an accident."""
    cores = [core for cell in host.cells for core in cell.cores]
    return sorted(next(core[0] for core in cores if cpu in core) for cpu in cpus)


def _comparable(host, step):
    cells = [
        (cell["id"], cell["pagesize"], _cores(host, cell["pinned"]), _cores(host, cell["emulator"]))
        for cell in step.get("cells", ())
    ]
    return cells, step["pci_weight"], step.get("pools")


def _sound_steps(host, request, steps):
    """Count Nova's steps up to the first that the host has no room for, or that is ill pinned."""
    for number, step in enumerate(steps):
        if "consume_failed" in step:
            return number
        held = []
        for index, (guest, cell) in enumerate(zip(request.cells, step["cells"], strict=True)):
            cpus = tuple(cell["pinned"]), tuple(cell["emulator"])
            wanted = guest.pinned_vcpus, int(request.isolate_emulator and index == 0)
            if tuple(map(len, cpus)) != wanted or (cell["pagesize"] or 0) < 0:
                return number
            memory = guest.memory_mb, cell["pagesize"]
            held.append(AssignedCell(cell["id"], *memory, guest.shared_vcpus, *cpus))
        if not is_free(host, Assignment(tuple(held))):
            return number
        host = fitting.consumed(host, Assignment(tuple(held)))
    return len(steps)
