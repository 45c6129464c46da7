"""Hardware, requests for it and assignments of it, as they are stored."""

from scheduler_service.backends.sql.formats import Names, Pairs, Stored

Cpus = tuple[int, ...]


class StoredPages(Stored, frozen=True):
    size_kb: int
    total: int
    used: int = 0
    reserved: int = 0


class StoredCell(Stored, frozen=True):
    id: int
    memory_mb: int
    shared_cpus: Cpus = ()
    dedicated_cpus: Cpus = ()
    cores: tuple[Cpus, ...] = ()
    pages: tuple[StoredPages, ...] = ()
    socket: int | None = None
    physnets: Names = ()
    tunneled: bool = False
    pinned_cpus: Cpus = ()
    used_vcpus: int = 0
    used_memory_mb: int = 0


class StoredDevice(Stored, frozen=True):
    address: str
    type: str = ""
    model: str | None = None
    cell: int | None = None
    slots: int = 1
    used: int = 0
    tags: Pairs = ()
    provider: str | None = None


class StoredHardware(Stored, frozen=True):
    cells: tuple[StoredCell, ...] = ()
    devices: tuple[StoredDevice, ...] = ()
    cpu_ratio: float = 1.0
    ram_ratio: float = 1.0
    malformed: str | None = None


class StoredGuestCell(Stored, frozen=True):
    memory_mb: int
    shared_vcpus: int = 0
    pinned_vcpus: int = 0


class StoredDeviceRequest(Stored, frozen=True):
    count: int = 1
    numa_policy: str = "legacy"
    type: str | None = None
    models: Names = ()
    slots: int | None = None
    specs: tuple[tuple[tuple[str, str | None], ...], ...] = ()
    providers: Names = ()


class StoredHardwareRequest(Stored, frozen=True):
    cells: tuple[StoredGuestCell, ...] = ()
    cpu_policy: str = "shared"
    thread_policy: str = "prefer"
    page_size_kb: int | None = None
    isolate_emulator: bool = False
    physnets: Names = ()
    tunneled: bool = False
    devices: tuple[StoredDeviceRequest, ...] = ()
    nova_compute: bool = False


class StoredAssignedCell(Stored, frozen=True):
    id: int
    memory_mb: int
    page_size_kb: int | None = None
    shared_vcpus: int = 0
    pinned_cpus: Cpus = ()
    emulator_cpus: Cpus = ()
    idle_cpus: Cpus = ()


class StoredAssignedDevice(Stored, frozen=True):
    address: str
    slots: int = 1


class StoredAssignment(Stored, frozen=True):
    cells: tuple[StoredAssignedCell, ...] = ()
    devices: tuple[StoredAssignedDevice, ...] = ()
