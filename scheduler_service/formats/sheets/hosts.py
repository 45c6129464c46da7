"""Reads a table that has a row for each host."""

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import fleet_file
from scheduler_service.formats.fleet_file import MAX_HOSTS, Amendments
from scheduler_service.formats.sheets import columns, layouts, records
from scheduler_service.formats.sheets.records import Loaded, Reader, Record
from scheduler_service.formats.sheets.tables import Table
from scheduler_service.model.host import node_key
from scheduler_service.model.listing import FleetListing, HostEntry

SHEET_NAMES = ("hosts", "vhost", "hypervisors")


def rate(titles: list[str]) -> int:
    """Rate a row as the heading of a table of hosts."""
    found = list(columns.meanings(titles, layouts.of_hosts(titles)))
    rating = records.rating(found, lambda keys: bool(keys & {"host", "node"}))
    if rating < records.COMPLETE or layouts.instance_title(titles):
        return min(rating, records.INCOMPLETE)
    # A summary above the heading, such as "Hosts, Total CPUs", must not be taken for it.
    return records.PLAIN if any(map(columns.plain_resource, titles)) else rating


def load(table: Table) -> Loaded:
    titles = table.heading.cells
    if title := layouts.instance_title(titles):
        raise InvalidRequest(
            f"its column {title} suggests that it lists instances, which claim import reads; if "
            f"it lists hosts, {columns.HIDE}"
        )
    reader = Reader(table, layouts.of_hosts(titles), "hosts", MAX_HOSTS)
    problems, entries, lines = reader.problems, [], dict[str, int]()
    for record in reader.records():
        if name := record.fields.get("host"):
            first = lines.setdefault(node_key(name, record.fields.get("node", "")), record.line)
            if first != record.line:
                problems.add_twin(record.line, f"host {name}", first)
        if record.line not in problems.lines:
            with problems.catching(record.line):
                entries.append(_entry(record))
    return reader.loaded(FleetListing(entries))


def _entry(record: Record) -> HostEntry:
    if "host" not in record.fields:
        raise InvalidRequest("the host has no name")
    for name, stock in record.stocks.items():
        if "total" not in stock:
            raise InvalidRequest(f"it gives the {min(stock)} of {name}, but not the total")
    return fleet_file.decode_host(record.fields | {"inventory": Amendments(record.stocks)})
