"""Checks that the members of a group all give it the same policy."""

from collections.abc import Container

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.group import Group, GroupKey
from scheduler_service.model.state import Changes, State


class PolicyCheck:
    """Compares new members with a group's stored members, and with each other.

    The stored claims of the ``replaced`` instances do not count, so a group can be given a new
    policy by restating all of its members at once.
    """

    def __init__(self, state: State, replaced: Container[str]) -> None:
        self._state, self._replaced = state, replaced
        self._agreed: dict[GroupKey, str] = {}

    def admit(self, project_id: str | None, group: Group, place: str = "") -> None:
        key = (project_id, group.id)
        if key not in self._agreed:
            self._agreed[key] = self._stored(key) or group.description
        if (agreed := self._agreed[key]) != group.description:
            raise InvalidRequest(f"{place}group {group.id} is {agreed}, not {group.description}")

    def _stored(self, group: GroupKey) -> str | None:
        for key in self._state.member_keys(group):
            for claim in self._state.instances[key].claims:
                if key not in self._replaced and (stored := claim.memberships.get(group)):
                    return stored.description
        return None


def check_policies(state: State, changes: Changes) -> None:
    """Refuse changes that would leave the members of a group with different policies."""
    check = PolicyCheck(state, changes.instances)
    for instance in filter(None, changes.instances.values()):
        for claim in instance.claims:
            for group in claim.groups:
                check.admit(claim.project_id, group, f"instance {instance.uuid}: ")
