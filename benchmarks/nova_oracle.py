"""Puts random requests to Nova's scheduler and Placement. This runs in Nova's environment.

It prints a line of JSON for each fleet: the fleet file, the options, and each call with its answer.
"""

import json
import logging
import random
import sys

import sqlalchemy as sa
from novalab import client, seed
from novalab.settings import Settings

from benchmarks import lab_fleet, nova_cases


def load(settings, fleet, metrics, images):
    """Seed the lab, and return the same fleet as a fleet file."""
    seed.empty(settings)
    seed.seed(settings, fleet)
    document = lab_fleet.fleet_file(fleet)
    set_metrics = sa.text("UPDATE compute_nodes SET metrics = :metrics WHERE host = :host")
    add_property = sa.text(
        "INSERT INTO instance_system_metadata (instance_uuid, `key`, value, deleted) "
        "VALUES (:uuid, :key, :value, 0)"
    )
    with seed.connect(settings.database("cell1")) as database:
        for host in document["hosts"]:
            host["metrics"] = metrics[host["host"]]
            stamp = {"timestamp": "2026-01-01T00:00:00", "source": "lab"}
            listed = [{"name": n, "value": v, **stamp} for n, v in host["metrics"].items()]
            database.execute(set_metrics, {"host": host["host"], "metrics": json.dumps(listed)})
            for guest in host["instances"]:
                guest["request"] = {"image_properties": images[guest["uuid"]]}
                for key, value in images[guest["uuid"]].items():
                    database.execute(
                        add_property, {"uuid": guest["uuid"], "key": f"image_{key}", "value": value}
                    )
    return document


def scheduler():
    from nova.scheduler.manager import SchedulerManager

    class TiesByName(SchedulerManager):
        """Nova breaks exact ties by set order. This is the only change to it."""

        def _get_sorted_hosts(self, spec, hosts, index):
            return super()._get_sorted_hosts(spec, sorted(hosts, key=lambda host: host.host), index)

    return TiesByName()


def ask(settings, manager, request, label):
    from nova import exception

    context, uuids = client.user_context().elevated(), request.instance_uuids(label)
    spec = client.build_spec(request, uuids, context)
    call = {
        "spec_obj": json.loads(json.dumps(spec.obj_to_primitive(), default=list)),
        "instance_uuids": uuids,
    }
    try:
        reply = manager.select_destinations(
            context,
            spec_obj=spec,
            instance_uuids=uuids,
            return_objects=True,
            return_alternates=True,
        )
    except Exception as error:  # The RPC layer's wrapper has the real one.
        if not isinstance(getattr(error, "exc_info", [None, None])[1], exception.NoValidHost):
            raise
        return {"call": call, "hosts": None}
    if not request.instance:
        seed.release(settings, uuids)
    claim = json.loads(reply[0][0].allocation_request)
    return {
        "call": call,
        "hosts": [[s.service_host for s in each] for each in reply],
        "claim": claim,
    }


def main(state, first_seed, fleets, requests):
    from_seed = int(first_seed)
    settings = Settings.load(state)
    client.load_nova(settings)
    from nova.conf import CONF

    logging.disable(logging.CRITICAL)
    CONF.set_override("track_instance_changes", False, "filter_scheduler")
    for number in range(from_seed, from_seed + int(fleets)):
        rng = random.Random(number)
        fleet, metrics, images = nova_cases.make_fleet(rng)
        document, options = (
            load(settings, fleet, metrics, images),
            nova_cases.make_options(rng, fleet),
        )
        overrides = [
            (name, value, group) for group in options for name, value in options[group].items()
        ]
        for override in overrides:
            CONF.set_override(*override)
        manager, last = scheduler(), int(requests) - 1
        # A move changes a guest's claim for good, so it comes last.
        cases = [
            nova_cases.make_request(rng, fleet, options, may_move=n == last)
            for n in range(last + 1)
        ]
        answers = [ask(settings, manager, case, (number, n)) for n, case in enumerate(cases)]
        print(
            json.dumps({"seed": number, "fleet": document, "options": options, "answers": answers})
        )
        for name, _, group in overrides:
            CONF.clear_override(name, group)


if __name__ == "__main__":
    main(*sys.argv[1:])
