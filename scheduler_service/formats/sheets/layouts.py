"""The tables that we know: our own two, OpenStack's list of hypervisors, and two of RVTools'."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import schema
from scheduler_service.formats.sheets.columns import (
    FIELDS,
    Column,
    Layout,
    plain_resource,
    spelling,
)
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU


def _as(kind: Any) -> Callable[[str], Any]:
    return lambda text: schema.convert(text, kind, "")


_name, _text = _as(schema.Name), _as(schema.Text)


def _flag(text: str) -> bool:
    return bool(schema.convert(text, schema.Flag, ""))


def _racks(text: str) -> list[str]:
    return list(filter(None, re.split(r"\s*[,;|\n]\s*", text)))


def _traits(text: str) -> list[str]:
    return list(schema.traits(filter(None, re.split(r"[,;|\s]+", text)), ""))


def _either(yes: str, no: str) -> Callable[[str], bool]:
    def read(text: str) -> bool:
        if text.lower() not in (yes, no):
            raise InvalidRequest(f"expected {yes} or {no}")
        return text.lower() == yes

    return read


def _titled(key: str, read: Callable[[str], Any] | None, *ranks: str) -> dict[str, Column | None]:
    """Return the titles of a key. Each of ``ranks`` lists some, and yields to those before it."""
    return {
        title: Column(key, read, rank=rank)
        for rank, titles in enumerate(ranks or [key])
        for title in titles.split()
    }


_REMARKS = dict.fromkeys(("note", "notes", "comment", "comments", "description", "remarks"))
_NODE = _titled("node", _name, "node nodename node_name hypervisor_hostname")

HOSTS = Layout(
    {
        **_titled("host", _name, "host hosts hostname host_name name", "server server_name"),
        **_NODE,
        **_titled("racks", _racks, "racks rack"),
        **_titled("availability_zone", _name, "availability_zone zone az"),
        **_titled("traits", _traits, "traits trait"),
        **_titled("host_ip", _name, "host_ip ip ip_address"),
        **_titled("enabled", _flag),
        **_titled("forced_down", _flag),
        **_titled("disabled_reason", _text),
        **_titled("uuid", _name),
        **_titled("cell_uuid", _name),
        **_titled("hypervisor_type", _name),
        **_titled("hypervisor_version", _as(schema.Amount)),
        **_titled("pci_devices_free", _as(schema.Amount)),
        **_REMARKS,
    },
    names=["host"],
    fields=[*FIELDS, "cores"],
    without_amounts="add a column such as VCPU or RAM GB",
)
_HYPERVISORS = replace(
    HOSTS,
    titles={
        **HOSTS.titles,
        # Before microversion 2.53, the id is only a row's number in one cell's database.
        **_titled("uuid", lambda text: None if text.isdigit() else _name(text), "uuid", "id"),
        **_titled("forced_down", _either("down", "up"), "state"),
        **_titled("enabled", _either("enabled", "disabled"), "status"),
    },
    without_amounts="run openstack --os-compute-api-version 2.87 hypervisor list --long",
    export="OpenStack's list of hypervisors",
    blanks=("", "None"),
)
_VHOST = replace(
    HOSTS,
    titles={
        **HOSTS.titles,
        "#cores": Column("cores", None, VCPU),
        "#memory": Column("total", None, MEMORY_MB, "mb", rank=1),
        "in_maintenance_mode": Column("enabled", lambda text: not _flag(text), rank=1),
        "ht_active": Column("hyperthreading", _flag),
    },
    export="the vHost table of RVTools",
)

_INSTANCE_NAMES = "vm vm_name instance instance_name guest"
INSTANCES = Layout(
    {
        **_titled("uuid", _name, "uuid vm_uuid instance_uuid", "instance_id vm_id id"),
        **_titled("name", _text, _INSTANCE_NAMES, "name display_name", "hostname server"),
        **_titled("host", _name, "host", "hypervisor compute_host host_name vmhost"),
        **_NODE,
        **_titled("project_id", _name, "project_id tenant_id", "project tenant"),
        **_titled("flavor_name", _name, "flavor_name", "flavor"),
        **_titled("group", _name, "group server_group"),
        **_titled("policy", _name, "policy group_policy"),
        **_titled("scope", _name, "scope group_scope"),
        **_titled("secondary", _name),
        **_titled("movable", _flag),
        **_titled("load", None),
        **_REMARKS,
    },
    names=["host", "name", "uuid"],
    fields=["total", "cores"],
    without_amounts="add columns for the sizes, such as vCPUs and RAM GB",
)
_VINFO = replace(
    INSTANCES,
    titles={
        **INSTANCES.titles,
        "memory": Column("total", None, MEMORY_MB, "mb"),
        "template": Column("is_template", _flag),
        "srm_placeholder": Column("is_placeholder", _flag),
        # Disks are on datastores, of which vHost says nothing, so they take no room on a host.
        **dict.fromkeys(("disks", "total_disk_capacity_mib", "total_disk_capacity_mb")),
    },
    export="the vInfo table of RVTools",
)


def of_hosts(titles: Sequence[str]) -> Layout:
    spelt = set(map(spelling, titles))
    if {"id", "hypervisor_hostname", "hypervisor_type"} <= spelt:
        return _HYPERVISORS
    return _VHOST if _is_vhost(spelt) else HOSTS


def _is_vhost(spelt: set[str]) -> bool:
    """In RVTools a # means "number of", but in a table of our own it hides a column."""
    if "#cores" in spelt and spelt & {"cores_per_cpu", "in_maintenance_mode"}:
        return True
    shown = filter(None, (plain_resource(each) for each in spelt if not each.startswith("#")))
    totals = {column.resource_class for column in shown if column.key == "total"}
    return {"#cores", "#memory"} <= spelt and totals <= {DISK_GB}


def of_instances(titles: Sequence[str]) -> Layout:
    return _VINFO if {"vm", "powerstate"} <= set(map(spelling, titles)) else INSTANCES


def instance_title(titles: Sequence[str]) -> str | None:
    """Return the title, if there is one, that shows the rows to be instances and not hosts."""
    spelt = {spelling(title): title for title in titles}
    telling = [*_INSTANCE_NAMES.split(), "vm_uuid", "instance_uuid", *["name"] * ("host" in spelt)]
    return next((spelt[each] for each in telling if each in spelt), None)
