"""Six callers fill the lab's fleet until it refuses them all. This runs in Nova's environment."""

import json
import sys
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from novalab import client, seed
from novalab.settings import Settings

CALLERS = 6
ON_OVERBOOKED_HOSTS = """
SELECT resource_provider_id, consumer_id FROM allocations WHERE resource_provider_id IN (
    SELECT resource_provider_id FROM inventories i
    WHERE (total - reserved) * allocation_ratio < (
        SELECT SUM(used) FROM allocations a
        WHERE a.resource_provider_id = i.resource_provider_id
        AND a.resource_class_id = i.resource_class_id))
GROUP BY 1, 2 ORDER BY MIN(id)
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
        overbooked = defaultdict(list)
        for host, consumer in database.exec_driver_sql(ON_OVERBOOKED_HOSTS):
            overbooked[host].append(consumer)
    seed.release(settings, placed)
    print(json.dumps({"placed": placed, "last_two": [each[-2:] for each in overbooked.values()]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
