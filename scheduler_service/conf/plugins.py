"""Finds the filters and weighers that other packages have installed."""

import functools
from importlib import metadata

from scheduler_service.rules.adapter import Plugins


@functools.cache
def installed() -> Plugins:
    entries = metadata.entry_points()
    return Plugins(
        filters={
            entry.name: entry.load for entry in entries.select(group="scheduler_service.filters")
        },
        weighers={
            entry.name: entry.load for entry in entries.select(group="scheduler_service.weighers")
        },
    )
