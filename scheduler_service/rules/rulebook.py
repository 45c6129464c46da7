"""The rules that the configuration has chosen."""

import difflib
from collections.abc import Collection, Iterable
from typing import NoReturn

from scheduler_service.conf.settings import Settings
from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.request import HINTS
from scheduler_service.rules import adapter, catalogue, overrides
from scheduler_service.rules.adapter import Plugins
from scheduler_service.rules.catalogue import Filter, Weigher
from scheduler_service.rules.constraints import Constraint
from scheduler_service.rules.scene import Scene
from scheduler_service.rules.scores import Score


class Rulebook:
    def __init__(self, settings: Settings, plugins: Plugins) -> None:
        self.settings = settings
        self.filters: dict[str, Filter] = {}
        self.weighers: dict[str, Weigher] = {}
        self.has_plugins = False
        filter_names = [*catalogue.FILTERS, *catalogue.ALWAYS_ON_NAMES, *plugins.filters]
        _resolve("available_filters", settings.available_filters, [*filter_names, "all_filters"])
        for name in _resolve("enabled_filters", settings.enabled_filters, filter_names):
            if name in catalogue.FILTERS:
                self.filters[name] = catalogue.FILTERS[name]
            elif name not in catalogue.ALWAYS_ON_NAMES:
                self.filters[name] = adapter.as_filter(name, plugins.filters[name])
                self.has_plugins = True
        weigher_names = [*catalogue.WEIGHERS, *plugins.weighers, "all_weighers"]
        for name in _resolve("weight_classes", settings.weight_classes, weigher_names):
            if name == "all_weighers":
                self.weighers |= catalogue.WEIGHERS
            elif name in catalogue.WEIGHERS:
                self.weighers[name] = catalogue.WEIGHERS[name]
            else:
                self.weighers[name] = adapter.as_weigher(name, plugins.weighers[name])
                self.has_plugins = True
        self.multipliers = {
            name: settings.multipliers.get(weigher.stem, 1.0)
            for name, weigher in self.weighers.items()
        }

    def _filters_for(self, scene: Scene) -> list[Filter]:
        part = scene.part
        skipped = (part.force_hosts or part.force_nodes) and not part.filter_forced
        optional = () if skipped else self.filters.values()
        filters = [*catalogue.ALWAYS_FIRST, *optional, *catalogue.ALWAYS_LAST]
        filters.sort(key=lambda rule: rule.late)
        return [rule for rule in filters if rule.on_rebuild or not part.rebuild]

    def constraints(self, scene: Scene) -> list[Constraint]:
        for rule in self._filters_for(scene):
            scene.constraints.extend(list(rule.constrain(scene)))
        return scene.constraints

    def scores(self, scene: Scene) -> list[Score]:
        if self.settings.driver == "chance" or scene.part.rebuild:
            return []
        scores = []
        for name, weigher in self.weighers.items():
            multiplier = overrides.multiplier(scene.fleet, weigher.stem, self.multipliers[name])
            if multiplier is not None and (measure := weigher.measure(scene)):
                scores.append(Score(name, measure, weigher.sign * multiplier))
        return scores

    def ignored_hints(self, scene: Scene) -> list[str]:
        if not scene.part.hints:
            return []
        read = {hint for rule in self._filters_for(scene) for hint in rule.hints}
        unread = [hint for hint in scene.part.hints if hint not in read]
        # There is no telling which hints a plug-in reads.
        return [hint for hint in unread if hint in HINTS] if self.has_plugins else unread


def _resolve(option: str, entries: Iterable[str], known: Collection[str]) -> list[str]:
    """A rule may be given by a dotted path, as in Nova. Its last part is the name."""
    names = [entry.rpartition(".")[2] for entry in entries]
    for entry, name in zip(entries, names, strict=True):
        if name not in known:
            _refuse(f"[filter_scheduler] {option}", entry, name, known)
    return names


def _refuse(place: str, entry: str, name: str, known: Collection[str]) -> NoReturn:
    if name in catalogue.LEFT_OUT:
        raise InvalidConfiguration(
            f"{place}: {name} is left out; {catalogue.LEFT_OUT[name]} instead"
        )
    by_folded = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_folded, 1, 0.75)
    advice = f"; did you mean {by_folded[close[0]]}?" if close else ""
    raise InvalidConfiguration(f"{place}: unknown rule {entry}{advice}")
