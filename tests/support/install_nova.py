"""Install Nova into the lab's virtual environment. tox runs this before the tests that need it.

An environment that is already there is reused. One named by TEST_NOVA_PYTHON is left as it is.
"""

import os
import subprocess
import venv

from tests.support import lab


def install(environment, requirements):
    """Return the environment's Python, once it has one of the lab's lists of requirements."""
    python = environment / "bin/python"
    if not (environment / "bin/pip").exists() or not python.exists():
        venv.create(environment, clear=True, symlinks=True, with_pip=True)
    command = ["install", "--quiet", "--requirement", lab.LAB / requirements]
    subprocess.run([python, "-m", "pip", *command], check=True)
    return python


def main():
    if "TEST_NOVA_PYTHON" not in os.environ:
        install(lab.ENVIRONMENT, "requirements.txt")


if __name__ == "__main__":
    main()
