"""The options of ``backend = nova``. Most are Nova's own, so that nova.conf serves as it is.

Those of ``[placement]`` are keystoneauth's, and depend on the ``auth_type``.
"""

from oslo_config import cfg

# This does not quote the name, which may be a piece of a password.
BAD_REFERENCE = "write $$ for a dollar sign, or set the option that it refers to"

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
        "their cell. With -1 there are none, and 0 means 60.",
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

DATABASE_GROUPS = ("database", "api_database", "placement_database")
# These are oslo.db's options, which each of those groups may have.
TUNING: list[cfg.Opt] = [
    cfg.StrOpt(
        "connection_parameters",
        secret=True,
        help="With backend = nova, more of the URL's query, as in ssl_ca=/path&ssl_verify_cert=1.",
    ),
    cfg.IntOpt(
        "mysql_wsrep_sync_wait",
        min=0,
        help="With backend = nova, bits to add to wsrep_sync_wait on a Galera node. "
        "Reads and updates always wait.",
    ),
    cfg.IntOpt(
        "connection_recycle_time",
        default=3600,
        help="With backend = nova, the age in seconds at which a connection is replaced.",
    ),
    cfg.IntOpt(
        "max_pool_size",
        default=5,
        min=0,
        help="With backend = nova, the most connections that a pool keeps open. 0 means no limit.",
    ),
    cfg.IntOpt(
        "max_overflow",
        default=50,
        help="With backend = nova, how many more connections a pool may open while it is busy.",
    ),
    cfg.IntOpt(
        "pool_timeout",
        default=30,
        help="With backend = nova, seconds to wait for one of a pool's connections.",
    ),
]


NOTIFICATIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "notification_format",
        default="unversioned",
        choices=["unversioned", "versioned", "both"],
        deprecated_group="DEFAULT",
        help="With backend = nova, which of Nova's notifications are sent.",
    ),
    cfg.ListOpt(
        "versioned_notifications_topics",
        default=["versioned_notifications"],
        help="The topics to which versioned notifications are sent.",
    ),
]

# Each of these is a group and a name. Without backend = nova, the option has no effect.
ONLY_FOR_A_CLOUD = {
    (group, option.dest)
    for group, members in [
        ("DEFAULT", DEFAULT),
        ("scheduler", SCHEDULER),
        ("database", TUNING),
        ("api_database", API_DATABASE + TUNING),
        ("placement_database", PLACEMENT_DATABASE + TUNING),
        ("notifications", NOTIFICATIONS),
    ]
    for option in members
} - {("scheduler", "backend")}
