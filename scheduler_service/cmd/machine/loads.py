"""Works out how many CPUs each instance keeps busy.

A moment's load says little, so each report leaves its readings in a file, and the next one gives
the average since then.
"""

import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
import platformdirs

SAMPLE_SECONDS = 1.0

_CpuSeconds = dict[str, float]  # What each running instance has used, by uuid.


class _Reading(msgspec.Struct):
    at: float
    used: _CpuSeconds


def measure(read: Callable[[], _CpuSeconds]) -> dict[str, float]:
    """Return each running instance's load. One that has started since is watched for a second."""
    path = platformdirs.user_cache_path("scheduler-service") / "cpu-times.json"
    now, loads = _Reading(time.time(), read()), {}
    with suppress(OSError, msgspec.DecodeError):
        last = msgspec.json.decode(path.read_bytes(), type=_Reading)
        loads = _between(last, now) if now.at - last.at >= SAMPLE_SECONDS else {}
    if loads.keys() != now.used.keys():
        time.sleep(SAMPLE_SECONDS)
        loads = _between(now, _Reading(time.time(), read())) | loads
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.encode(now))
    return loads


def _between(first: _Reading, second: _Reading) -> dict[str, float]:
    """An instance's count starts again when it does, so leave out one whose count has fallen."""
    return {
        uuid: round((used - first.used[uuid]) / max(second.at - first.at, SAMPLE_SECONDS), 2)
        for uuid, used in second.used.items()
        if uuid in first.used and used >= first.used[uuid]
    }
