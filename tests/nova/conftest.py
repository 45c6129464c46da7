"""The lab's cloud. A file that uses it joins the xdist group "lab", so that only one is started."""

import pytest

from tests.conftest import needing
from tests.support import lab
from tests.support.openstack import OpenStack


@pytest.fixture(scope="package")
def running_lab():
    with needing(), lab.running("--hosts", 1, "--no-scheduler") as running:
        yield running


@pytest.fixture
def cloud(running_lab, tmp_path):
    with OpenStack(running_lab, tmp_path) as stack:
        yield stack


@pytest.fixture(params=["tables", "api"])
def either(cloud, request):
    """With and without access to Placement's database."""
    cloud.reads_tables = request.param == "tables"
    return cloud
