"""What is inside a host, what a guest asks of it, and what the guest is given.

A *cell* here is a NUMA cell: some CPUs, and the memory nearest to them. ``rules.fitting`` has the
functions that work on these types.
"""

from typing import Literal

from msgspec import Struct

# A host or a request that is larger than these limits is refused before any search.
MAX_CELLS = 64
MAX_CPUS = 8192
MAX_PAGE_SIZES = 8
MAX_DEVICES = 1024
MAX_DEVICE_REQUESTS = 64

# A guest may ask for one of these in place of a page size. The numbers are Nova's.
SMALL_PAGES, LARGE_PAGES, ANY_PAGES = -1, -2, -3

Cpus = tuple[int, ...]  # CPU numbers, in ascending order.
Tags = tuple[tuple[str, str], ...]  # Keys and their values, in order of key.
Spec = tuple[tuple[str, str | None], ...]  # Tags that a device must have. None means "must lack".

CpuPolicy = Literal["shared", "dedicated", "mixed"]
ThreadPolicy = Literal["prefer", "isolate", "require"]
NumaPolicy = Literal["required", "socket", "legacy", "preferred"]


class Pages(Struct, frozen=True, omit_defaults=True, gc=False):
    """A cell's memory pages of one size. The amounts are numbers of pages."""

    size_kb: int
    total: int
    used: int = 0
    reserved: int = 0

    @property
    def free(self) -> int:
        return self.total - self.used - self.reserved


class Cell(Struct, frozen=True, omit_defaults=True, gc=False):
    """One NUMA cell of a host, and how much of it is in use."""

    id: int
    memory_mb: int  # This counts pages of every size.
    shared_cpus: Cpus = ()
    dedicated_cpus: Cpus = ()
    cores: tuple[Cpus, ...] = ()  # A CPU that is in none of these is a core of its own.
    pages: tuple[Pages, ...] = ()  # Smallest first. If there are any, the first are ordinary pages.
    socket: int | None = None
    physnets: tuple[str, ...] = ()  # The physical networks that are attached to this cell.
    tunneled: bool = False  # Tunnelled networks are attached to this cell.
    pinned_cpus: Cpus = ()
    used_vcpus: int = 0  # The guests' vCPUs that run on the shared CPUs.
    used_memory_mb: int = 0


class Device(Struct, frozen=True, omit_defaults=True, gc=False):
    """A device that is shared out in slots. One of Nova's pools has a slot for each free device."""

    address: str  # No other device of the host has the same.
    type: str = ""
    model: str | None = None
    cell: int | None = None
    slots: int = 1
    used: int = 0
    tags: Tags = ()  # These include vendor_id, product_id and dev_type, where they are known.
    provider: str | None = None  # The resource provider that stands for the device in Placement.

    @property
    def free(self) -> int:
        return max(self.slots - self.used, 0)

    def is_a(self, kind: str | None) -> bool:
        """Return whether the device is of this type, in any letter case. None matches all."""
        return kind is None or kind.lower() == self.type.lower()


class Hardware(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    """A host's cells and devices, and how much of them is in use."""

    cells: tuple[Cell, ...] = ()
    devices: tuple[Device, ...] = ()
    cpu_ratio: float = 1.0
    ram_ratio: float = 1.0
    malformed: str | None = None  # Why the host's description was unreadable. Nothing then fits.


class GuestCell(Struct, frozen=True, omit_defaults=True, gc=False):
    """One cell of a guest. It needs a host cell that no other cell of that guest is on."""

    memory_mb: int
    shared_vcpus: int = 0
    pinned_vcpus: int = 0


class DeviceRequest(Struct, frozen=True, omit_defaults=True, gc=False):
    """A request for devices, in one of two forms.

    Nova's form has ``specs``. It takes ``count`` slots in all, from devices that match any spec.
    The standalone form has none. It takes ``slots`` from each of ``count`` different devices.
    """

    count: int = 1
    numa_policy: NumaPolicy = "legacy"
    type: str | None = None
    models: tuple[str, ...] = ()  # If this is empty, any model will do.
    slots: int | None = None  # None asks for the whole of each device.
    specs: tuple[Spec, ...] = ()
    providers: tuple[str, ...] = ()  # In Nova's form, the provider of each slot, if it is decided.


class HardwareRequest(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    """What one guest asks of a host's cells and devices."""

    cells: tuple[GuestCell, ...] = ()
    cpu_policy: CpuPolicy = "shared"
    thread_policy: ThreadPolicy = "prefer"
    page_size_kb: int | None = None  # A size, or SMALL_PAGES, LARGE_PAGES or ANY_PAGES.
    isolate_emulator: bool = False  # The emulator gets a dedicated CPU in the guest's first cell.
    physnets: tuple[str, ...] = ()
    tunneled: bool = False
    devices: tuple[DeviceRequest, ...] = ()
    # nova-compute will fit this guest again, so it must also pass Nova's own, faulty, search.
    nova_compute: bool = False


class AssignedCell(Struct, frozen=True, omit_defaults=True, gc=False):
    """What one guest cell holds in the host cell ``id``."""

    id: int
    memory_mb: int
    page_size_kb: int | None = None  # A guest that asked for no size uses the smallest pages.
    shared_vcpus: int = 0
    pinned_cpus: Cpus = ()
    emulator_cpus: Cpus = ()
    idle_cpus: Cpus = ()  # The other threads of isolated cores, which no guest may use.

    @property
    def held_cpus(self) -> Cpus:
        return self.pinned_cpus + self.emulator_cpus + self.idle_cpus


class AssignedDevice(Struct, frozen=True, omit_defaults=True, gc=False):
    address: str
    slots: int = 1


class Assignment(Struct, frozen=True, omit_defaults=True, gc=False):
    """What one guest holds in a host. The cells are in the guest's order."""

    cells: tuple[AssignedCell, ...] = ()
    devices: tuple[AssignedDevice, ...] = ()  # Each device appears once.


def excess(subject: Hardware | HardwareRequest) -> str | None:
    """Name the limit that a host or a request is past, as in "more than 64 NUMA cells"."""
    sizes = [(len(subject.cells), MAX_CELLS, "NUMA cells")]
    if isinstance(subject, Hardware):
        cpus = sum(len({*cell.shared_cpus, *cell.dedicated_cpus}) for cell in subject.cells)
        page_sizes = max((len(cell.pages) for cell in subject.cells), default=0)
        sizes += [
            (cpus, MAX_CPUS, "CPUs"),
            (page_sizes, MAX_PAGE_SIZES, "page sizes"),
            (len(subject.devices), MAX_DEVICES, "devices"),
        ]
    else:
        sizes += [
            (
                sum(cell.shared_vcpus + cell.pinned_vcpus for cell in subject.cells),
                MAX_CPUS,
                "CPUs",
            ),
            (len(subject.devices), MAX_DEVICE_REQUESTS, "device requests"),
            (sum(wanted.count for wanted in subject.devices), MAX_DEVICES, "devices"),
        ]
    return next((f"more than {most} {what}" for size, most, what in sizes if size > most), None)
