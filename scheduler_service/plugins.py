"""Finds the filters and weighers that other packages have installed."""

from importlib import metadata

from scheduler_service.rules.adapter import Loader, Plugins


def installed() -> Plugins:
    return Plugins(_loaders("scheduler_service.filters"), _loaders("scheduler_service.weighers"))


def _loaders(group: str) -> dict[str, Loader]:
    return {entry.name: entry.load for entry in metadata.entry_points(group=group)}
