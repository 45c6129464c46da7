"""One boot and one refusal through Nova's own client, and what Nova would announce of the boot.

This runs in Nova's environment, not in ours.
"""

import json
import os
import sys
import uuid

from novalab import client
from novalab.settings import Settings


def main(state):
    # Nova fills a payload in only if it would be sent.
    os.environ["OS_NOTIFICATIONS__NOTIFICATION_FORMAT"] = "both"
    os.environ["OS_OSLO_MESSAGING_NOTIFICATIONS__DRIVER"] = "log"
    client.load_nova(Settings.load(state))
    from nova import exception, rpc
    from nova.notifications.objects.request_spec import RequestSpecPayload

    api, context, uuids = client.scheduler_api(), client.user_context(), [str(uuid.uuid4())]
    request = client.Request(group_policy="anti-affinity", image_properties={"hw_pmu": "true"})
    spec = client.build_spec(request, uuids, context)
    seen = {"host": api.select_destinations(context, spec, uuids, True, True)[0][0].service_host}
    try:
        client.select(api, client.Request(vcpus=999), [str(uuid.uuid4())])
    except exception.NoValidHost:
        seen["refusal"] = "NoValidHost"

    legacy = {"request_spec": spec.to_legacy_request_spec_dict()}
    payload = RequestSpecPayload(spec)
    payload.obj_reset_changes(recursive=True)
    for name, entity in (("legacy", legacy), ("versioned", payload.obj_to_primitive())):
        seen[name] = rpc.JsonPayloadSerializer().serialize_entity(context, entity)
    print(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1])
