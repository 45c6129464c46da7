"""Puts a refusal into words: what decided it, what was asked for, and what would help."""

from scheduler_service.formats import causes, quantities
from scheduler_service.formats.reasons import words
from scheduler_service.model.decision import Decision, NearestMiss, Obstacle
from scheduler_service.model.request import Part, Request

OPENING = "No valid host was found."

_MOST_PARTS = 3  # The sizes of any further parts of a batch are left out.
_BUT_FOR = {"disabled": "disabled", "down": "down", "availability_zone": "in another zone"}


def sentences(decision: Decision) -> dict[str, str]:
    """Return what there is to say about a refusal, by topic, with the deciding cause first."""
    diagnosis, obstacle = decision.diagnosis, decision.diagnosis.obstacle
    said = {
        "why": obstacle and _why(obstacle, decision),
        "proof": diagnosis.proof and words(diagnosis.proof),
        "progress": _progress(decision),
        "asked": obstacle and f"The request is for {asked(decision.request)}.",
        "hosts": _hosts(decision),
        "nearest_miss": (miss := diagnosis.nearest_miss)
        and f"Nearest miss: {miss.host} {all_lacks(miss)}.",
        "advice": obstacle and _advice(obstacle),
    }
    return {topic: sentence for topic, sentence in said.items() if sentence}


def asked(request: Request) -> str:
    """Describe a request's size, as in "2 instances with 4 vCPUs and 8 GiB of memory each"."""
    parts = [_part(part) for part in request.parts[:_MOST_PARTS]]
    if rest := sum(part.count for part in request.parts[_MOST_PARTS:]):
        parts.append(f"{rest:,} more")
    return "; ".join(parts)


def all_lacks(miss: NearestMiss) -> str:
    return " and ".join(map(words, miss.lacks.values()))


def _part(part: Part) -> str:
    text = quantities.counted(part.count, "instance")
    if part.resources:
        text += f" with {quantities.sizes(part.resources)}{' each' * (part.count > 1)}"
    zone = part.requirements.availability_zone
    return f"{text} in zone {zone}" if zone else text


def _why(obstacle: Obstacle, decision: Decision) -> str:
    cause, hosts = obstacle.cause, obstacle.hosts
    if not hosts:
        return "The fleet has no hosts."
    if any(part.unsupported for part in decision.request.parts):
        return _unsupported(decision.request)
    host = "host" if hosts == decision.diagnosis.hosts else "suitable host"
    zones = {part.requirements.availability_zone for part in decision.request.parts}
    if cause == "availability_zone" and len(zones) == 1:
        return f"No {host} is in zone {zones.pop()}."
    if not obstacle.needed:
        return f"Every {host} {causes.lack(cause)}."
    needed = quantities.amount(cause, obstacle.needed)
    if obstacle.rejected < hosts:
        short = causes.counted(cause, obstacle.rejected)
        return f"No {host} has room for all of it at once: of {hosts:,}, {short}."
    if not obstacle.largest:
        return f"No {host} has any {quantities.noun(cause)}."
    if obstacle.is_too_large:
        largest = quantities.amount(cause, obstacle.largest)
        return f"No {host} is large enough for {needed}: the largest can give {largest}."
    if obstacle.most_free >= obstacle.needed:
        return f"No {host} that has the room gives {needed} to one instance."
    most = quantities.amount(cause, obstacle.most_free)
    return f"No {host} has {needed} free: the most is {most}."


def _unsupported(request: Request) -> str:
    names = dict.fromkeys(f"unsupported:{n}" for part in request.parts for n in part.unsupported)
    return f"The request cannot be honoured: {', '.join(names)}."


def _progress(decision: Decision) -> str | None:
    placed, count = decision.diagnosis.placed, decision.request.count
    return f"One at a time, room ran out after {placed} of {count} instances." if placed else None


def _hosts(decision: Decision) -> str | None:
    diagnosis = decision.diagnosis
    if not diagnosis.obstacle:
        return _hosts_as_first_released(decision)
    if not diagnosis.nearest_miss:
        return None
    return f"Of {quantities.counted(diagnosis.hosts, 'host')}, {causes.listed(diagnosis.causes)}."


def _hosts_as_first_released(decision: Decision) -> str:
    """A refusal that was stored without its obstacle keeps the words that it had."""
    diagnosis = decision.diagnosis
    if any(part.unsupported for part in decision.request.parts):
        return _unsupported(decision.request)
    lost = ", ".join(f"{number} to {cause}" for cause, number in diagnosis.causes.items())
    return f"Hosts lost, of {diagnosis.hosts}: {lost}." if lost else "The fleet has no hosts."


def _advice(obstacle: Obstacle) -> str:
    advice = causes.advice(obstacle.cause)
    if obstacle.is_too_large:
        noun = quantities.noun(obstacle.cause)
        larger = "a larger host" if obstacle.largest else f"a host that has {noun}"
        advice = f"Ask for less, or add {larger}."
    elsewhere = [
        f"{quantities.counted(hosts, 'host')} that {'is' if hosts == 1 else 'are'} {state}"
        for cause, state in _BUT_FOR.items()
        if (hosts := obstacle.sole_causes.get(cause))
    ]
    return f"{advice} There is room on {quantities.joined(elsewhere)}." if elsewhere else advice
