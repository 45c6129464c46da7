"""``scheduler-service``."""

import functools
from collections.abc import Sequence

from oslo_log import log

from scheduler_service.cmd import exits, values
from scheduler_service.conf import loading, plugins
from scheduler_service.daemon import logs, queue_names, roles
from scheduler_service.daemon.supervisor import Supervisor
from scheduler_service.rules.rulebook import Rulebook

LOG = log.getLogger(__name__)


def build_parser() -> exits.Parser:
    parser = exits.Parser(
        prog="scheduler-service", description="Serve scheduling calls over RPC and HTTP."
    )
    parser.add_version()
    add = functools.partial(parser.add_argument, action="append", default=[], dest="sources")
    add("--config-file", metavar="FILE", help="may be repeated")
    add("--config-dir", metavar="DIR", type=values.folder, help=values.FOLDER_HELP)
    meaning = "decide a copy of each call to nova-scheduler, and neither answer nor claim"
    parser.add_argument("--shadow", action="store_true", help=meaning)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    return exits.guarded(parser.prog, lambda: _serve(arguments.sources, arguments.shadow))


def _serve(sources: Sequence[str], is_shadow: bool) -> int:
    conf = loading.load(sources)
    settings = loading.settings_from(conf)
    Rulebook(settings, plugins.installed())
    supervisor = Supervisor(conf, settings, roles.chosen(settings, is_shadow))
    logs.set_up(conf)
    queue_names.set_up(conf)
    for name, why in conf.not_honoured.items():
        LOG.warning("Not honoured: %s: %s", name, why)
    supervisor.run()
    return exits.DONE
