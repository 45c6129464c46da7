"""An oracle: Nova's own NUMA and PCI code, run in this process on made-up hosts.

It needs no broker, database or Placement. Its output is described in
`tests/nova/recordings/hardware/README.md`.
"""

from __future__ import annotations

import gzip
import itertools
import json
import logging
import os
import random
import signal
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

from . import client, machines
from . import fleet as fl
from .hardware_requests import Draft, make_request
from .machines import Json, Machine
from .settings import CELL1_UUID, LabError

MOST_COPIES = 8
MOST_CANDIDATES = 6

Mappings = dict[str, list[str]]  # a request group's id, then its provider


def _load_nova() -> None:
    client.import_nova()
    from nova import conf

    conf.CONF([], project="nova", default_config_files=[], default_config_dirs=[])
    logging.disable(logging.WARNING)


def _host_row(name: str, machine: Machine) -> Json:
    return {
        "host": name,
        "style": machine.style,
        "cpu_allocation_ratio": machine.cpu_ratio,
        "ram_allocation_ratio": machine.ram_ratio,
        "numa_topology": machines.numa_column(machine),
        "pci_stats": machines.pci_column(machine),
    }


def _host_state(row: Json, candidates: list[Mappings]) -> Any:
    """What the scheduler makes of the stored columns."""
    from nova import objects
    from nova.objects import pci_device_pool
    from nova.scheduler import host_manager

    name = row["host"]
    node = objects.ComputeNode(
        uuid=fl.stable_uuid("node", name), hypervisor_hostname=name, hypervisor_type="QEMU",
        hypervisor_version=9000000, host_ip="192.0.2.1", cpu_info="{}", supported_hv_specs=[],
        vcpus=0, vcpus_used=0, memory_mb=0, free_ram_mb=0, local_gb=0, local_gb_used=0,
        free_disk_gb=0, disk_available_least=0, stats={}, metrics="[]", updated_at=None,
        cpu_allocation_ratio=row["cpu_allocation_ratio"], disk_allocation_ratio=1.0,
        ram_allocation_ratio=row["ram_allocation_ratio"], numa_topology=row["numa_topology"],
        pci_device_pools=pci_device_pool.from_pci_stats(row["pci_stats"]),
    )  # fmt: skip
    state = host_manager.HostState(name, name, CELL1_UUID)
    state.update(compute=node)
    state.allocation_candidates = [{"mappings": mappings} for mappings in candidates]
    return state


def _candidates(spec: Any, machine: Machine) -> list[Mappings]:
    """Some of the ways in which Placement could map the devices to providers."""
    if not spec.requested_resources:
        return [{}]
    (wanted,) = spec.pci_requests.requests[0].spec
    free = {
        pool["rp_uuid"]: pool["count"]
        for pool in machine.pools
        if "rp_uuid" in pool and pool["product_id"] == wanted["product_id"]
    }
    groups = [group.requester_id for group in spec.requested_resources]
    return [
        {group: [provider] for group, provider in zip(groups, choice, strict=True)}
        for choice in itertools.combinations_with_replacement(free, len(groups))
        if all(choice.count(provider) <= free[provider] for provider in choice)
    ][:MOST_CANDIDATES]


@contextmanager
def _each_cell_afresh() -> Iterator[None]:
    """Stop one try at fitting a guest cell from swaying the next.

    Nova writes a host cell's id and a page size into the guest cell as it goes, and keys
    a cache by that id. Here it gets a copy to write in, and a key that never recurs.
    """
    from nova.virt import hardware

    fit, keys, tried = hardware._numa_fit_instance_cell, itertools.count(1000), {}

    def on_a_copy(host_cell: Any, cell: Any, *rest: Any) -> Any:
        cell.id, pair = next(keys), (id(host_cell), id(cell))
        if pair not in tried:  # holding both keeps their ids from being used again
            tried[pair] = (fit(host_cell, cell.obj_clone(), *rest), host_cell, cell)
        return tried[pair][0]

    with mock.patch.object(hardware, "_numa_fit_instance_cell", on_a_copy):
        yield


class Oracle:
    def __init__(self) -> None:
        from nova.scheduler.filters import numa_topology_filter, pci_passthrough_filter
        from nova.scheduler.weights import pci

        self.numa = numa_topology_filter.NUMATopologyFilter()
        self.pci = pci_passthrough_filter.PciPassthroughFilter()
        self.weigher = pci.PCIWeigher()

    def passes(self, state: Any, spec: Any) -> bool:
        return bool(self.pci.host_passes(state, spec) and self.numa.host_passes(state, spec))

    def answer(self, row: Json, spec: Any, candidates: list[Mappings]) -> tuple[Json, float]:
        """All that is recorded for one host, and the CPU seconds of the two filters."""
        from nova import objects

        state = _host_state(row, candidates)
        offered = state.allocation_candidates
        started = time.process_time()
        pci = self.pci.host_passes(state, spec)
        state.allocation_candidates = offered
        numa = self.numa.host_passes(state, spec)
        seconds = time.process_time() - started
        if pci and numa and spec.requested_resources:  # one candidate must suit both
            self.pci.host_passes(state, spec)
        passes = pci and numa and bool(state.allocation_candidates)
        answer: Json = {"host": row["host"], "passes": passes, "numa_filter": numa}
        answer |= {"pci_filter": pci, "pci_weight": self.weigher._weigh_object(state, spec)}
        if spec.requested_resources:
            kept = [c["mappings"] for c in state.allocation_candidates] if passes else []
            answer |= {"candidates": candidates, "kept": [candidates.index(m) for m in kept]}
        if passes:
            limits = objects.SchedulerLimits.from_dict(state.limits)
            answer["limits"] = machines.settled(limits.obj_to_primitive())
        steps = self.fill(row, spec, candidates) if passes else []
        answer |= {"copies": len(steps), "steps": steps}

        cells = spec.numa_topology.cells if spec.numa_topology else []
        carries_over = len(cells) > 1 or any((cell.pagesize or 0) < 0 for cell in cells)
        if passes and (carries_over or len(candidates) > 1):
            batch = self.fill(row, spec, candidates, batch=True)
            if batch != steps:
                answer["in_one_batch"] = {"copies": len(batch), "steps": batch}
        if carries_over:
            with _each_cell_afresh():
                afresh = self.fill(row, spec, candidates) if pci else []
            if afresh != steps:
                answer["afresh"] = {"passes": bool(afresh), "copies": len(afresh), "steps": afresh}
        return answer, seconds

    def fill(
        self, row: Json, spec: Any, candidates: list[Mappings], batch: bool = False
    ) -> list[Json]:
        """Filter and consume until the host is full. A batch reuses one spec, as Nova does."""
        state, steps, used = _host_state(row, candidates), [], spec.obj_clone()
        while len(steps) < MOST_COPIES:
            if not batch:
                used = spec.obj_clone()
                state.allocation_candidates = [{"mappings": m} for m in candidates]
            if not self.passes(state, used):
                break
            for group in used.requested_resources:
                group.provider_uuids = state.allocation_candidates[0]["mappings"][
                    group.requester_id
                ]
            state.updated = None
            state.consume_from_request(used)
            step: Json = {"pci_weight": self.weigher._weigh_object(state, used)}
            if used.numa_topology:
                step["cells"] = [_placed(cell) for cell in used.numa_topology.cells]
            if used.pci_requests.requests:
                step["pools"] = {
                    f"{pool['address']}/{pool['dev_type']}": pool["count"]
                    for pool in state.pci_stats.pools
                    if pool["count"]
                }
            steps.append(step)
            # Nova logs a failure to consume and goes on, with a state that means nothing.
            if state.updated is None or (spec.numa_topology and not used.numa_topology):
                step["consume_failed"] = True
                break
        return steps


def _placed(cell: Any) -> Json:
    return {
        "id": cell.id,
        "pagesize": cell.pagesize,
        "pinned": sorted((cell.cpu_pinning or {}).values()),
        "emulator": sorted(cell.cpuset_reserved or ()),
    }


def _spec(draft: Draft, label: str) -> Any:
    """Apply the draft's options to Nova, and build its RequestSpec."""
    from nova import conf

    conf.CONF.set_override("packing_host_numa_cells_allocation_strategy", draft.pack, "compute")
    conf.CONF.set_override("pci_in_placement", draft.pci_in_placement, "filter_scheduler")
    request = draft.request
    return client.build_spec(request, request.instance_uuids(label), client.user_context())


def _queries(spec: Any) -> list[str]:
    """What Placement is asked, before any pre-filter: one query, or that and the fallback."""
    from nova.scheduler.utils import ResourceRequest

    asked = [ResourceRequest.from_request_spec(spec.obj_clone())]
    if asked[0].cpu_pinning_requested:
        asked.append(ResourceRequest.from_request_spec(spec.obj_clone(), False))
    return [query.to_querystring() for query in asked]


def _drafts(seed: int) -> Iterator[tuple[random.Random, Draft, Any]]:
    from nova import exception

    for number in itertools.count():
        rng = random.Random(f"request/{seed}/{number}")
        draft = make_request(rng)
        try:
            yield rng, draft, _spec(draft, f"{seed}/{number}")
        except exception.Invalid:
            continue


def _sample(verdicts: Iterator[tuple[str, bool]], size: int) -> list[str]:
    """As near to half passes as can be found among five times as many hosts."""
    passed: list[str] = []
    failed: list[str] = []
    for name, passes in itertools.islice(verdicts, 5 * size):
        (passed if passes else failed).append(name)
        if min(len(passed), len(failed)) >= size / 2:
            break
    passed = passed[: max(size // 2, size - len(failed))]
    return sorted(passed + failed[: size - len(passed)])


def record(seed: int, hosts: int, cases: int, sample: int, out: Path) -> Json:
    """Write JSON lines: a header, the hosts, then the cases. Return a tally."""
    _load_nova()
    oracle = Oracle()
    made = {
        f"host-{n:03d}": machines.make_machine(random.Random(f"host/{seed}/{n}"))
        for n in range(hosts)
    }
    rows = {name: _host_row(name, machine) for name, machine in made.items()}
    unused = {name: _host_state(row, []) for name, row in rows.items()}

    def verdicts(names: list[str], spec: Any) -> Iterator[tuple[str, bool]]:
        for name in names:
            if candidates := _candidates(spec, made[name]):  # or Placement would leave it out
                unused[name].allocation_candidates = [{"mappings": m} for m in candidates]
                yield name, oracle.passes(unused[name], spec)

    lines = [{"kind": "header", "nova": version("nova"), "seed": seed, "most_copies": MOST_COPIES}]
    lines += [{"kind": "host", **row} for row in rows.values()]
    features: dict[str, Counter[str]] = defaultdict(Counter)
    totals: Counter[str] = Counter()
    seconds = []
    for number, (rng, draft, spec) in enumerate(itertools.islice(_drafts(seed), cases)):
        answers = []
        for name in _sample(verdicts(rng.sample(list(made), hosts), spec), sample):
            answer, spent = oracle.answer(rows[name], spec, _candidates(spec, made[name]))
            answers.append(answer)
            seconds.append(spent)
            outcome = "pass" if answer["passes"] else "fail"
            totals.update([outcome, *(key for key in ("afresh", "in_one_batch") if key in answer)])
            for feature in set(draft.features):
                features[feature][outcome] += 1
        lines.append({
            "kind": "case", "case": number, "features": draft.features,
            "options": {"packing_host_numa_cells_allocation_strategy": draft.pack,
                        "pci_in_placement": draft.pci_in_placement},
            "spec": machines.settled(spec.obj_to_primitive()),
            "placement_queries": _queries(spec), "answers": answers,
        })  # fmt: skip
    data = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(gzip.compress(data, mtime=0) if out.suffix == ".gz" else data)
    return {
        **totals,
        "filters_cpu_ms_per_host": _milliseconds(seconds),
        "pass/fail": {name: f"{n['pass']}/{n['fail']}" for name, n in sorted(features.items())},
    }


def _milliseconds(seconds: list[float]) -> Json:
    figures = {"p50": statistics.median, "mean": statistics.mean, "max": max}
    return {name: round(1000 * of(seconds), 2) for name, of in figures.items() if seconds}


class _OutOfTime(BaseException):
    """Not an Exception, which Nova might swallow."""


def _give_up(*_: object) -> None:
    raise _OutOfTime


def bench(
    seed: int,
    hosts: int,
    cells: int,
    request: client.Request,
    patience: float,
    budget: float,
    with_inputs: bool = False,
) -> Json:
    """CPU time of Nova's two filters on each host, and of parsing its columns.

    The inputs are the spec and every host's columns. With them comes each host's outcome.
    """
    _load_nova()
    from nova import exception

    try:
        oracle, spec = Oracle(), _spec(Draft(request), "bench")
    except exception.Invalid as error:
        raise LabError(f"Nova's API would refuse this request: {error}") from error
    signal.signal(signal.SIGPROF, _give_up)
    parsing: list[float] = []
    times: dict[str, list[float]] = {"passed": [], "failed": [], "abandoned": []}
    seeds = (random.Random(f"host/{seed}/{number}") for number in range(hosts))
    made = (machines.make_machine(rng, cells, "split") for rng in seeds)
    rows = [_host_row(f"host-{number}", machine) for number, machine in enumerate(made)]
    outcomes: list[str] = []
    inputs = {"spec": machines.settled(spec.obj_to_primitive()), "rows": rows, "outcomes": outcomes}
    for row in rows:
        started = time.thread_time()
        state = _host_state(row, [{}])
        parsed = time.thread_time()
        try:
            signal.setitimer(signal.ITIMER_PROF, patience)
            outcome = "passed" if oracle.passes(state, spec) else "failed"
            signal.setitimer(signal.ITIMER_PROF, 0)
        except _OutOfTime:
            outcome = "abandoned"
        times[outcome].append(time.thread_time() - parsed)
        parsing.append(parsed - started)
        outcomes.append(outcome)
        if sum(map(sum, times.values())) > budget:
            break
    return {
        "hosts": len(parsing),
        "cells": cells,
        "parse_cpu_s": round(sum(parsing), 2),
        "filter_cpu_s": round(sum(map(sum, times.values())), 2),
        **{name: {"hosts": len(s), "cpu_ms": _milliseconds(s)} for name, s in times.items()},
        "load_1min": round(os.getloadavg()[0], 2),
        **(inputs if with_inputs else {}),
    }
