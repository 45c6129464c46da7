"""The templates' filters, which write numbers, amounts and times as people read them."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from scheduler_service.exceptions import printable
from scheduler_service.formats import causes, quantities, refusals
from scheduler_service.formats.quantities import NEARLY_FULL
from scheduler_service.model.values import VCPU

# Each band of use has a colour, and starts at this share.
BANDS = {"low": 0.0, "half": 0.5, "high": 0.75, "full": NEARLY_FULL, "over": math.nextafter(1, 2)}

_SPANS = {"d": 86400, "h": 3600, "min": 60, "s": 1}


def number(value: float) -> str:
    return f"{value:,.0f}"


def resource(name: str) -> str:
    """Return a heading for a resource class, such as ``Memory``."""
    noun = quantities.noun(name)
    return noun if name == VCPU else noun[0].upper() + noun[1:]


def amount(value: float, resource_class: str) -> str:
    """Write an amount in a unit that suits it: 16384 of MEMORY_MB is ``16 GiB``."""
    return quantities.rounded(resource_class, value).replace(" ", "\N{NO-BREAK SPACE}")


def size(resources: Mapping[str, int]) -> str:
    return quantities.sizes(tuple(resources.items()))


def band(value: float) -> str:
    return next(name for name, start in reversed(BANDS.items()) if value >= start)


def age(moment: str, now: str) -> str:
    """Say how far one timestamp is from another, as in ``5 min ago`` or ``in 2 h``."""
    seconds = int((datetime.fromisoformat(now) - datetime.fromisoformat(moment)).total_seconds())
    for unit, span in _SPANS.items():
        if count := abs(seconds) // span:
            return f"{count} {unit} ago" if seconds > 0 else f"in {count} {unit}"
    return "just now"


def plain(value: Any) -> str:
    """Write any JSON value on one line."""
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {plain(each)}" for key, each in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(plain, value))
    return printable(str(value))


def sentence(text: str) -> str:
    """Make a sentence of an error's message."""
    return text[:1].upper() + text[1:].rstrip(".") + "."


def gist(message: str) -> str:
    """Return the first sentence of a decision's message that says something particular."""
    return sentence(message.removeprefix(refusals.OPENING).strip().partition(". ")[0])


def pieces(message: str) -> list[str]:
    """Split a message so that every second piece is a uuid, or a command in backquotes."""
    return re.split(r"(`[^`]+`|\b[0-9a-fA-F]{8}-[0-9a-fA-F-]{27}\b)", message)


def short(host: str) -> str:
    """Leave out a host's domain, unless its name is an IPv4 address."""
    first = host.partition(".")[0]
    return host if first.isdigit() or not first else first


def words(key: str) -> str:
    """Make a label of a key: ``nova_refuses`` becomes ``Nova refuses``."""
    return key.replace("_", " ").replace("-", " ").capitalize()


def pairs(keys: Iterable[str]) -> list[tuple[str, str]]:
    """Pair each key with its label, for a list of options."""
    return [(key, words(key)) for key in keys]


def telling_weighers(finalists: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the weighers that scored these hosts differently. The others chose nothing."""
    scores = [finalist["scores"] for finalist in finalists]
    return [name for name in scores[0] if len({each[name] for each in scores}) > 1]


_OF_NUMBERS = (
    number,
    amount,
    size,
    quantities.share,
    quantities.percent,
    band,
    age,
    telling_weighers,
)
_OF_TEXT = (resource, plain, sentence, gist, pieces, short, words, pairs)
FILTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (*_OF_NUMBERS, *_OF_TEXT)},
    "counted": quantities.counted,
    "lost": causes.counted,
    "all_lost": causes.listed,
    "weighs": causes.weighs,
}
