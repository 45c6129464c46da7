"""Run test_release.py on each of Nova's releases, each from an environment of its own.

Run: tox -e nova-releases
     tox -e nova-releases -- 29 -k deployer

Options that are not releases go to pytest. TEST_NOVA_PYTHON_29, and its like, names a Python that
already has that release.
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.support import install_nova, lab

RELEASES = {
    "29": (lab.ROOT / ".nova-lab-29", "requirements-nova29.txt"),
    "31": (lab.ROOT / ".nova-lab-31", "requirements-nova31.txt"),
    "34": (lab.ENVIRONMENT, "requirements.txt"),
}


def main(arguments):
    options = [word for word in arguments if word not in RELEASES]
    tests = [sys.executable, "-m", "pytest", "-v", Path(__file__).with_name("test_release.py")]
    failed = []
    for release in [word for word in arguments if word in RELEASES] or RELEASES:
        print(f"Nova {release}", flush=True)
        python = os.environ.get(f"TEST_NOVA_PYTHON_{release}")
        python = python or install_nova.install(*RELEASES[release])
        environment = os.environ | {"TEST_NOVA_PYTHON": str(python), "CI": "true"}
        if subprocess.run([*tests, *options], env=environment).returncode:
            failed.append(release)
    return f"Failed on Nova {', '.join(failed)}" if failed else 0


sys.exit(main(sys.argv[1:]))
