"""Reads what the releases answered, and finds what today's answers have lost."""

import json
import math
import re
from pathlib import Path

RELEASES = sorted(path for path in Path(__file__).with_name("releases").glob("*") if path.is_dir())

# What differs from one run to the next. A recording holds the placeholder in its place.
PLACEHOLDERS = {
    "<time>": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ",
    "<uuid>": r"(?!0{8})[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}",
}
ANY_TEXT = "<text>"

_WORDING = {"message", "lacks", "reason", "title", "info"}
_JUDGED_AFRESH = {"why_not", "warnings"}
_LISTS_THAT_MAY_GROW = {"files", "filters", "weighers", "warnings", "nova_object.changes"}


def read(release, name):
    return json.loads((release / name).read_text(encoding="utf-8"))


def printed(release, engine):
    """The steps that read one engine's database, with the very times and ids that it holds."""
    values = iter(read(release, f"{engine}.values.json"))
    text = (release / "printed.json").read_text(encoding="utf-8")
    return json.loads(re.sub("|".join(PLACEHOLDERS), lambda _: next(values), text))


def losses(old, new, path=(), *, wording=False, values=True):
    """Yield a line for each thing that ``old`` has and ``new`` lacks. New keys are no loss.

    With ``wording``, a stored decision's sentences must be the same too. Without ``values``,
    only keys and types count.
    """
    place, key = "/".join(map(str, path)), path[-1] if path else None

    def within(old, new, step):
        return losses(old, new, (*path, step), wording=wording, values=values)

    if type(old) is not type(new):
        yield f"{place}: was {old!r}, is {new!r}"
    elif isinstance(old, dict):
        for name in old:
            if name in new:
                yield from within(old[name], new[name], name)
            else:
                yield f"{place}/{name}: is missing"
    elif isinstance(old, list) and key in _LISTS_THAT_MAY_GROW:
        for index, item in enumerate(old):
            if all(any(within(item, other, index)) for other in new):
                yield f"{place}: {item!r} is missing"
    elif isinstance(old, list):
        if len(old) != len(new):
            yield f"{place}: had {len(old)} items, has {len(new)}"
        for index, (before, now) in enumerate(zip(old, new, strict=False)):
            yield from within(before, now, index)
    elif key == "allocation_request" and isinstance(old, str):
        yield from within(json.loads(old), json.loads(new), "JSON")
    elif values and not _may_be_reworded(path, wording) and not _same(old, new):
        yield f"{place}: was {old!r}, is {new!r}"


def _may_be_reworded(path, wording):
    return _WORDING.intersection(path) and (not wording or _JUDGED_AFRESH.intersection(path))


def _same(old, new):
    if isinstance(old, float):
        return math.isclose(old, new, abs_tol=1e-9)
    if not isinstance(old, str):
        return old == new
    pattern = re.escape(old)
    for placeholder, meaning in {**PLACEHOLDERS, ANY_TEXT: ".+"}.items():
        pattern = pattern.replace(placeholder, meaning)
    return bool(re.fullmatch(pattern, new))
