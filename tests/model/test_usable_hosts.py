"""Every part of the product agrees on which hosts can be used."""

from tests.support.cloud import Cloud, host


def test_a_host_with_the_disabled_trait_is_disabled_everywhere():
    cloud = Cloud([host("a", 8), host("b", traits=["COMPUTE_STATUS_DISABLED"])], max_attempts=9)
    status = cloud.manager.status()
    assert cloud.allowed() == ["a"]
    assert status["hosts"]["disabled"] == 1
    assert status["resources"]["MEMORY_MB"]["free"] == 8192
    assert [each["enabled"] for each in cloud.manager.hosts()] == [True, False]
    assert cloud.manager.occupancy().hosts == 1
