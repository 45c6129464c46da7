"""Reasons, put into words."""

import pytest

from scheduler_service.formats.reasons import words
from scheduler_service.model.reason import Reason


@pytest.mark.parametrize(
    ("kind", "facts", "expected"),
    [
        ("text", {"text": "is {very} full"}, "is {very} full"),
        ("short", {"resource": "VCPU", "amount": 2, "new": 1}, "is short of 2 vCPUs"),
        ("traits", {"missing": ["A"], "forbidden": ["B"]}, "lacks trait A, has trait B"),
        ("too_hot", {"degrees": 90}, "too hot (degrees: 90)"),
        ("short", {"resource": "VCPU"}, "short (resource: VCPU)"),
        ("traits", {}, "traits"),
    ],
)
def test_any_reason_can_be_read(kind, facts, expected):
    assert words(Reason(kind, facts)) == expected
