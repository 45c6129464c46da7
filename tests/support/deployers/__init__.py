"""Nova's configuration in the manner of five deployers, filled in with a lab's own addresses."""

import re
import shutil
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.keystone import PASSWORD, Keystone
from tests.support.neutron import Neutron

HERE = Path(__file__).parent
# These two ask for quorum queues and streams, which Nova's other services must then use as well.
WITH_STREAMS = ("kolla", "openstack-ansible")
NAMES = (*WITH_STREAMS, "juju", "nova-operator", "openstack-helm")


@contextmanager
def installed(name, lab, directory, **groups):
    """Yield the deployer's nova.conf and our own file, to which ``groups`` adds options."""
    home = Path(shutil.copytree(HERE / name, directory / name))
    (home / "log").mkdir()
    placement = f"http://127.0.0.1:{lab.saved('placement_port')}"
    with (
        closing(Neutron(token="admin")) as neutron,
        closing(Keystone(placement=placement, network=neutron.url)) as keystone,
    ):
        values = {
            "HOME": str(home),
            "NAME": _host_name(home),
            "BROKER": lab.broker,
            "API_DATABASE": lab.url("api"),
            "CELL_DATABASE": lab.url("cell0"),
            "KEYSTONE": keystone.url,
            "PASSWORD": PASSWORD,
        }
        for path in home.rglob("*.conf"):
            path.write_text(re.sub("@([A-Z_]+)@", lambda m: values[m[1]], path.read_text()))
        files = [home / "nova.conf", lab.config_files(home, **groups)[1]]
        try:
            yield files
        finally:
            for counter in queue_counters(files):
                counter.unlink()


def _host_name(home):
    return f"controller-{uuid.uuid5(uuid.NAMESPACE_URL, str(home)).hex[:12]}"


def queue_counters(files):
    """Return the files in which oslo.messaging's queue manager counts this deployment's queues."""
    return list(Path("/dev/shm").glob(f"{_host_name(files[0].parent)}_*"))


def log_of(daemon, files):
    """Return what a daemon has logged, whether to a file in its deployer's folder or not."""
    in_files = "".join(path.read_text() for path in files[0].parent.glob("log/*"))
    return in_files or daemon.log
