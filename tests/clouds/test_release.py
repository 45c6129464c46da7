"""Our daemon as the scheduler of a whole cloud, of the release that TEST_NOVA_PYTHON has."""

import pytest

from tests.conftest import needing
from tests.support import deployers, lab, servers

STREAMS = [
    f"--set=oslo_messaging_rabbit.{option}"
    for option in (
        "rabbit_quorum_queue=true",
        "rabbit_transient_quorum_queue=true",
        "rabbit_stream_fanout=true",
        "rabbit_qos_prefetch_count=50",
    )
]


def run_steps(cloud, *names):
    """Run these steps, or else the usual ones, and return how many there were."""
    chosen = [f"--step={name}" for name in names]
    lines = cloud.command("cloud", "check", "--timeout=90", *chosen).splitlines()
    print(*lines, sep="\n")
    return sum(line.startswith("pass") for line in lines)


def boot_through(deployer, cloud, directory):
    with (
        deployers.installed(deployer, cloud, directory) as files,
        servers.Daemon(files) as daemon,
    ):
        daemon.wait_ready()
        # The second step sends casts to the daemon, as well as calls.
        assert run_steps(cloud, "boot", "availability-zone") == 2
        log = deployers.log_of(daemon, files)
    assert ("Placed 1 instance" in log, "Traceback" in log) == (True, False)


class TestOnClassicQueues:
    @pytest.fixture(scope="class")
    @staticmethod
    def cloud():
        with needing(), lab.running("--no-scheduler", cloud=True) as running:
            yield running

    @pytest.fixture
    def daemon(self, cloud, tmp_path):
        with servers.Daemon(cloud.config_files(tmp_path)) as started:
            yield started.wait_ready()

    def test_every_acceptance_step_passes(self, cloud, daemon):
        assert run_steps(cloud) == 19

    def test_a_vtpm_needs_only_the_traits_of_this_release(self, cloud, daemon):
        assert run_steps(cloud, "vtpm") == 1

    def test_an_evacuation_fails_cleanly_without_placement_and_then_works(self, cloud, daemon):
        assert run_steps(cloud, "evacuate-without-placement") == 1
        assert "Placement cannot be reached" in daemon.log

    @pytest.mark.parametrize("deployer", deployers.NAMES[len(deployers.WITH_STREAMS) :])
    def test_a_deployers_files_boot_a_server(self, cloud, deployer, tmp_path):
        boot_through(deployer, cloud, tmp_path)


class TestOnStreams:
    @pytest.fixture(scope="class")
    @staticmethod
    def cloud():
        with (
            needing(),
            lab.running("--no-scheduler", "--computes=2", *STREAMS, cloud=True) as running,
        ):
            yield running

    @pytest.mark.parametrize("deployer", deployers.WITH_STREAMS)
    def test_a_deployers_files_boot_a_server(self, cloud, deployer, tmp_path):
        boot_through(deployer, cloud, tmp_path)
