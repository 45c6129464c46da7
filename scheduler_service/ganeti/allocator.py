"""Answers one message of Ganeti's allocator protocol, as hail would."""

from collections.abc import Collection
from typing import Any

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import files
from scheduler_service.ganeti.formats import common, message, reply, text
from scheduler_service.ganeti.hail.allocation import Options


def answer(
    path: str,
    *,
    text_data: str | None,
    ignore_dynu: bool,
    ignore_soft_errors: bool,
    no_capacity_checks: bool,
    restrict_allocation_to: Collection[str] | None,
    static_kvm_node_memory: int,
) -> dict[str, Any]:
    """Return the reply to the message in the file ``path``. The keywords are hail's flags."""
    cluster = None
    if text_data:
        if ignore_dynu:  # This flag changes hail's score only for a cluster in the text format.
            raise InvalidRequest("--ignore-dynu is not supported with --text-data")
        with files.blaming(text_data):
            cluster = text.parse(files.text_of(files.content_of(text_data, common.MAX_FILE_BYTES)))
    with files.blaming(path):
        content = files.content_of(path, common.MAX_FILE_BYTES)
        document = files.parse(content, make_object=common.first_of_each_key)
        cluster, request = message.decode(document, static_kvm_node_memory, cluster)
    options = Options(
        strict=not ignore_soft_errors,
        keep_redundancy=not no_capacity_checks,
        only_nodes=restrict_allocation_to,
    )
    return reply.answer(cluster, request, options)
