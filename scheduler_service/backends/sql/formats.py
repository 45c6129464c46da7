"""What all stored records have in common: a format number, and a way to read a newer release's.

The stored types are apart from the model, so that the model can change without changing what is on
disk. A release may add a field that has a default and keep the format's number. It raises the
number only if an older release could no longer use the record safely.
"""

from typing import Any, get_args, get_origin

from msgspec import Struct, structs

Amounts = tuple[tuple[str, int], ...]
Pairs = tuple[tuple[str, str], ...]
Names = tuple[str, ...]


class Unreadable(Exception):
    """So little of a record is understood that it is not safe to use."""


class Stored(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The base of the stored types. Reading fails on an unknown field, so that it is noticed."""


def known_part(value: Any, kind: Any) -> Any:
    """Return JSON that stands for the type ``kind``, without the fields that the type lacks."""
    if isinstance(value, list):
        return [known_part(item, kind) for item in value]
    if isinstance(value, dict) and (stored := _stored_type_in(kind)):
        if get_origin(kind) is dict:
            return {key: known_part(item, stored) for key, item in value.items()}
        fields = (field for field in structs.fields(stored) if field.name in value)
        return {field.name: known_part(value[field.name], field.type) for field in fields}
    return value


def _stored_type_in(kind: Any) -> type[Stored] | None:
    if isinstance(kind, type) and issubclass(kind, Stored):
        return kind
    return next(filter(None, map(_stored_type_in, get_args(kind))), None)
