"""The ``aggregate`` commands: list, set and remove."""

import dataclasses
from argparse import Namespace

from scheduler_service.cmd import listing
from scheduler_service.cmd.display import lists as display
from scheduler_service.cmd.result import Result, done, warned
from scheduler_service.cmd.session import Session
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import lists, schema
from scheduler_service.formats.quantities import counted
from scheduler_service.model.aggregate_edits import Edit
from scheduler_service.model.values import Metadata


def aggregate_list(session: Session, arguments: Namespace) -> Result:
    manager = session.manager
    found = lists.everything(manager.aggregate_page, listing.query(lists.AggregateQuery, arguments))
    result = listing.result(arguments, "aggregates", found, display.aggregates(), ["name"])
    idle = manager.idle_metadata([each["name"] for each in found])
    return dataclasses.replace(result, notes=[*result.notes, *warned(e["message"] for e in idle)])


def aggregate_set(session: Session, arguments: Namespace) -> Result:
    # --add and --remove take every word that follows them, so KEY=VALUE may be among their hosts.
    words = [*arguments.add, *arguments.remove]
    settings = _metadata([*(word for word in words if "=" in word), *arguments.settings])
    add, remove = ([w for w in each if "=" not in w] for each in (arguments.add, arguments.remove))
    name, manager = schema.convert(arguments.name, schema.Name, "NAME"), session.manager
    if "=" in name:
        raise InvalidRequest(f"give the aggregate's name before {name}")
    is_new, now = manager.set_aggregate(Edit(name, add, remove, settings))
    sizes = f"{counted(len(now['hosts']), 'host')} and {counted(len(now['metadata']), 'key')}"
    message = f"{'Created' if is_new else 'Updated'} the aggregate {name}, which now has {sizes}."
    idle = manager.idle_metadata([name], with_labels=True)
    return done(message, [each["message"] for each in idle], aggregate=now, created=is_new)


def _metadata(settings: list[str]) -> Metadata:
    table: dict[str, str] = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not (key and equals):
            raise InvalidRequest(f"{setting} is not KEY=VALUE; to add a host, give --add")
        if table.setdefault(key.strip(), value.strip()) != value.strip():
            raise InvalidRequest(f"{key} is given twice; to list values, write {key}=a,b")
    return schema.metadata(schema.convert(table, schema.Labels, "KEY=VALUE"), "metadata")


def aggregate_remove(session: Session, arguments: Namespace) -> Result:
    session.manager.remove_aggregate(name := arguments.name)
    return done(f"Removed the aggregate {name}. Its hosts stay in the fleet.", removed=name)
