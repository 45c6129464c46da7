"""Migration tags, which keep an instance from moving to, say, an older CPU. They always apply."""

from collections.abc import Iterator

from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Metadata
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.shapes import Constraint, Mask

# These two of a host's stats are lists of tags, separated by commas.
OWN_TAGS, ACCEPTED_TAGS = "migration_tags", "accepted_migration_tags"


def tags(context: RuleContext) -> Iterator[Constraint]:
    """A moving instance's new host must have, or accept, every tag of its present host."""
    if not context.home:
        return
    stats = context.fleet["stats"]
    if needed := _listed(stats[context.home_rows[0]], OWN_TAGS):
        complaint = Reason("migration_tags", {"tags": ", ".join(sorted(needed))})
        yield Mask("migration_tags", stats.where(_accepts, needed), complaint, steers=True)


def _listed(stats: Metadata, *keys: str) -> frozenset[str]:
    items = (item.strip() for key, text in stats if key in keys for item in text.split(","))
    return frozenset(filter(None, items))


def _accepts(stats: Metadata, needed: frozenset[str]) -> bool:
    return needed <= _listed(stats, OWN_TAGS, ACCEPTED_TAGS)
