"""Reads a table that has a row for each instance, and matches its hosts to the fleet's."""

from collections import defaultdict
from functools import cache, partial
from typing import Any

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import fleet_file
from scheduler_service.formats.quantities import counted, joined, noun
from scheduler_service.formats.schema import present
from scheduler_service.formats.sheets import columns, layouts, records
from scheduler_service.formats.sheets.records import Loaded, Reader, Record
from scheduler_service.formats.sheets.tables import Table
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.host import host_of, node_key, node_of
from scheduler_service.model.listing import FleetListing, HostEntry, ListedInstance
from scheduler_service.model.twins import twins_of
from scheduler_service.model.values import MEMORY_MB, VCPU, fold

MAX_INSTANCES = 1_000_000
SHEET_NAMES = ("instances", "vinfo", "vms")


def rate(titles: list[str]) -> int:
    """Rate a row as the heading of a table of instances."""
    found = columns.meanings(titles, layouts.of_instances(titles))
    rating = records.rating(
        found, lambda keys: bool(keys & {"host", "node"} and keys & {"uuid", "name"})
    )
    return min(rating, records.INCOMPLETE) if layouts.of_hosts(titles).export else rating


def load(table: Table, fleet: Fleet) -> Loaded:
    if not len(fleet):
        raise InvalidRequest("the fleet has no hosts yet: run fleet import first")
    reader = _reader(table)
    problems, lines, skipped = reader.problems, dict[str, int](), 0
    find_node = cache(partial(_node, fleet))
    on_node: dict[str, list[ListedInstance]] = defaultdict(list)
    sizes = reader.classes & {VCPU, MEMORY_MB}
    renamed: dict[str, str] = {}
    for record in reader.records():
        fields, line = record.fields, record.line
        if fields.pop("is_template", False) | fields.pop("is_placeholder", False):
            skipped += 1
            continue
        if not (uuid := fields.setdefault("uuid", fields.get("name"))):
            problems.add(line, "the instance has no name and no uuid")
        elif (first := lines.setdefault(fold(uuid), line)) != line:
            problems.add_twin(line, f"instance {uuid[:255]}", first)
        for name in sorted(sizes - record.stocks.keys()) if record.stocks else ():
            problems.add(line, f"its cell for {noun(name)} is empty: write 0 if it holds none")
        with problems.catching(line):
            key = find_node(host := fields.pop("host", None), fields.pop("node", None))
            if host_of(key) != fold(host):
                renamed[host] = host_of(key)
            if line not in problems.lines:
                on_node[key].append(fleet_file.decode_instance(_document(record)))
    if skipped:
        reader.notes.append(f"Passed over {counted(skipped, 'row')} of templates or placeholders.")
    for name, stored in list(renamed.items())[:1]:
        reader.notes.append(
            f"Took {counted(len(renamed), 'host name')} in a longer or shorter form, such as "
            f"{name} for {stored}."
        )
    entries = [HostEntry(host_of(key), node_of(key), {}, each) for key, each in on_node.items()]
    return reader.loaded(FleetListing(entries))


def _reader(table: Table) -> Reader:
    titles = table.heading.cells
    if export := layouts.of_hosts(titles).export:
        raise InvalidRequest(f"it is {export}, which fleet import reads")
    reader = Reader(table, layouts.of_instances(titles), "instances", MAX_INSTANCES)
    if not reader.has("uuid", "name"):
        reader.refuse_heading(
            "no column names the instance: give that one the title Name or UUID, or use fleet "
            "import if the rows are hosts"
        )
    elif not reader.has("uuid"):
        reader.notes.append("No column gives uuids, so each instance is known by its name.")
    if not (reader.has("group") and reader.has("policy")):  # Alone, either could mean anything.
        reader.pass_over("group", "policy", "scope")
    return reader


def _node(fleet: Fleet, host: str | None, node: str | None) -> str:
    """Return the key of the node that a row names. Its host's name may lack or add a domain."""
    if not host:
        raise InvalidRequest("the instance has no host")
    names = [host] if fleet.rows_of_host(host) else sorted(set(twins_of(fleet, host)))
    if not names:
        raise InvalidRequest(f"the fleet has no host {host}: add it with fleet import first")
    if len(names) > 1:
        raise InvalidRequest(f"host {host} is short for several: {joined(names[:3])}")
    keys = [fleet.keys[row] for row in fleet.rows_of_host(names[0])]
    if len(keys) == 1:
        return keys[0]
    if (key := node_key(names[0], node or "")) not in keys:
        raise InvalidRequest(f"host {host} has several nodes: name one of them in a column Node")
    return key


def _document(record: Record) -> dict[str, Any]:
    """Return the row as an instance of a fleet file."""
    fields = dict(record.fields)
    group = present({key: fields.pop(key, None) for key in ("group", "policy", "scope")})
    if "group" in group:
        fields["group"] = {"id": group.pop("group"), **group}
    if flavor := fields.pop("flavor_name", None):
        fields["request"] = {"flavor_name": flavor}
    return fields | {"resources": {name: each["total"] for name, each in record.stocks.items()}}
