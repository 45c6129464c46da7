"""Small random hosts and guests, for property tests of fitting."""

from scheduler_service.model.hardware import (
    Cell,
    Device,
    DeviceRequest,
    GuestCell,
    Hardware,
    HardwareRequest,
    Pages,
)
from tests.support.properties import chance

NETWORKS = ("red", "blue")


def random_hardware(rng):
    count, threads = rng.choice((2, 1, 3, 4)), rng.choice((1, 2, 2, 4))
    sockets = not chance(rng, 0.1)
    cells = tuple(_cell(rng, id, threads, id // 2 if sockets else None) for id in range(count))
    devices = tuple(_device(rng, n, count) for n in range(rng.choice((4, 0, 2, 6))))
    return Hardware(cells, devices, rng.choice((1.0, 1.5)), rng.choice((1.0, 1.5)))


def _cell(rng, id, threads, socket):
    cpus = tuple(range(id * 100, id * 100 + threads * rng.randint(3, 6)))
    cut, legacy = rng.choice((2, 0, 3)), chance(rng, 0.3)
    dedicated = cpus if legacy else cpus[cut:]
    cores = tuple(cpus[n : n + threads] for n in range(0, len(cpus), threads))
    pages = (
        Pages(4, 2**20, rng.choice((0, 2**19, 2**20))),
        Pages(2048, rng.choice((2048, 0, 1024)), reserved=rng.choice((0, 1))),
        Pages(2**20, rng.choice((4, 0, 1))),
    )
    return Cell(
        id,
        12288,
        cpus if legacy else cpus[:cut],
        dedicated,
        cores[: rng.choice((6, 6, 1, 0))],
        pages[: rng.choice((3, 3, 3, 3, 2, 0))],
        socket,
        tuple(name for name in NETWORKS if chance(rng, 0.2)),
        chance(rng, 0.2),
        tuple(cpu for cpu in dedicated if chance(rng, 0.2)),
        rng.choice((0, 1, 3)),
        rng.choice((0, 4096, 11264)),
    )


def _device(rng, number, cells):
    kind, model = rng.choice((("GPU", "A"), ("GPU", "B"), ("NIC", None)))
    cell, slots = rng.choice((*range(cells), None)), rng.choice((4, 1))
    tags = (("dev_type", rng.choice(("type-VF", "type-VF", "type-PF"))), ("vendor_id", kind))
    return Device(f"d{number}", kind, model, cell, slots, rng.choice((0, 0, 1)), tags)


def random_request(rng, nova=False):
    policy = rng.choice(("dedicated", "shared", "mixed"))
    pins = policy != "shared"
    cells = [_guest_cell(rng, policy) for _ in range(rng.choice((1, 2, 2, 3, 0)))]
    wanted = rng.choice((0, 0, 1, 1, 2) if cells else (1, 2))
    return HardwareRequest(
        tuple(cells if chance(rng, 0.5) else cells[:1] * len(cells)),
        policy,
        rng.choice(("prefer", "prefer", "isolate", "require")) if pins else "prefer",
        rng.choice((None, None, None, -1, -2, -3, 2048)),
        pins and chance(rng, 0.25),
        tuple(name for name in NETWORKS if chance(rng, 0.15)),
        chance(rng, 0.15),
        tuple(_device_request(rng, nova) for _ in range(wanted)),
        nova,
    )


def _guest_cell(rng, policy):
    shared = {"dedicated": 0}.get(policy, rng.randint(1, 2))
    pinned = {"shared": 0, "mixed": rng.choice((1, 2, 0))}.get(policy, rng.randint(1, 4))
    return GuestCell(rng.choice((1024, 1536, 2048)), shared, pinned)


def _device_request(rng, nova):
    count, kind = rng.choice((1, 1, 2)), rng.choice(("GPU", "GPU", "NIC"))
    policy = rng.choice(("legacy", "required", "socket", "preferred"))
    if nova:
        return DeviceRequest(count, policy, specs=((("vendor_id", kind),),))
    models = rng.choice(((), (), ("A",))) if kind == "GPU" else ()
    return DeviceRequest(count, policy, kind, models, rng.choice((1, None, 2)))
