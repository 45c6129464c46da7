"""Recognises Ganeti's text format, without the cost of importing its parser."""

import re

_OPENING = re.compile(r"[^{\[|]{0,4096}\|")


def is_text_format(text: str) -> bool:
    """Return whether the text looks like a cluster that Ganeti's htools saved.

    The format has no file extension, so look for a ``|`` before any bracket that could open JSON.
    """
    return bool(_OPENING.match(text))
