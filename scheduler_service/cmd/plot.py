"""Draws replays: use and refusals over time, and the load on each zone and rack at the end."""

import itertools
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from scheduler_service.cmd.replay import Replay, Sample
from scheduler_service.exceptions import InvalidRequest, printable

_SUFFIXES = (".png", ".svg", ".pdf")
_LINES = ("-", "--", ":", "-.")
_MOST_LABELS = 40
_MOST_RESOURCES = 3


def check(path: Path) -> None:
    """Refuse a path that the plot cannot be saved to. Call this before a long replay starts."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InvalidRequest(f"--plot {path}: its name must end in {', '.join(_SUFFIXES)}")
    if not path.parent.is_dir():
        raise InvalidRequest(f"--plot {path}: there is no directory {path.parent}")


def draw(replays: Mapping[str, Replay], path: Path) -> None:
    runs = list(replays.values())
    ends = [run.manager.occupancy() for run in runs]
    # The resources that ended fullest are the ones that explain the refusals.
    shares = {name: max(end.shares[name] for end in ends) for name in ends[0].shares}
    resources = sorted(shares, key=lambda name: -shares[name])[:_MOST_RESOURCES]
    loads = {"zone": [end.zone_loads() for end in ends], "rack": [end.rack_loads() for end in ends]}
    loads = {scope: each for scope, each in loads.items() if each[0]}
    # Do not read a $ in a name as the start of a formula, or warn of letters that the font lacks.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(12, 7.5), layout="constrained")
        grid = figure.add_gridspec(2)
        upper, lower = grid[0], grid[1]
        refusals, *uses = upper.subgridspec(1, 1 + len(resources)).subplots(squeeze=False)[0]
        _curves(refusals, "Requests refused so far", runs, lambda sample: sample.refused)
        refusals.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        refusals.set_ylim(bottom=0)
        for panel, name in zip(uses, resources, strict=True):
            _curves(panel, f"{printable(name)} in use", runs, partial(_share, name))
            _as_shares(panel)
        if loads:
            widths = [min(len(each[0]), 12) + 2 for each in loads.values()]
            cells = lower.subgridspec(1, len(loads), width_ratios=widths)
            for number, (scope, each) in enumerate(loads.items()):
                _bars(figure.add_subplot(cells[number]), scope, each)
        names = list(map(printable, replays))
        figure.legend(refusals.lines, names, loc="outside upper center", frameon=False)
        figure.savefig(path, dpi=100)


def _share(resource: str, sample: Sample) -> float:
    return sample.shares[resource]


def _curves(
    panel: Axes, title: str, runs: Sequence[Replay], value: Callable[[Sample], float]
) -> None:
    """Each curve is thinner than the last, and dashed otherwise, so that it hides no other."""
    for number, (run, style) in enumerate(zip(runs, itertools.cycle(_LINES))):
        points = [sample.requests for sample in run.samples], list(map(value, run.samples))
        width = 5.5 - 4 * (number + 1) / len(runs)
        panel.plot(*points, style, color=f"C{number}", linewidth=width, clip_on=False, zorder=3)
    panel.set(title=title, xlabel="Requests")
    panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5], integer=True, min_n_ticks=1))
    panel.grid(axis="y", alpha=0.3)


def _bars(panel: Axes, scope: str, loads: Sequence[Mapping[str, float]]) -> None:
    names = sorted(loads[0], key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
    width = 0.8 / len(loads)
    for number, load in enumerate(loads):
        places = [place - 0.4 + (number + 0.5) * width for place in range(len(names))]
        panel.bar(places, [load[name] for name in names], width, color=f"C{number}")
    labelled = range(0, len(names), len(names) // (_MOST_LABELS + 1) + 1)
    panel.set_xticks(labelled, [printable(names[place])[:24] for place in labelled], rotation=90)
    panel.margins(x=0.01)
    panel.set_title(f"Each {scope}'s fullest\nresource, at the end")
    panel.grid(axis="y", alpha=0.3)
    panel.set_axisbelow(True)
    _as_shares(panel)


def _as_shares(panel: Axes) -> None:
    panel.set_ylim(0, max(panel.get_ylim()[1], 1))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
