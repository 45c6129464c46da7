"""A small cloud on the lab's real Placement and Nova's real tables, which a test fills itself."""

import json
import uuid as uuids
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import requests
import sqlalchemy as sa

from scheduler_service.conf import backends, loading
from tests.support import nova
from tests.support.cloud import GIB

CELLS = {"cell1": str(uuids.UUID(int=1)), "cell0": str(uuids.UUID(int=2))}
_KEPT = {"created_by_nova_lab", "alembic_version", "traits", "resource_classes"}


def new_uuid():
    return str(uuids.uuid4())


def utc(seconds_ago=0):
    return datetime.now(UTC).replace(tzinfo=None) - timedelta(seconds=seconds_ago)


class OpenStack(ExitStack):
    """The lab's cell0 has a cell's schema, so it serves here as a second cell."""

    def __init__(self, lab, directory, reads_tables=True):
        super().__init__()
        self.lab, self.directory, self.reads_tables = lab, directory, reads_tables
        self.placement_url = f"http://127.0.0.1:{lab.saved('placement_port')}"
        self.urls = {name: lab.url(name) for name in ("api", "placement", *CELLS)}
        self._engines = {name: sa.create_engine(url) for name, url in self.urls.items()}
        for engine in self._engines.values():
            self.callback(engine.dispose)
        self._http = self.enter_context(requests.Session())
        self._http.trust_env = False
        self.providers, self._cell_ids, self._cell_of = {}, {}, {}
        self._empty()
        self.add_cell("cell1")

    def _empty(self):
        for engine in self._engines.values():
            with engine.begin() as connection:
                connection.exec_driver_sql("SET FOREIGN_KEY_CHECKS = 0")
                for table in set(sa.inspect(connection).get_table_names()) - _KEPT:
                    connection.exec_driver_sql(f"DELETE FROM `{table}`")

    def sql(self, database, statement, **values):
        with self._engines[database].begin() as connection:
            result = connection.execute(sa.text(statement), values)
            return [tuple(row) for row in result] if result.returns_rows else None

    def insert(self, database, table, **row):
        statement = sa.table(table, *map(sa.column, row)).insert().values(row)
        with self._engines[database].begin() as connection:
            return connection.execute(statement).lastrowid

    def checksums(self):
        return {
            name: self.sql(name, f"CHECKSUM TABLE `{'`, `'.join(tables)}`")
            for name, engine in self._engines.items()
            for tables in [sa.inspect(engine).get_table_names()]
        }

    def call(self, method, path, body=None):
        headers = {"X-Auth-Token": "admin", "OpenStack-API-Version": "placement 1.36"}
        response = self._http.request(method, self.placement_url + path, json=body, headers=headers)
        assert response.ok, response.text
        return response.json() if response.content else None

    def add_cell(self, name, url=None):
        self._cell_ids[name] = self.insert(
            "api",
            "cell_mappings",
            uuid=CELLS[name],
            name=name,
            transport_url="none:///",
            database_connection=url or self.urls[name],
            disabled=False,
        )

    def add_provider(self, name, inventory, traits=(), parent=None):
        body = {"name": name, "parent_provider_uuid": self.providers.get(parent)}
        self.providers[name] = uuid = self.call("POST", "/resource_providers", body)["uuid"]
        for kind in (kind for kind in inventory if kind.startswith("CUSTOM_")):
            self.call("PUT", f"/resource_classes/{kind}")
        self.put(name, "inventories", {kind: {"total": n} for kind, n in inventory.items()})
        if traits:
            self.set_traits(name, traits)
        return uuid

    def put(self, provider, what, value):
        path = f"/resource_providers/{self.providers[provider]}"
        generation = self.call("GET", path)["generation"]
        self.call(
            "PUT", f"{path}/{what}", {what: value, "resource_provider_generation": generation}
        )

    def set_traits(self, provider, traits):
        for trait in (trait for trait in traits if trait.startswith("CUSTOM_")):
            self.call("PUT", f"/traits/{trait}")
        self.put(provider, "traits", list(traits))

    def add_host(self, name, gib=8, cell="cell1", mapped=True, disk=100, **columns):
        inventory = {"VCPU": 64, "MEMORY_MB": gib * GIB} | ({"DISK_GB": disk} if disk else {})
        uuid, self._cell_of[name] = self.add_provider(name, inventory), cell
        service = {"binary": "nova-compute", "topic": "compute", "report_count": 1, "version": 70}
        self.insert(cell, "services", host=name, last_seen_up=utc(), deleted=0, **service)
        sizes = ("vcpus", "memory_mb", "local_gb", "vcpus_used", "memory_mb_used", "local_gb_used")
        node = dict.fromkeys(sizes, 0) | {"hypervisor_type": "QEMU", "hypervisor_version": 1}
        node |= {"cpu_info": "", "host": name, "hypervisor_hostname": name, "mapped": int(mapped)}
        self.insert(cell, "compute_nodes", uuid=uuid, deleted=0, **node | columns)
        if mapped:
            self.insert("api", "host_mappings", host=name, cell_id=self._cell_ids[cell])

    def add_hosts(self, *names, **options):
        for name in names:
            self.add_host(name, **options)

    def set_service(self, host, **columns):
        assignments = ", ".join(f"{name} = :{name}" for name in columns)
        statement = f"UPDATE services SET {assignments} WHERE host = :host"
        self.sql(self._cell_of[host], statement, host=host, **columns)

    def add_aggregate(self, name, hosts, **metadata):
        number = self.insert("api", "aggregates", uuid=new_uuid(), name=name)
        for host in hosts:
            self.insert("api", "aggregate_hosts", aggregate_id=number, host=host)
        for key, value in metadata.items():
            self.insert("api", "aggregate_metadata", aggregate_id=number, key=key, value=value)

    def add_flavor(self, name, memory_mb=512, **specs):
        sizes = {"memory_mb": memory_mb, "vcpus": 2, "swap": 0}
        number = self.insert("api", "flavors", name=name, flavorid=f"id-{name}", **sizes)
        for key, value in specs.items():
            self.insert("api", "flavor_extra_specs", flavor_id=number, key=key, value=value)

    def add_group(self, policy, members, **rules):
        """Returns it as a request has it: with no members, as those are out of date there."""
        uuid = new_uuid()
        number = self.insert("api", "instance_groups", uuid=uuid)
        self.insert(
            "api", "instance_group_policy", group_id=number, policy=policy, rules=json.dumps(rules)
        )
        for member in members:
            self.insert("api", "instance_group_member", group_id=number, instance_uuid=member)
        return nova.obj("InstanceGroup", "1.11", uuid=uuid, policy=policy, members=[], _rules=rules)

    def allocate(self, consumer, host, gib=4):
        held = {self.providers[host]: {"resources": {"VCPU": 1, "MEMORY_MB": gib * GIB}}}
        owners = {"project_id": "p", "user_id": "u", "consumer_generation": None}
        self.call("PUT", f"/allocations/{consumer}", {"allocations": held, **owners})

    def run(self, instance, host, vm_state="active"):
        """As a compute service records it, once it has built an instance."""
        row = {"uuid": instance, "host": host, "node": host, "project_id": "p", "deleted": 0}
        self.insert(self._cell_of[host], "instances", **row, vm_state=vm_state)

    def set_server(self, instance, **columns):
        assignments = ", ".join(f"{name} = :{name}" for name in columns)
        self.sql(
            "cell1", f"UPDATE instances SET {assignments} WHERE uuid = :u", u=instance, **columns
        )

    def add_instance(self, host, gib=4, uuid=None, **spec):
        self.allocate(uuid := uuid or new_uuid(), host, gib)
        self.run(uuid, host)
        self.insert("api", "request_specs", instance_uuid=uuid, spec=json.dumps(nova.spec(**spec)))
        return uuid

    def delete(self, instance):
        self.call("DELETE", f"/allocations/{instance}")
        self.sql("cell1", "UPDATE instances SET deleted = id WHERE uuid = :uuid", uuid=instance)

    def start_move(self, instance, source, hands_over=True):
        """As the conductor does, before it asks for a host."""
        row = {"instance_uuid": instance, "source_compute": source, "source_node": source}
        self.insert(
            "cell1", "migrations", uuid=(uuid := new_uuid()), status="accepted", deleted=0, **row
        )
        if hands_over:
            self.call("DELETE", f"/allocations/{instance}")
            self.allocate(uuid, source)
        return uuid

    def claims(self):
        """The names of the providers of each consumer, as Placement's own tables have them."""
        held = {}
        for consumer, name in self.sql(
            "placement",
            "SELECT DISTINCT consumer_id, name FROM allocations, resource_providers p "
            "WHERE p.id = resource_provider_id ORDER BY name",
        ):
            held.setdefault(consumer, []).append(name)
        return held

    def config_files(self, **groups):
        return self.lab.config_files(self.directory, self.reads_tables, **groups)

    def flags(self, **groups):
        return [word for path in self.config_files(**groups) for word in ("--config-file", path)]

    def scheduler(self, driver="filter", options=(), **groups):
        conf = loading.load(list(map(str, self.config_files(**groups))))
        backend = self.enter_context(
            closing(backends.configured(conf, loading.settings_from(conf)))
        )
        scheduler = Scheduler(
            backend=backend, real_time=True, driver=driver, max_attempts=3, **dict(options)
        )
        scheduler.manager.reconfigure(replace(scheduler.manager.settings, backend="nova"))
        scheduler.manager.status()
        return scheduler


class Scheduler(nova.NovaCloud):
    def boot(self, uuids=1, gib=4, specs=None, **fields):
        """The host of each instance. ``uuids`` names them, or counts them."""
        uuids = [new_uuid() for _ in range(uuids)] if isinstance(uuids, int) else uuids
        fields = {"flavor": nova.flavor(memory_mb=gib * GIB, extra_specs=specs or {})} | fields
        self.reply = self.select(uuids, **fields)
        return [choice["service_host"] for choice, *_ in self.reply]
