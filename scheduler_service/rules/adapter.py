"""Runs another package's filter or weigher: a plain function of a host and a request."""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scheduler_service.exceptions import InvalidConfiguration, RuleFailed
from scheduler_service.model.caches import MIB, Cache
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Floats, Ints, Resources
from scheduler_service.rules import plugin_views as views
from scheduler_service.rules.catalogue import Filter, Weigher
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.plugin_views import FIELDS, PartialView, RequestView
from scheduler_service.rules.scores import Measure
from scheduler_service.rules.shapes import Constraint, Share, share

_REMEMBERED_BYTES = 16 * MIB  # Each plug-in's answers may take this much.
_BOOLEANS = (bool, np.bool_)

Plugin = Callable[[Any, Any], Any]
Loader = Callable[[], Plugin]


@dataclass(frozen=True)
class Plugins:
    """The installed plug-ins, by name. Only those that the configuration names are loaded."""

    filters: Mapping[str, Loader] = field(default_factory=dict)
    weighers: Mapping[str, Loader] = field(default_factory=dict)


class Adapter:
    """Asks one plug-in about hosts, and gives its answers as numbers.

    If the plug-in lists the fields that it reads, in its attribute ``reads``, it is asked only once
    for each combination of their values, unless one of them is a host's instances.
    """

    def __init__(self, name: str, load: Loader) -> None:
        try:
            self._plugin = load()
        except Exception as error:
            raise InvalidConfiguration(f"the plug-in {name} cannot be loaded: {error!r}") from error
        self._name, reads = name, getattr(self._plugin, "reads", None)
        self._reads = views.WHOLE_VIEWS if reads is None else _declared(name, reads)
        self._is_declared = reads is not None
        self.reads_instances = "instances" in self._reads["host"]
        self.asks_every_host = self.reads_instances or not self._is_declared
        # Answers are kept under a token for the request's values, which may be slow to hash.
        self._tokens, self._answers = Cache(), Cache(_REMEMBERED_BYTES)

    def as_filter(self) -> Filter:
        return Filter(self._constrain, late=True)

    def as_weigher(self) -> Weigher:
        return Weigher(self._measure, stem=self._name)

    def _constrain(self, context: RuleContext) -> Iterator[Constraint]:
        name, candidates = self._name, context.room_left() > 0
        allowance = np.full(len(context.fleet), np.inf)
        allowance[candidates] = self._ask(context, np.flatnonzero(candidates), _allowance)
        complaint = Reason("plugin", {"name": name})
        yield Share(name, ("plug-in", name), context.fleet.nodes, complaint, allowance, candidates)

    def _measure(self, context: RuleContext) -> Measure:
        """Ask a weigher about each host that the filters leave.

        In a batch it is asked again with one instance added. Each further instance is taken to
        change its answer by as much as the first did.
        """
        rows, raw = np.flatnonzero(context.room_left()), np.zeros((2, len(context.fleet)))
        raw[:, rows] = self._ask(context, rows, _weight)
        if context.part.count > 1 or len(context.batch.parts) > 1:
            raw[1, rows] = self._ask(context, rows, _weight, context.part.resources)
        return Measure(raw[0], context.fleet.nodes, raw[1] - raw[0])

    def _ask(
        self,
        context: RuleContext,
        rows: Ints,
        as_number: Callable[[str, Any], float],
        added: Resources | None = None,
    ) -> Floats:
        fleet, of_host = context.fleet, self._reads["host"]
        asked = views.request_values(context, self._reads["request"])
        fields = views.request_fields(self._reads["request"], asked)
        request = PartialView("request", fields) if self._is_declared else RequestView(**fields)
        if self.asks_every_host:
            hosts = (
                views.views_with_instances(context, rows, of_host, added)
                if self.reads_instances
                else views.host_views(fleet, rows, added)
            )
            return np.array([as_number(self._name, self._call(h, request)) for h in hosts], float)
        samples, groups = views.alike(fleet, rows, of_host)
        token, answers = self._tokens.get(asked) or self._tokens.keep(asked, object()), []
        for values in views.host_values(fleet, samples, of_host, added):
            if (answer := self._answers.get(key := (token, values))) is None:
                host = PartialView("host", views.host_fields(of_host, values))
                answer = self._answers.keep(key, as_number(self._name, self._call(host, request)))
            answers.append(answer)
        return np.array(answers, float)[groups]

    def _call(self, host: Any, request: Any) -> Any:
        try:
            return self._plugin(host, request)
        except views.Undeclared as error:
            raise RuleFailed(
                f"the plug-in {self._name} read {error}, which its attribute `reads` does not list"
            ) from error
        except (Exception, SystemExit) as error:
            raise RuleFailed(f"the plug-in {self._name} raised {type(error).__name__}") from error


def _declared(name: str, reads: Any) -> dict[str, tuple[str, ...]]:
    """Return the host's and the request's fields that a declaration lists."""
    known = [f"{kind}.{each}" for kind, names in FIELDS.items() for each in names]
    is_list = isinstance(reads, list | tuple | set | frozenset)
    if not is_list or any(each not in known for each in reads):
        raise InvalidConfiguration(
            f"the plug-in {name} has reads = {reads!r}, but that must be a list of some of these: "
            + ", ".join(known)
        )
    return {
        kind: tuple(each for each in names if f"{kind}.{each}" in reads)
        for kind, names in FIELDS.items()
    }


def _allowance(name: str, answer: Any) -> float:
    if isinstance(answer, _BOOLEANS):
        return math.inf if answer else 0
    if isinstance(answer, numbers.Integral):
        return max(0, min(int(answer), share.MOST))
    raise RuleFailed(f"the filter {name} must answer True, False or a whole number")


def _weight(name: str, answer: Any) -> float:
    if isinstance(answer, numbers.Real) and -1e300 < float(answer) < 1e300:
        return float(answer)
    raise RuleFailed(f"the weigher {name} must answer a finite number")
