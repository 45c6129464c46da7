"""Six callers fill the lab's fleet until it refuses them all. This runs in Nova's environment."""

import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

from novalab import client, seed
from novalab.settings import Settings

CALLERS = 6
OVERBOOKED = """
SELECT COUNT(DISTINCT resource_provider_id) FROM inventories i
WHERE (total - reserved) * allocation_ratio < (
    SELECT SUM(used) FROM allocations a
    WHERE a.resource_provider_id = i.resource_provider_id
    AND a.resource_class_id = i.resource_class_id)
"""


def main(state, broker=None):
    client.load_nova(settings := Settings.load(state), broker)
    from nova import exception

    api, request = client.scheduler_api(), client.Request(memory_mb=90_000)

    def fill(_):
        placed = []
        try:
            while client.select(api, request, name := [str(uuid.uuid4())]):
                placed += name
        except exception.NoValidHost:
            return placed

    with ThreadPoolExecutor(CALLERS) as pool:
        placed = [name for names in pool.map(fill, range(CALLERS)) for name in names]
    with seed.connect(settings.database("placement")) as database:
        overbooked = database.exec_driver_sql(OVERBOOKED).scalar()
    seed.release(settings, placed)
    print(f"{len(placed)} placed, {overbooked} hosts overbooked")


if __name__ == "__main__":
    main(*sys.argv[1:])
