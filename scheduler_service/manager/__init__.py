"""The service's operations. RPC, HTTP, the command line and tests all come through here."""

from scheduler_service.manager.claims import Claims
from scheduler_service.manager.history import History
from scheduler_service.manager.inventory import Inventory
from scheduler_service.manager.placing import Placing
from scheduler_service.manager.upkeep import Upkeep


class Manager(Placing, Claims, Inventory, History, Upkeep):
    """One short method for each operation, in a file for each subject.

    Any number of threads may share a manager.
    """
