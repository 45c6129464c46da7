"""Hypothesis's settings for the property tests, and helpers for drawing their examples."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

EXAMPLES = int(os.environ.get("TEST_EXAMPLES", 300))

# Hypothesis controls every draw from these random generators, so it can shrink a failure.
RANDOMS = st.randoms(use_true_random=False)


def use_fixed_seed():
    """Make every run try the same examples."""
    settings.register_profile(
        "fixed",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=EXAMPLES,
        # A fleet takes a while to build, and no fixture carries state between examples.
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )
    settings.load_profile("fixed")
    # Hypothesis also draws constants that it finds in the project's imported modules, and has no
    # setting against that. A test would then get other examples alone than in the whole suite.
    providers.is_local_module_file = lambda path: False


def examples(usual, **others):
    """Settings for a slow test: ``usual`` examples by default, scaled by TEST_EXAMPLES."""
    return settings(max_examples=max(usual * EXAMPLES // 300, 1), **others)


def chance(rng, probability):
    """Return True with this probability. A failure shrinks towards False.

    ``rng.random()`` would not do, because Hypothesis favours tiny floats.
    """
    return rng.randrange(100) >= 100 - round(100 * probability)


def sample(rng, population, count):
    """Return ``count`` different members of the population.

    With ``rng.sample``, Hypothesis would spend most examples on near copies of earlier ones.
    """
    left = list(population)
    return [left.pop(rng.randrange(len(left))) for _ in range(count)]
