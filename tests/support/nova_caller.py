"""Calls a scheduler through Nova's own client. This runs in Nova's environment, not in ours."""

import json
import sys
import tempfile
from dataclasses import replace

from novalab import client, fleet
from novalab.cases import CASES
from novalab.settings import Settings


def main(broker):
    with tempfile.TemporaryDirectory() as state:
        settings = Settings(state, broker, "mysql+pymysql://127.0.0.1")
        settings.save()
        client.load_nova(settings)
        print(json.dumps(calls()))


def calls():
    from nova import baserpc, exception, objects

    def select(name, **changes):
        request = replace(CASES[name], **changes)
        return client.select(
            client.scheduler_api(request.version), request, request.instance_uuids(name)
        )

    api, context = client.scheduler_api(), client.user_context()
    seen = {"ping": baserpc.BaseAPI("scheduler").ping(context, "hello")}
    [selections] = select("v45-alternates")
    seen["selections"] = [[type(s).__name__, s.to_dict(), s.availability_zone] for s in selections]
    seen["claim"] = json.loads(selections[0].allocation_request)
    seen["legacy"] = select("v40-legacy-group")
    try:
        select("novalidhost-filters")
    except exception.NoValidHost as error:
        seen["refusal"] = error.format_message()

    host, [uuid] = (
        selections[0].service_host,
        CASES["v45-alternates"].instance_uuids("v45-alternates"),
    )
    built = objects.InstanceList(objects=[objects.Instance(uuid=uuid, host=host)])
    api.update_instance_info(context, host, built)
    api.delete_instance_info(context, fleet.host_name(0), fleet.guest_uuid(0))
    api.update_aggregates(context, [objects.Aggregate(id=9, name="new", hosts=[host], metadata={})])
    return seen | {"confirmed": uuid, "deleted": fleet.guest_uuid(0)}


if __name__ == "__main__":
    main(sys.argv[1])
