"""``scheduler-service``."""

from collections.abc import Sequence

from oslo_log import log

from scheduler_service.cmd import exits
from scheduler_service.conf import loading, plugins
from scheduler_service.daemon import logs
from scheduler_service.daemon.supervisor import Supervisor
from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.rules.rulebook import Rulebook

LOG = log.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    parser = exits.Parser(prog="scheduler-service", description="Serve scheduling calls over RPC.")
    parser.add_version()
    parser.add_argument(
        "--config-file", action="append", default=[], metavar="FILE", help="may be repeated"
    )
    files = parser.parse_args(argv).config_file
    return exits.guarded(parser.prog, lambda: _serve(files))


def _serve(files: Sequence[str]) -> int:
    conf = loading.load(files)
    settings = loading.settings_from(conf)
    Rulebook(settings, plugins.installed())
    supervisor = Supervisor(conf, settings)
    try:
        log.setup(conf, loading.PROJECT)
    except (OSError, log.LogConfigError) as error:
        raise InvalidConfiguration(f"cannot set up the log: {error}") from None
    logs.escape_unprintable()
    if unused := loading.unused_options(conf):
        LOG.warning("These options have no effect here: %s", ", ".join(unused))
    supervisor.run()
    return exits.DONE
