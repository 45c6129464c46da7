"""schemathesis makes requests from the API's description, and checks the replies against it."""

import os
import subprocess
import sys

from tests.support.api import WRITER, serving
from tests.support.cloud import Cloud, guest, host
from tests.support.properties import EXAMPLES

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)
# With these names, many requests reach a host, a decision or an instance that exists.
CONFIGURATION = """
[parameters]
"path.host" = "kvm-1"
"path.request_id" = "req-1"
"path.uuid" = "web-1"
[[operations]]
include-method = "DELETE"
parameters = {"path.host" = "spare"}
"""


def test_no_request_gets_a_server_error_or_a_reply_outside_the_description(tmp_path):
    member = guest("old", group={"id": "web", "policy": "anti-affinity"})
    hosts = [host("kvm-1", instances=[member]), host("kvm-2", racks=["r1"]), host("spare")]
    cloud = Cloud(hosts, [{"name": "fast", "hosts": ["kvm-1"]}])
    cloud.ask(["web-1"], "req-1")
    (tmp_path / "schemathesis.toml").write_text(CONFIGURATION)
    with serving(cloud.manager) as client:
        run = subprocess.run(
            [
                *(sys.executable, "-m", "schemathesis.cli", "run", "--seed=0", "--no-color"),
                f"http://127.0.0.1:{client.port}/v1/openapi.json",
                f"--header=Authorization: Bearer {WRITER}",
                f"--checks={CHECKS}",
                "--phases=examples,fuzzing" + ",coverage" * (EXAMPLES > 300),
                f"--max-examples={max(EXAMPLES // 60, 1)}",
                "--suppress-health-check=all",
            ],
            cwd=tmp_path,
            env=os.environ | {"NO_PROXY": "127.0.0.1"},
            capture_output=True,
            text=True,
        )
    print(run.stdout)
    assert run.returncode == 0, run.stderr
