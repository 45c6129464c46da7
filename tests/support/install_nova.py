"""Install Nova into the lab's virtual environment. tox runs this before the tests that need it.

An environment that is already there is reused. One named by TEST_NOVA_PYTHON is left as it is.
"""

import os
import subprocess
import venv

from tests.support import lab


def main():
    if "TEST_NOVA_PYTHON" in os.environ:
        return
    if not (lab.ENVIRONMENT / "bin/pip").exists() or not lab.PYTHON.exists():
        venv.create(lab.ENVIRONMENT, clear=True, symlinks=True, with_pip=True)
    install = ["install", "--quiet", "--requirement", lab.LAB / "requirements.txt"]
    subprocess.run([lab.PYTHON, "-m", "pip", *install], check=True)


if __name__ == "__main__":
    main()
