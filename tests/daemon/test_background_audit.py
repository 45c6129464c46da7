"""A daemon that is monitored audits the fleet by itself."""

from tests.support import servers
from tests.support.cloud import guest, host
from tests.support.servers import fetch, wait_until


def test_the_metrics_count_what_the_audit_finds(tmp_path, broker, manage, file_of):
    with servers.refusing_port() as port:
        pass
    config = servers.write_config(
        tmp_path / "audited.conf",
        DEFAULT={"transport_url": broker},
        database={"connection": f"sqlite:///{tmp_path}/db"},
        scheduler={"topic": servers.scratch_name(), "metrics_bind": f"127.0.0.1:{port}"},
    )
    fleet = file_of({"hosts": [host("a", 4, instances=[guest("x"), guest("y")])]})
    assert manage("--config-file", config, "fleet", "import", fleet).status == 0
    with servers.Daemon(config) as daemon:
        daemon.wait_ready()
        wait_until(lambda: 'audit_findings{kind="overfull"} 1' in fetch(port, "/metrics"))
        assert 'audit_findings{kind="broken_group"} 0' in fetch(port, "/metrics")
        assert "1 overfull" in manage("--config-file", config, "status", "--rpc").out
