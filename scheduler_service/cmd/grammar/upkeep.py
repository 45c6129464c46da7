"""The commands that try out, set up and check the service."""

from typing import Any

from scheduler_service.cmd.grammar.parts import ALL_SOURCES, command, group, switch


def add_commands(top: Any) -> None:
    meaning = "Run the whole service in one process, on a made-up fleet."
    demo = command(top, "demo:demo", meaning, "demo", "demo --serve", sources=())
    switch(demo, "--serve", "serve the page and the API on loopback, until interrupted")
    meaning = "Say where the database is, and sum up the fleet."
    command(top, "upkeep:status", meaning, "status", "status --rpc", sources=ALL_SOURCES)

    db = group(top, "db", "Set up or tidy the database.")
    meaning = "Create the database's tables, or bring them up to date."
    command(db, "upkeep:db_sync", meaning, "db sync", sources=())
    meaning = "Drop the history that is older than decision_ttl."
    command(db, "upkeep:db_purge", meaning, "db purge", sources=())

    check = command(
        group(top, "config", "Check the configuration."),
        "config:config_check",
        "Check the configuration, and show the rules in force.",
        "config check --config-file scheduler-service.conf",
        sources=(),
    )
    check.set_defaults(stands_alone=True)

    meaning = "Print a script that lets a shell complete commands and flags."
    example = "completion bash  # To load it: source <(scheduler-manage completion bash)"
    completion = command(top, "shells:completion", meaning, example, sources=())
    completion.add_argument(
        "shell", choices=["bash", "zsh", "fish", "tcsh"], help="the kind of shell"
    )
    completion.set_defaults(stands_alone=True)
