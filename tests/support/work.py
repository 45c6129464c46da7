"""Measures work in calls and bytes. Unlike seconds, these do not depend on the machine's load."""

import cProfile
import gc
import tracemalloc


def calls(action):
    """Return how many function calls the action makes."""
    profile = cProfile.Profile()
    profile.runcall(action)
    return sum(entry.callcount for entry in profile.getstats())


def memory(action):
    """Return the bytes that the action leaves allocated, and the most that it ever had."""
    gc.collect()
    tracemalloc.start()
    try:
        action()
        gc.collect()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
