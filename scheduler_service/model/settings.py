"""The options that steer scheduling, as plain typed values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class DatabaseTuning:
    """How to connect to one of a Nova cloud's databases. The fields are oslo.db's options.

    The defaults here are not those options' defaults. They serve our own database.
    """

    connection_parameters: str | None = field(default=None, repr=False)
    mysql_wsrep_sync_wait: int | None = None
    connection_recycle_time: int = 3600
    max_pool_size: int = 5
    max_overflow: int = 10
    pool_timeout: int = 30


@dataclass(frozen=True)
class Settings:
    """Each field holds the option of the same name.

    An ambiguous name starts with its group: ``metrics_required`` is ``[metrics] required``.
    """

    host: str
    service_down_time: int
    default_availability_zone: str
    connection: str | None = field(repr=False)

    driver: str
    topic: str
    workers: int
    metrics_bind: str | None
    rpc: bool
    max_attempts: int
    claim_ttl: int
    decision_ttl: int
    max_instances_per_request: int
    limit_tenants_to_placement_aggregate: bool
    placement_aggregate_required_for_tenants: bool
    enable_isolated_aggregate_filtering: bool
    query_placement_for_image_type_support: bool
    image_metadata_prefilter: bool
    query_placement_for_routed_network_aggregates: bool

    api_bind: str | None
    api_reader_tokens: Sequence[str] = field(repr=False)
    api_writer_tokens: Sequence[str] = field(repr=False)
    api_tls_cert_file: str | None
    api_tls_key_file: str | None

    enabled_filters: Sequence[str]
    available_filters: Sequence[str]
    weight_classes: Sequence[str]
    host_subset_size: int
    shuffle_best_same_weighed_hosts: bool
    build_failure_ttl: int
    weigh_by: str
    max_io_ops_per_host: int
    max_instances_per_host: int
    image_properties_default_architecture: str | None
    isolated_images: Sequence[str]
    isolated_hosts: Sequence[str]
    restrict_isolated_hosts_to_isolated_images: bool
    aggregate_image_properties_isolation_namespace: str | None
    aggregate_image_properties_isolation_separator: str
    image_props_weight_setting: tuple[tuple[str, float], ...]
    multipliers: Mapping[str, float]  # The ``<stem>_weight_multiplier`` options, by stem.

    packing_host_numa_cells_allocation_strategy: bool
    disable_fallback_pcpu_query: bool
    pci_alias: Sequence[str]

    metrics_weight_setting: tuple[tuple[str, float], ...]
    metrics_required: bool
    metrics_weight_of_unavailable: float

    objective: str
    scheduler_solver_constraints: Sequence[str]
    scheduler_solver_costs: Sequence[str]
    scheduler_solver_cost_weights: tuple[tuple[str, float], ...]
    max_racks_per_tenant: int
    pulp_solver_timeout_seconds: float

    backend: str
    state_connection: str | None = field(repr=False)
    api_database_connection: str | None = field(repr=False)
    placement_database_connection: str | None = field(repr=False)
    tuning: Mapping[str, DatabaseTuning]  # The key is the group, such as api_database.
    report_interval: int
    servicegroup_driver: str
    discover_hosts_in_cells_interval: int
    notification_format: str
    versioned_notifications_topics: Sequence[str]

    def standalone(self) -> "Settings":
        """Return these settings for a fleet that is in no Nova cloud, such as one from a file."""
        return replace(self, backend="sql")
