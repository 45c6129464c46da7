"""``scheduler-manage iallocator``: a stand-in for Ganeti's hail."""

import argparse
from typing import Any

from scheduler_service.exceptions import InvalidRequest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="Ganeti's message, or - for stdin")
    add("-t", "--text-data", metavar="FILE", help="take the cluster from this text file")
    add("--no-capacity-checks", action="store_true", help="skip global N+1")
    add("--ignore-soft-errors", action="store_true", help="skip the soft checks")
    add("--restrict-allocation-to", metavar="NODE,...", help="put new instances only on these")
    add(
        "--static-kvm-node-memory",
        type=_mebibytes,
        default=4096,
        metavar="MIB",
        help="what a KVM node needs for itself (default: %(default)s; 0: as it reports)",
    )
    # A cluster's default-iallocator-params may hold these, which change no answer to Ganeti.
    add("-v", "--verbose", action="count", help=argparse.SUPPRESS)
    add("--ignore-dynu", action="store_true", help=argparse.SUPPRESS)
    add("--mond", choices=["no"], help=argparse.SUPPRESS)


def _mebibytes(text: str) -> int:
    if not text.isdecimal() or len(text) > 12:
        raise argparse.ArgumentTypeError("expected a whole number of at most 12 digits")
    return int(text)


def answer(arguments: argparse.Namespace) -> dict[str, Any]:
    # Every command loads this module for its arguments, and these are slow to import.
    from scheduler_service.formats import files
    from scheduler_service.ganeti.formats import common, message, reply, text
    from scheduler_service.ganeti.hail.allocation import Options

    cluster = None
    if path := arguments.text_data:
        if arguments.ignore_dynu:  # Only here would it change hail's score.
            raise InvalidRequest("--ignore-dynu is not supported with --text-data")
        with files.blaming(path):
            cluster = text.parse(files.text_of(files.content_of(path, common.MAX_FILE_BYTES)))
    with files.blaming(arguments.file):
        content = files.content_of(arguments.file, common.MAX_FILE_BYTES)
        document = files.parse(content, make_object=common.first_of_each_key)
        cluster, request = message.decode(document, arguments.static_kvm_node_memory, cluster)
    only = arguments.restrict_allocation_to
    options = Options(
        strict=not arguments.ignore_soft_errors,
        keep_redundancy=not arguments.no_capacity_checks,
        only_nodes=None if only is None else frozenset(only.split(",")),
    )
    return reply.answer(cluster, request, options)
