"""Keeps secrets out of the database without losing a requirement.

Extra specs and image properties are stored with each claim, because a later move must meet them
too. Some have names that suggest a secret, such as ``admin_password``, but so does
``license_key=oracle``, which confines an instance to some hosts. Such a value is stored *sealed*:
as a short digest. A value can confine an instance only by matching one that the fleet shows openly,
so the digest is enough to find it again.
"""

import hashlib
import re
from collections.abc import Iterable

from scheduler_service.model.caches import memoized
from scheduler_service.model.values import Metadata

_SEALED = "sealed:"
_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase)|secret(?!_security)|token|credential|signature|_key$|command_line", re.I
)
# These names and values can only be requirements, so they are stored as they are.
_REQUIREMENT_NAMES = ("trait", "resources", "capabilities:", "aggregate_instance_extra_specs:")
_OPEN_VALUE = re.compile(rf"(<or>|<in>|<all-in>|s?[=!<>]=?) |{_SEALED}[0-9a-f]{{8}}\Z|(0|False)?\Z")


@memoized  # The parts of a batch then share the result, as they shared the pairs.
def sealed(pairs: Metadata | None) -> Metadata | None:
    """Return the pairs with a digest in place of each value that may be a secret."""
    if not pairs or not any(_may_be_secret(*pair) for pair in pairs):
        return pairs
    return tuple(
        (name, _digest(value) if _may_be_secret(name, value) else value) for name, value in pairs
    )


def has_sealed(pairs: Metadata | None) -> bool:
    return any(value.startswith(_SEALED) for _, value in pairs or ())


def unsealed(pairs: Metadata | None, open_values: Iterable[str]) -> Metadata | None:
    """Return the pairs with each digest of one of ``open_values`` replaced by that value."""
    originals = {_digest(value): value for value in open_values}
    return pairs and tuple((name, originals.get(value, value)) for name, value in pairs)


def _may_be_secret(name: str, value: str) -> bool:
    if name.startswith(_REQUIREMENT_NAMES) or not _SECRET_NAME.search(name):
        return False
    return not _OPEN_VALUE.match(value)


def _digest(value: str) -> str:
    # Four bytes tell the fleet's values apart, yet countless secrets share each digest.
    return _SEALED + hashlib.blake2b(value.encode(), digest_size=4).hexdigest()
