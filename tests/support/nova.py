"""Nova's messages, made by hand."""

from tests.support.cloud import Cloud


def obj(kind, version="1.0", /, **data):
    return {
        "nova_object.name": kind,
        "nova_object.namespace": "nova",
        "nova_object.version": version,
        "nova_object.data": data,
    }


def flavor(**fields):
    sizes = {"vcpus": 1, "memory_mb": 4096, "root_gb": 0, "ephemeral_gb": 0, "swap": 0}
    return obj("Flavor", "1.2", **{"name": "small", "extra_specs": {}, **sizes, **fields})


def image(**properties):
    fields = {"id": "image-1", "disk_format": "qcow2"}
    return obj("ImageMeta", "1.8", **fields, properties=obj("ImageMetaProps", "1.44", **properties))


def spec(**fields):
    return obj("RequestSpec", "1.15", **{"flavor": flavor(), "project_id": "p", **fields})


def group(policy, members, **fields):
    return obj("InstanceGroup", "1.11", uuid="group-1", policy=policy, members=members, **fields)


class NovaCloud(Cloud):
    def __init__(self, *args, **options):
        super().__init__(*args, **{"max_attempts": 99, **options})

    def select(self, uuids=("vm",), dry_run=False, **fields):
        """The fields of each instance's Selection objects."""
        self.last_request_id = "req-nova"
        reply = self.call(
            "select_destinations",
            {"request_id": self.last_request_id},
            spec_obj=spec(**fields),
            instance_uuids=list(uuids),
            return_objects=True,
            return_alternates=True,
            dry_run=dry_run,
        )
        return [[selection["nova_object.data"] for selection in each] for each in reply]

    def ranked(self, uuids=("vm",), **fields):
        return [selection["service_host"] for selection in self.select(uuids, True, **fields)[0]]
