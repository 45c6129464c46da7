"""A fitter that tries everything. It imports nothing from the product, and only reads its data.

Start a ``Ledger`` from a host's hardware. ``can_fit`` says whether a guest could be added, and
``take`` checks an assignment against its request and records it, so a whole batch can be audited.
Devices must be asked for in the standalone form.
"""

from collections import Counter
from itertools import combinations, permutations, product


class Ledger:
    def __init__(self, host):
        self.host = host
        self.cells = {cell.id: cell for cell in host.cells}
        self.cpus = {c.id: set(c.dedicated_cpus) - set(c.pinned_cpus) for c in host.cells}
        self.vcpus = {c.id: c.used_vcpus for c in host.cells}
        self.memory = {c.id: c.used_memory_mb for c in host.cells}
        self.free_kb = {
            (c.id, p.size_kb): (p.total - p.used - p.reserved) * p.size_kb
            for c in host.cells
            for p in c.pages
        }
        self.slots = {device.address: device.slots - device.used for device in host.devices}

    def can_fit(self, request):
        return self.host.malformed is None and next(self.ways(request), None) is not None

    def ways(self, request):
        """Yield each possible pair of the cells' ids and the slots taken by address."""
        for ids in permutations(self.cells, len(request.cells)):
            roomy = all(self._holds(request, n, id) for n, id in enumerate(ids))
            if roomy and self._reaches_networks(request, ids):
                yield from ((ids, slots) for slots in self._device_ways(request, ids))

    def take(self, request, assignment):
        """Assert that the assignment meets the request and is free, and then record it."""
        ids = tuple(held.id for held in assignment.cells)
        slots = {share.address: share.slots for share in assignment.devices}
        assert len(slots) == len(assignment.devices)
        assert (ids, slots) in self.ways(request)
        for n, held in enumerate(assignment.cells):
            self._take_cpus(request, n, held)
            self._take_memory(request, n, held)
        for address, count in slots.items():
            self.slots[address] -= count

    def _take_cpus(self, request, n, held):
        guest, cpus = request.cells[n], held.pinned_cpus + held.emulator_cpus + held.idle_cpus
        assert (held.shared_vcpus, len(held.pinned_cpus)) == (
            guest.shared_vcpus,
            guest.pinned_vcpus,
        )
        assert len(held.emulator_cpus) == (request.isolate_emulator and n == 0)
        assert len(set(cpus)) == len(cpus) and set(cpus) <= self.cpus[held.id]
        if request.thread_policy == "isolate":
            for core in self._cores(held.id):
                working = core & {*held.pinned_cpus, *held.emulator_cpus}
                assert not working or (len(working) == 1 and core & self.cpus[held.id] <= set(cpus))
        self.cpus[held.id] -= set(cpus)
        self.vcpus[held.id] += held.shared_vcpus

    def _take_memory(self, request, n, held):
        assert held.memory_mb == request.cells[n].memory_mb
        self.memory[held.id] += held.memory_mb
        sizes = self._page_sizes(request, n, held.id)
        assert held.page_size_kb == (max(sizes) if request.page_size_kb else None)
        if sizes:
            self.free_kb[held.id, max(sizes)] -= held.memory_mb * 1024

    def _cores(self, id):
        listed = [set(core) for core in self.cells[id].cores]
        alone = [{cpu} for cpu in self.cpus[id] if not any(cpu in core for core in listed)]
        return listed + alone

    def _page_sizes(self, request, n, id):
        kb, asked = request.cells[n].memory_mb * 1024, request.page_size_kb
        totals = {pages.size_kb: pages.total * pages.size_kb for pages in self.cells[id].pages}
        sizes = sorted(totals)
        allowed = {None: sizes[:1], -1: sizes[:1], -2: sizes[1:], -3: sizes}.get(asked, [asked])
        floats = asked is None and request.cpu_policy == "shared"
        return [
            size
            for size in sizes
            if size in allowed and kb % size == 0
            if kb <= (totals[size] if floats else self.free_kb[id, size])
        ]

    def _holds(self, request, n, id):
        guest, cell, policy = request.cells[n], self.cells[id], request.cpu_policy
        if cell.pages or request.page_size_kb:
            if not self._page_sizes(request, n, id):
                return False
        elif guest.memory_mb + (policy != "shared") * self.memory[id] > cell.memory_mb:
            return False
        if policy != "dedicated" and (
            guest.shared_vcpus > len(cell.shared_cpus)
            or self.vcpus[id] + guest.shared_vcpus > len(cell.shared_cpus) * self.host.cpu_ratio
            or self.memory[id] + guest.memory_mb > cell.memory_mb * self.host.ram_ratio
        ):
            return False
        return policy == "shared" or self._pins(request, n, id)

    def _pins(self, request, n, id):
        count, extra = request.cells[n].pinned_vcpus, request.isolate_emulator and n == 0
        free = [len(core & self.cpus[id]) for core in self._cores(id)]
        if sum(free) < count + extra or (extra and not count):
            return False
        if request.thread_policy == "require":
            cores = {t: sum(threads >= t for threads in free) for t in range(2, 9)}
            return any(cores[t] and t * cores[t] >= count for t in cores)
        if request.thread_policy == "isolate":
            cell, widest = self.cells[id], max(map(len, self._cores(id)), default=1)
            if widest > 1 and set(cell.shared_cpus) != set(cell.dedicated_cpus):
                return False
            return 0 < count <= free.count(widest) and count + extra <= len(free) - free.count(0)
        return True

    def _reaches_networks(self, request, ids):
        def networks(cells):
            return {name for c in cells for name in (*c.physnets, *[None] * c.tunneled)}

        wanted = networks([request]) & networks(self.host.cells)
        return not ids or wanted <= networks(self.cells[id] for id in ids)

    def _device_ways(self, request, ids):
        each = [
            combinations([d for d in self.host.devices if self._allows(w, d, ids)], w.count)
            for w in request.devices
        ]
        for picks in product(*each):
            taken = Counter()
            for wanted, devices in zip(request.devices, picks, strict=True):
                taken.update({device.address: wanted.slots or device.slots for device in devices})
            if all(count <= self.slots[address] for address, count in taken.items()):
                yield dict(taken)

    def _allows(self, wanted, device, ids):
        assert not wanted.specs
        if wanted.type not in (None, device.type):
            return False
        if wanted.models and device.model not in wanted.models:
            return False
        if not ids or device.cell in ids or wanted.numa_policy == "preferred":
            return True
        if wanted.numa_policy == "socket":
            sockets = {cell.id: cell.socket for cell in self.host.cells}
            near = [sockets[id] for id in ids]
            return None not in sockets.values() and sockets.get(device.cell) in near
        return wanted.numa_policy == "legacy" and device.cell is None
