"""The examples in the manual, for tests that run them."""

import re
import shutil
import subprocess
import textwrap
from pathlib import Path

from tests.support.servers import Missing

ROOT = Path(__file__).parents[2]


def code(page, language):
    """Return the text of each of a page's blocks of code in this language."""
    blocks = re.findall(rf"(?m)^\.\. code:: {language}\n((?:\n| .*\n)+)", (ROOT / page).read_text())
    return [textwrap.dedent(block).strip() + "\n" for block in blocks]


def shell(script, **options):
    """Run a script that may use curl, jq and openssl."""
    if missing := [name for name in ("curl", "jq", "openssl") if not shutil.which(name)]:
        raise Missing(f"{missing[0]} is not installed")
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, **options)
