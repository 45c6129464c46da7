"""The arguments of ``scheduler-manage iallocator``, which match those of Ganeti's hail."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="Ganeti's message, or - for stdin")
    add("-t", "--text-data", metavar="FILE", help="take the cluster from this text file")
    add("--no-capacity-checks", action="store_true", help="skip global N+1")
    add("--ignore-soft-errors", action="store_true", help="skip the soft checks")
    add(
        "--restrict-allocation-to",
        type=_names,
        metavar="NODE,...",
        help="put new instances only on these",
    )
    add(
        "--static-kvm-node-memory",
        type=_mebibytes,
        default=4096,
        metavar="MIB",
        help="what a KVM node needs for itself (default: %(default)s; 0: as it reports)",
    )
    # Accept these flags, as a cluster's default-iallocator-params may pass them. They change
    # nothing in the answer to Ganeti.
    add("-v", "--verbose", action="count", help=argparse.SUPPRESS)
    add("--ignore-dynu", action="store_true", help=argparse.SUPPRESS)
    add("--mond", choices=["no"], help=argparse.SUPPRESS)


def _mebibytes(text: str) -> int:
    if not text.isdecimal() or len(text) > 12:
        raise argparse.ArgumentTypeError("expected a whole number of at most 12 digits")
    return int(text)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split(","))
