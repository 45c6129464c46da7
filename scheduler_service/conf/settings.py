"""The options that steer scheduling, as plain typed values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Settings:
    """Each field is the option of the same name. ``options.py`` says what they mean."""

    host: str
    service_down_time: int
    default_availability_zone: str
    connection: str | None = field(repr=False)

    driver: str
    topic: str
    workers: int
    max_attempts: int
    claim_ttl: int
    decision_ttl: int
    max_instances_per_request: int

    enabled_filters: Sequence[str]
    weight_classes: Sequence[str]
    host_subset_size: int
    shuffle_best_same_weighed_hosts: bool
    build_failure_ttl: int
    multipliers: Mapping[str, float]  # The ``<stem>_weight_multiplier`` options, by stem.

    pulp_solver_timeout_seconds: float
