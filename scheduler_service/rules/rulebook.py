"""The rules that the configuration has chosen."""

import difflib
from collections.abc import Collection

from scheduler_service.conf.settings import Settings
from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.rules import catalogue
from scheduler_service.rules.constraints import Constraint
from scheduler_service.rules.scene import Scene
from scheduler_service.rules.scores import Score

ALL_WEIGHERS = "nova.scheduler.weights.all_weighers"


class Rulebook:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        filter_names = [name for name in settings.enabled_filters if name]
        weigher_names = [name for name in settings.weight_classes if name]
        _check("enabled_filters", filter_names, [*catalogue.FILTERS, *catalogue.ALWAYS_ON_NAMES])
        _check("weight_classes", weigher_names, [*catalogue.WEIGHERS, ALL_WEIGHERS])
        if ALL_WEIGHERS in weigher_names:
            weigher_names = list(catalogue.WEIGHERS)
        self.filters = {n: catalogue.FILTERS[n] for n in filter_names if n in catalogue.FILTERS}
        self.weighers = {name: catalogue.WEIGHERS[name] for name in weigher_names}

    def _optional_filters(self, scene: Scene) -> list[catalogue.Filter]:
        forced = scene.part.force_hosts or scene.part.force_nodes
        return [] if forced else list(self.filters.values())

    def constraints(self, scene: Scene) -> list[Constraint]:
        filters = [*catalogue.ALWAYS_FIRST, *self._optional_filters(scene), *catalogue.ALWAYS_LAST]
        return [constraint for rule in filters for constraint in rule.constrain(scene)]

    def scores(self, scene: Scene) -> list[Score]:
        scores = []
        for name, weigher in self.weighers.items():
            multiplier = self.settings.multipliers[weigher.stem]
            if multiplier and (measure := weigher.measure(scene)):
                scores.append(Score(name, measure, weigher.sign * multiplier))
        return scores

    def ignored_hints(self, scene: Scene) -> list[str]:
        if not scene.part.hints:
            return []
        read = {hint for rule in self._optional_filters(scene) for hint in rule.hints}
        return [hint for hint in scene.part.hints if hint not in read]


def _check(option: str, names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            by_folded = {candidate.lower(): candidate for candidate in known}
            close = difflib.get_close_matches(name.lower(), by_folded, 1)
            advice = f"; did you mean {by_folded[close[0]]}?" if close else ""
            raise InvalidConfiguration(f"[filter_scheduler] {option}: unknown rule {name}{advice}")
