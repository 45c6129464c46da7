"""The options of ``backend = nova``. Most are Nova's own, so that nova.conf serves as it is.

Those of ``[placement]`` are keystoneauth's, and depend on the ``auth_type``.
"""

from oslo_config import cfg

DEFAULT: list[cfg.Opt] = [
    cfg.IntOpt(
        "report_interval",
        default=10,
        min=1,
        help="With backend = nova, seconds between this service's heartbeats.",
    ),
    cfg.StrOpt(
        "servicegroup_driver",
        default="db",
        help="Where Nova's services record their heartbeats. backend = nova needs db.",
    ),
]

SCHEDULER: list[cfg.Opt] = [
    cfg.StrOpt(
        "backend",
        default="sql",
        choices=[
            ("sql", "The fleet and the claims are in a database of our own."),
            ("nova", "The fleet is a Nova cloud, and the claims are in Placement."),
        ],
        help="Where the fleet is.",
    ),
    cfg.StrOpt(
        "state_connection",
        secret=True,
        help="With backend = nova, the database in which decisions are kept. "
        "Unset, an SQLite file in the user's data directory is used.",
    ),
    cfg.IntOpt(
        "discover_hosts_in_cells_interval",
        default=-1,
        min=-1,
        help="With backend = nova, seconds between looks for hosts that are not yet mapped to "
        "their cell. With -1 or 0, there are none.",
    ),
]

API_DATABASE: list[cfg.Opt] = [
    cfg.StrOpt("connection", secret=True, help="With backend = nova, Nova's API database."),
]

PLACEMENT_DATABASE: list[cfg.Opt] = [
    cfg.StrOpt(
        "connection",
        secret=True,
        help="With backend = nova, Placement's primary database, which is only read. "
        "Unset, everything is read through Placement's API, which is slower to start.",
    ),
]

NOTIFICATIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "notification_format",
        default="unversioned",
        choices=["unversioned", "versioned", "both"],
        help="With backend = nova, which of Nova's notifications are sent.",
    ),
    cfg.ListOpt(
        "versioned_notifications_topics",
        default=["versioned_notifications"],
        help="Where the versioned ones go.",
    ),
]
