"""The commands that take a request: ``select`` and ``capacity``."""

from argparse import ArgumentParser
from typing import Any

from scheduler_service.cmd import values
from scheduler_service.cmd.grammar.parts import ALL_SOURCES, command, names, switch


def add_commands(top: Any) -> None:
    select = command(
        top,
        "placing:select",
        "Place instances, and claim their room.",
        "select --vcpus 4 --ram 16G --count 3",
        "select request.json --dry-run",
        sources=ALL_SOURCES,
    )
    request(select, "how many instances to place (default: 1)")
    switch(select, "--dry-run", "say where they would go, and claim nothing")

    capacity = command(
        top,
        "placing:capacity",
        "Count how many more instances of one size would fit.",
        "capacity --vcpus 4 --ram 16G --by zone",
        sources=ALL_SOURCES,
    )
    request(capacity, "exit with status 3 if fewer than this many fit")
    names(capacity, "--without", "HOST", "leave these hosts out")
    meaning = "also count how many would fit in each of these"
    capacity.add_argument("--by", choices=["zone", "rack", "aggregate"], help=meaning)


def request(parser: ArgumentParser, meaning_of_count: str) -> None:
    """Add the arguments that describe a request."""
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", help="a request in JSON or YAML, or - for stdin")
    for flag, resource_class, metavar, meaning in (
        ("--vcpus", "VCPU", "N", "each instance's virtual CPUs"),
        ("--ram", "MEMORY_MB", "SIZE", "each instance's memory, as in 16G; a bare number is MiB"),
        ("--disk", "DISK_GB", "SIZE", "each instance's disk, as in 2T; a bare number is GiB"),
    ):
        add(flag, type=values.amount_of(resource_class), metavar=metavar, help=meaning)
    add("--flavor", metavar="NAME", help="in a Nova cloud, take this flavor's sizes and specs")
    add("--zone", help="only in this availability zone")
    add("--project", metavar="ID", help="on behalf of this project")
    add("--count", type=values.at_least(1), metavar="N", help=meaning_of_count)
