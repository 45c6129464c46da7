"""Lays out a shadow run's report."""

from collections import Counter
from collections.abc import Iterator, Sequence

from scheduler_service.cmd.display.tables import View, table, text
from scheduler_service.model.comparison import AGREEMENTS, VERDICTS

_HOSTS_SHOWN = 5


def report(view: View) -> Iterator[str]:
    if not (calls := view["calls"]):
        yield "No call has been compared. Is scheduler-service --shadow using this database?"
        return
    agreed = sum(view[verdict] for verdict in AGREEMENTS)
    share = 1000 * agreed // calls / 10  # This is rounded down, so that 100% means every call.
    yield f"We agree with Nova on {agreed} of {calls} calls ({share:g}%)."
    yield ""
    yield from table(["Verdict", "Calls"], ((verdict, view[verdict]) for verdict in VERDICTS))
    if view["causes"]:
        yield ""
        yield from table(["Verdict", "Cause", "Calls"], (each.values() for each in view["causes"]))
    for each in view["differences"]:
        yield ""
        yield "  ".join(text(each[key]) for key in ("called_at", "request_id", "verdict"))
        yield f"  Ours: {_hosts(each['ours'])}. Nova's: {_hosts(each['theirs'])}."
        yield f"  {text(each['why'])}"
    if view["cut_short"]:
        yield ""
        yield "There are older differences. Raise --limit to see them."


def _hosts(hosts: Sequence[str] | None) -> str:
    if not hosts:
        return "not seen" if hosts is None else "no host"
    named = [host + f" ({n})" * (n > 1) for host, n in Counter(hosts).items()]
    rest = len(named) - _HOSTS_SHOWN
    return text(named[:_HOSTS_SHOWN]) + f" and {rest} more" * (rest > 0)
