"""The rules that the configuration has chosen."""

import copy
import dataclasses
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec import structs

from scheduler_service.model.hints import HINTS, STAY_HINT
from scheduler_service.model.request import Part
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import Floats
from scheduler_service.rules import catalogue, guests, names, overrides
from scheduler_service.rules.adapter import Adapter, Plugins
from scheduler_service.rules.catalogue import Filter, Weigher
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.filters import capacity, mirrors
from scheduler_service.rules.outlines import Outlines, Trial
from scheduler_service.rules.scores import Score
from scheduler_service.rules.shapes import Constraint
from scheduler_service.rules.shapes.pairing import Verdicts

R = TypeVar("R")
Rule = Callable[[RuleContext], Iterable[R]]


class _Steps(NamedTuple):
    """What is to be done for a request, in order. Each step is a rule, or a kept answer."""

    filters: list[Rule[Constraint] | Constraint]
    weighers: list[Rule[Score] | Score]


class Rulebook:
    """The filters and weighers in use, in order, with the settings that they read."""

    def __init__(self, settings: Settings, plugins: Plugins) -> None:
        self.filters: dict[str, Filter] = {}
        self.weighers: dict[str, Weigher] = {}
        adapters = []
        for name in names.filters(settings, plugins.filters):
            if name not in catalogue.FILTERS:
                adapters.append(Adapter(name, plugins.filters[name]))
            self.filters[name] = catalogue.FILTERS.get(name) or adapters[-1].as_filter()
        for name in names.weighers(settings, plugins.weighers):
            if name not in catalogue.WEIGHERS:
                adapters.append(Adapter(name, plugins.weighers[name]))
            self.weighers[name] = catalogue.WEIGHERS.get(name) or adapters[-1].as_weigher()
        self.has_plugins = bool(adapters)
        # Whether a plug-in must be called for each host, which makes a decision slow.
        self.asks_every_host = any(each.asks_every_host for each in adapters)
        self._plugin_reads_instances = any(each.reads_instances for each in adapters)
        costs = names.cost_weights(settings, self.weighers)
        replaced = {self.weighers[name].stem: value for name, value in costs.items()}
        self.settings = dataclasses.replace(
            settings, multipliers={**settings.multipliers, **replaced}
        )
        self._outlines = Outlines()
        if settings.backend != "nova":
            guests.aliases(tuple(settings.pci_alias))  # A bad one stops the start, not a request.

    @property
    def looks_at_residents(self) -> bool:
        """Whether a rule asks for the projects, the images or the hardware of the instances."""
        by_project = (
            "TenantRackConstraint" in self.filters or "TenantRackAffinityCost" in self.weighers
        )
        weighers = ("ImagePropertiesWeigher", "FragmentationWeigher")
        by_weigher = any(map(self.multipliers.get, weighers))
        return by_project or by_weigher or self._plugin_reads_instances

    def but(self, **changes: Any) -> "Rulebook":
        """Return the same rules with some settings changed."""
        twin = copy.copy(self)
        twin.settings = dataclasses.replace(self.settings, **changes)
        twin._outlines = Outlines()
        return twin

    def for_chosen_hosts(self) -> "Rulebook":
        """Return the same rules without the weighers that only choose among hosts."""
        twin = self.but()
        twin.weighers = {name: each for name, each in self.weighers.items() if each.chooses_inside}
        return twin

    @property
    def multipliers(self) -> dict[str, float]:
        return {name: self._multiplier(weigher) for name, weigher in self.weighers.items()}

    def _multiplier(self, weigher: Weigher) -> float:
        return self.settings.multipliers.get(weigher.stem, 1.0)

    def _filters_for(self, context: RuleContext) -> list[Filter]:
        batch = context.batch
        optional = () if batch.nova.skips_filters(context.part) else self.filters.values()
        filters = [*catalogue.ALWAYS_FIRST, *optional, *catalogue.ALWAYS_LAST]
        filters.sort(key=lambda rule: rule.late)
        return [rule for rule in filters if rule.on_rebuild or not batch.nova.rebuild]

    def _weighers_for(self, context: RuleContext) -> dict[str, Weigher]:
        return (
            {} if self.settings.driver == "chance" or context.batch.nova.rebuild else self.weighers
        )

    def apply(self, context: RuleContext) -> tuple[list[Constraint], list[Score]]:
        """Return the filters' and the weighers' answers for one part of a request."""
        steps = self._outlines.prepared(context, self._prepare)
        _follow(steps.filters, context, context.constraints)
        self._add_batch_constraints(context)
        return context.constraints, _follow(steps.weighers, context, [])

    def _prepare(self, context: RuleContext, trial: Trial) -> _Steps:
        steps = _Steps([], [])
        for rule in self._filters_for(context):
            kept = trial.answer(partial(_binding, rule))
            steps.filters.extend([rule.constrain] if kept is None else kept)
        for name, weigher in self._weighers_for(context).items():
            for multiplier in trial.answer(partial(self._signed_multiplier, weigher)) or ():
                score = partial(_score, name, weigher, multiplier)
                scores = trial.answer(score)
                steps.weighers.extend([score] if scores is None else scores)
        return steps

    def _signed_multiplier(self, weigher: Weigher, context: RuleContext) -> list[float | Floats]:
        """Return a weigher's multiplier, or nothing if it is zero for every host."""
        multiplier = overrides.multiplier(context.fleet, weigher.stem, self._multiplier(weigher))
        return [] if multiplier is None else [weigher.sign * multiplier]

    def _add_batch_constraints(self, context: RuleContext) -> None:
        skips_filters = context.batch.nova.skips_filters
        if skips_filters(context.part) and not all(map(skips_filters, context.batch.parts)):
            # Forced instances must count towards the limits that bind the other parts.
            for rule in (rule for rule in self.filters.values() if not rule.late):
                context.constraints.extend(
                    [shape for each in rule.constrain(context) for shape in each.shapes]
                )
        if context.batch.once(mirrors.is_needed) and not context.batch.nova.rebuild:
            able = self._able(context) if context.part.mirrored else None
            context.constraints.append(mirrors.pairing(context, able))

    def _able(self, context: RuleContext) -> Verdicts:
        """Find the hosts that could run an instance, if they had room and no other instances."""
        part = context.part
        loose = Part(
            (),
            project_id=part.project_id,
            requirements=structs.replace(part.requirements, hardware=None),
            ignore_hosts=part.ignore_hosts,
        )
        view = RuleContext(context.batch, loose)
        view.constraints.extend(capacity.allotment(context, *pair) for pair in part.resources)
        for rule in self._filters_for(view):
            view.constraints.extend(list(rule.constrain(view)))
        verdicts = [(rule.cause, rule.eligible()) for rule in view.constraints]
        return [verdict for verdict in verdicts if not verdict[1].all()] or verdicts[:1]

    def ignored_hints(self, context: RuleContext) -> list[str]:
        if not context.part.hints:
            return []
        read = {hint for rule in self._filters_for(context) for hint in rule.hints}
        read |= {hint for weigher in self._weighers_for(context).values() for hint in weigher.hints}
        read.add(STAY_HINT)  # The drivers read this one.
        unread = [hint for hint in context.part.hints if hint not in read]
        # There is no telling which hints a plug-in reads.
        return [hint for hint in unread if hint in HINTS] if self.has_plugins else unread


def _binding(rule: Filter, context: RuleContext) -> list[Constraint]:
    return [constraint for constraint in rule.constrain(context) if not constraint.is_idle()]


def _score(
    name: str, weigher: Weigher, multiplier: float | Floats, context: RuleContext
) -> list[Score]:
    measure = weigher.measure(context)
    if isinstance(measure, list):
        return [Score(name, each, multiplier) for each in measure]
    return [Score(name, measure, multiplier)] if measure else []


def _follow(steps: list[Rule[R] | R], context: RuleContext, answers: list[R]) -> list[R]:
    for step in steps:
        answers += list(step(context)) if callable(step) else [step]
    return answers
