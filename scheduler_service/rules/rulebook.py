"""The rules that the configuration has chosen."""

import copy
import dataclasses
from typing import Any

from scheduler_service.model.request import HINTS, STAY_HINT, Part
from scheduler_service.model.settings import Settings
from scheduler_service.rules import adapter, catalogue, names, overrides
from scheduler_service.rules.adapter import Plugins
from scheduler_service.rules.catalogue import Filter, Weigher
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.filters import capacity, mirrors
from scheduler_service.rules.scores import Score
from scheduler_service.rules.shapes import Constraint
from scheduler_service.rules.shapes.pairing import Verdicts


class Rulebook:
    """The filters and weighers in use, in order, with the settings that they read."""

    def __init__(self, settings: Settings, plugins: Plugins) -> None:
        self.filters: dict[str, Filter] = {}
        self.weighers: dict[str, Weigher] = {}
        for name in names.filters(settings, plugins.filters):
            self.filters[name] = catalogue.FILTERS.get(name) or adapter.as_filter(
                name, plugins.filters[name]
            )
        for name in names.weighers(settings, plugins.weighers):
            self.weighers[name] = catalogue.WEIGHERS.get(name) or adapter.as_weigher(
                name, plugins.weighers[name]
            )
        self.has_plugins = bool(
            {*self.filters, *self.weighers} - {*catalogue.FILTERS, *catalogue.WEIGHERS}
        )
        # Whether a plug-in must be called for each host, which makes a decision slow.
        self.asks_every_host = self.has_plugins
        costs = names.cost_weights(settings, self.weighers)
        replaced = {self.weighers[name].stem: value for name, value in costs.items()}
        self.settings = dataclasses.replace(
            settings, multipliers={**settings.multipliers, **replaced}
        )

    @property
    def looks_at_residents(self) -> bool:
        """Whether a rule asks for the projects or the images of the instances on a host."""
        by_project = (
            "TenantRackConstraint" in self.filters or "TenantRackAffinityCost" in self.weighers
        )
        return by_project or bool(self.multipliers.get("ImagePropertiesWeigher"))

    def but(self, **changes: Any) -> "Rulebook":
        """Return the same rules with some settings changed."""
        twin = copy.copy(self)
        twin.settings = dataclasses.replace(self.settings, **changes)
        return twin

    @property
    def multipliers(self) -> dict[str, float]:
        return {name: self._multiplier(weigher) for name, weigher in self.weighers.items()}

    def _multiplier(self, weigher: Weigher) -> float:
        return self.settings.multipliers.get(weigher.stem, 1.0)

    def _filters_for(self, context: RuleContext) -> list[Filter]:
        batch = context.batch
        optional = () if batch.skips_filters(context.part) else self.filters.values()
        filters = [*catalogue.ALWAYS_FIRST, *optional, *catalogue.ALWAYS_LAST]
        filters.sort(key=lambda rule: rule.late)
        return [rule for rule in filters if rule.on_rebuild or not batch.nova.rebuild]

    def _weighers_for(self, context: RuleContext) -> dict[str, Weigher]:
        return (
            {} if self.settings.driver == "chance" or context.batch.nova.rebuild else self.weighers
        )

    def constraints(self, context: RuleContext) -> list[Constraint]:
        for rule in self._filters_for(context):
            context.constraints.extend(list(rule.constrain(context)))
        skips_filters = context.batch.skips_filters
        if skips_filters(context.part) and not all(map(skips_filters, context.batch.parts)):
            # Forced instances must count towards the limits that bind the other parts.
            for rule in (rule for rule in self.filters.values() if not rule.late):
                context.constraints.extend(
                    [shape for each in rule.constrain(context) for shape in each.shapes]
                )
        if context.batch.once(mirrors.is_needed) and not context.batch.nova.rebuild:
            able = self._able(context) if context.part.mirrored else None
            context.constraints.append(mirrors.pairing(context, able))
        return context.constraints

    def _able(self, context: RuleContext) -> Verdicts:
        """Find the hosts that could run an instance, if they had room and no other instances."""
        part = context.part
        loose = Part(
            (),
            project_id=part.project_id,
            requirements=part.requirements,
            ignore_hosts=part.ignore_hosts,
        )
        view = RuleContext(context.batch, loose)
        view.constraints.extend(capacity.allotment(context, *pair) for pair in part.resources)
        for rule in self._filters_for(view):
            view.constraints.extend(list(rule.constrain(view)))
        verdicts = [(rule.cause, rule.eligible()) for rule in view.constraints]
        return [verdict for verdict in verdicts if not verdict[1].all()] or verdicts[:1]

    def scores(self, context: RuleContext) -> list[Score]:
        scores = []
        for name, weigher in self._weighers_for(context).items():
            multiplier = overrides.multiplier(
                context.fleet, weigher.stem, self._multiplier(weigher)
            )
            if multiplier is not None and (measure := weigher.measure(context)):
                scores.append(Score(name, measure, weigher.sign * multiplier))
        return scores

    def ignored_hints(self, context: RuleContext) -> list[str]:
        if not context.part.hints:
            return []
        read = {hint for rule in self._filters_for(context) for hint in rule.hints}
        read |= {hint for weigher in self._weighers_for(context).values() for hint in weigher.hints}
        read.add(STAY_HINT)  # The drivers read this one.
        unread = [hint for hint in context.part.hints if hint not in read]
        # There is no telling which hints a plug-in reads.
        return [hint for hint in unread if hint in HINTS] if self.has_plugins else unread
