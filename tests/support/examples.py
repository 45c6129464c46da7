"""The examples in the manual, for tests that run them."""

import re
import shutil
import subprocess
import textwrap
from pathlib import Path

from tests.support.servers import Missing

ROOT = Path(__file__).parents[2]


def _blocks(text):
    found = re.findall(r"(?m)^\.\. code:: (\w+)\n((?:\n| .*\n)+)", text)
    return [(language, textwrap.dedent(block).strip() + "\n") for language, block in found]


def code(page, language):
    """Return the text of each of a page's blocks of code in this language."""
    return [block for kind, block in _blocks((ROOT / page).read_text()) if kind == language]


def steps(text):
    """Pair each ``sh`` block with its output: the ``text`` block after it, or else anything."""
    found = []
    for language, block in _blocks(text):
        if language == "sh":
            found.append((block, "…"))
        elif language == "text":
            found[-1] = (found[-1][0], block)
    return found


def shell(script, **options):
    """Run a script that may use curl, jq and openssl."""
    if missing := [name for name in ("curl", "jq", "openssl") if not shutil.which(name)]:
        raise Missing(f"{missing[0]} is not installed")
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, **options)
