"""Sets of CPUs, written as Linux writes them: ``0-3,8``."""

import re
from collections.abc import Iterable
from itertools import groupby

from scheduler_service.model.hardware import MAX_CPUS, Cpus

HIGHEST_CPU = 65535

_RANGE = re.compile(r"\s*(\^?)\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?")


def parse(text: str, universe: Iterable[int] = ()) -> Cpus:
    """Read a set, or raise ``ValueError``. As in Nova, ``^2`` leaves a CPU out.

    A text that starts by leaving CPUs out takes them from ``universe``.
    """
    listed, left_out = set(universe if text.lstrip().startswith("^") else ()), set[int]()
    budget = 2 * MAX_CPUS
    for item in filter(str.strip, text.split(",")):
        if not (match := _RANGE.fullmatch(item)) or int(match[2]) > int(match[3] or match[2]):
            raise ValueError(f"`{item[:40]}` is not a CPU or a range of CPUs, as in 0-3,8")
        cpus = range(int(match[2]), int(match[3] or match[2]) + 1)
        if cpus[-1] > HIGHEST_CPU:
            raise ValueError(f"a CPU's number may be at most {HIGHEST_CPU}")
        if (budget := budget - len(cpus)) < 0:
            raise ValueError(f"it names more than {MAX_CPUS} CPUs")
        (left_out if match[1] else listed).update(cpus)
    return tuple(sorted(listed - left_out))


def text(cpus: Iterable[int]) -> str:
    runs = (
        [cpu for _, cpu in run]
        for _, run in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
