"""The commands that plan moves."""

from argparse import ArgumentParser
from functools import partial
from typing import Any

from scheduler_service.cmd import iallocator, values
from scheduler_service.cmd.grammar.parts import command, group, hosts_meant, names, switch
from scheduler_service.cmd.grammar.placing import request

_ONLY_A_PLAN = """\
This moves nothing. To make the moves, save the plan with --format json, and
give that file to `plan run`. Moves in the same wave may run at the same time."""


def add_commands(top: Any) -> None:
    _moving(top)
    _rebalance(top)
    _maintenance(top)
    _packing(top)
    _running(top)
    _ganeti(top)


def _plan(
    top: Any, name: str, meaning: str, *examples: str, is_claimable: bool = True
) -> ArgumentParser:
    """Add a command of ``planning/commands.py``. Its arguments are named after its options."""
    parser = command(top, f"plans:{name}", meaning, *examples)
    parser.description = f"{meaning}\n\n{_ONLY_A_PLAN}"
    parser.set_defaults(command="plans:plan", plan=name)
    add = partial(parser.add_argument, type=values.at_least(1), metavar="N")
    add("--max-parallel", help="the most moves in a wave (default: no limit)")
    add("--max-per-host", help="the most moves into or out of one host in a wave")
    switch(parser, "--cross-zones", "let instances leave their zones")
    parser.set_defaults(claim=False)
    if is_claimable:
        switch(parser, "--claim", "claim the room on every destination now, or else on none")
    return parser


def _moving(top: Any) -> None:
    examples = ("evacuate a7", "evacuate --rack r3 --max-parallel 4")
    hosts_meant(_plan(top, "evacuate", "Plan the moves that empty hosts.", *examples))

    meaning = "Plan a move for one instance, or for its secondary."
    relocate = _plan(top, "relocate", meaning, "relocate vm-42 --exclude a8")
    relocate.add_argument("uuid", metavar="UUID", help="the id of the instance")
    names(relocate, "--exclude", "HOST", "hosts that it must not end up on")


def _rebalance(top: Any) -> None:
    meaning = "Plan the moves that mend the fleet and even it out."
    rebalance = _plan(top, "rebalance", meaning, "rebalance --max-moves 20")
    meaning = "even out the hosts' used shares (the default), their loads, or Ganeti's score"
    rebalance.add_argument("--by", choices=["share", "load", "ganeti"], help=meaning)
    meaning = "a target must end this much less full than its source was (default: 5)"
    rebalance.add_argument("--min-gain", type=values.percent, metavar="PERCENT", help=meaning)
    meaning = "leave alone the instances that have arrived or moved within this time"
    rebalance.add_argument("--cooldown", type=values.at_least(0), metavar="MINUTES", help=meaning)
    switch(rebalance, "--live-only", "restart no instance, and take none off a host that is down")
    _max_moves(rebalance)


def _max_moves(parser: ArgumentParser) -> None:
    meaning = "the most moves in the plan (default: no limit)"
    parser.add_argument("--max-moves", type=values.at_least(0), metavar="N", help=meaning)


def _running(top: Any) -> None:
    run = command(
        group(top, "plan", "Carry out a saved plan."),
        "running:plan_run",
        "Make a plan's moves, wave by wave, or carry on where a run of it stopped.",
        "plan run plan.json --command ./move-instance",
        "plan run patching.json --after-round ./patch-hosts --yes",
        sources=(),
    )
    add = run.add_argument
    add("file", metavar="FILE", help="a plan that was printed with --format json, or - for stdin")
    meaning = "without Nova, the program that moves an instance; it is given UUID FROM TO HOW"
    add("--command", dest="program", metavar="PROGRAM", help=meaning)
    meaning = "the program that works on a round's empty hosts; it is given their names"
    add("--after-round", metavar="PROGRAM", help=f"{meaning} (default: stop after each round)")
    switch(run, "--yes", "do not ask before starting")


def _maintenance(top: Any) -> None:
    meaning = "Plan the rounds that take hosts down in turn. With no host named, plan for all."
    examples = ("maintenance --max-down 2", "maintenance --zone east --max-down 5 --format json")
    maintenance = _plan(top, "maintenance", meaning, *examples, is_claimable=False)
    hosts_meant(maintenance)
    meaning = "the most hosts that may be down at once"
    maintenance.add_argument(
        "--max-down", type=values.at_least(1), required=True, metavar="N", help=meaning
    )


def _packing(top: Any) -> None:
    meaning = "Plan the moves that empty the most hosts, so that they can be switched off."
    examples = ("consolidate --max-moves 50 --keep-spare", "consolidate --hosts 2")
    consolidate = _plan(top, "consolidate", meaning, *examples)
    meaning = "empty only this many hosts, in the fewest moves"
    consolidate.add_argument("--hosts", type=values.at_least(1), metavar="N", help=meaning)
    switch(consolidate, "--keep-spare", "keep enough room to lose any one host that stays on")
    _max_moves(consolidate)

    meaning = "Plan the fewest moves after which a request fits."
    examples = ("make-room --vcpus 32 --ram 256G", "make-room request.json --max-moves 20")
    make_room = _plan(top, "make-room", meaning, *examples)
    request(make_room, "how many must fit (default: 1, or the most that --max-moves allows)")
    _max_moves(make_room)


def _ganeti(top: Any) -> None:
    meaning = "Answer Ganeti's allocator protocol, as hail."
    allocator = command(top, "ganeti:iallocator", meaning, "iallocator request.json", sources=())
    allocator.set_defaults(stands_alone=True)
    iallocator.add_arguments(allocator)
