"""Draws replays: use and refusals over time, and the load on each rack at the end."""

import itertools
import re
import warnings
from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from scheduler_service.cmd.replay import Replay
from scheduler_service.exceptions import InvalidRequest, printable

_SUFFIXES = (".png", ".svg", ".pdf")
_LINES = ("-", "--", ":", "-.")
_MOST_LABELS = 50


def check(path: Path) -> None:
    """Refuse a path that the plot cannot be saved to. Call this before a long replay starts."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InvalidRequest(f"--plot {path}: its name must end in {', '.join(_SUFFIXES)}")
    if not path.parent.is_dir():
        raise InvalidRequest(f"--plot {path}: there is no directory {path.parent}")


def draw(replays: Mapping[str, Replay], path: Path) -> None:
    # Do not read a $ in a name as the start of a formula, or warn of letters that the font lacks.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(11, 7), layout="constrained")
        axes = figure.subplot_mosaic([["use", "refusals"], ["racks", "racks"]])
        for number, (name, replay) in enumerate(replays.items()):
            _over_time(axes["use"], axes["refusals"], replay, printable(name), f"C{number}")
        _racks(axes["racks"], replays)
        for panel in axes.values():
            panel.set_ylim(bottom=0)
            panel.grid(axis="y", alpha=0.3)
        for panel in (axes["use"], axes["racks"]):
            panel.set_ylim(top=max(panel.get_ylim()[1], 1))
            panel.yaxis.set_major_formatter(PercentFormatter(1))
        figure.savefig(path, dpi=100)


def _over_time(use: Axes, refusals: Axes, replay: Replay, name: str, colour: str) -> None:
    requests, refused, shares = zip(*replay.samples, strict=True)
    lines = [
        use.plot(requests, [each[resource] for each in shares], style, color=colour)[0]
        for resource, style in zip(shares[0], itertools.cycle(_LINES))
    ]
    if lines and not use.get_legend():
        use.legend(lines, shares[0])
    use.set(title="Use of each resource", xlabel="Requests")
    refusals.plot(requests, refused, color=colour, label=name)
    refusals.set(title="Requests refused so far", xlabel="Requests")
    refusals.legend(refusals.lines, [str(line.get_label()) for line in refusals.lines])
    for axis in (use.xaxis, refusals.xaxis, refusals.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def _racks(panel: Axes, replays: Mapping[str, Replay]) -> None:
    loads = [replay.manager.occupancy().rack_loads() for replay in replays.values()]
    racks = sorted(loads[0], key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
    width = 0.8 / len(loads)
    for number, load in enumerate(loads):
        places = [place - 0.4 + (number + 0.5) * width for place in range(len(racks))]
        panel.bar(places, [load[rack] for rack in racks], width, color=f"C{number}")
    labelled = range(0, len(racks), len(racks) // (_MOST_LABELS + 1) + 1)
    panel.set_xticks(labelled, [printable(racks[place])[:24] for place in labelled], rotation=90)
    panel.margins(x=0.01)
    panel.set_title("Each rack's fullest resource, at the end" if racks else "No host has a rack")
