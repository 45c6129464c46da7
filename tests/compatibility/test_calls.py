"""A call or a command in a release's form gets all that it got from that release."""

from contextlib import closing

import pytest

from scheduler_service import exceptions
from scheduler_service.rpcapi import SchedulerAPI
from tests.compatibility import surface
from tests.compatibility.recordings import losses, read
from tests.compatibility.steps import Service, errors_as_sent, title


@pytest.fixture
def service(broker, manage, tmp_path):
    return Service(tmp_path, f"sqlite:///{tmp_path}/scheduler.sqlite", broker, manage)


def test_calls_and_commands_get_the_keys_and_values_that_they_got(service, release):
    lost = []
    for scene in read(release, "calls.json"):
        with service.running(scene["options"]):
            for step in scene["steps"]:
                answer = on_the_wire(service, step) if "method" in step else service.run(step)
                lost += losses(
                    step["answer"], answer, (title(step),), values=not step.get("random")
                )
    assert not lost, "\n".join(lost)


def test_the_client_returns_and_raises_what_the_release_sent(service, release):
    lost = []
    for scene in read(release, "calls.json"):
        with (
            service.running(scene["options"]),
            closing(SchedulerAPI(service.broker, topic=service.topic)) as api,
        ):
            for step in scene["steps"]:
                if suits_the_client(step):
                    lost += losses(step["answer"], by_client(api, step), (title(step),))
                elif "method" in step:  # Later answers depend on it.
                    on_the_wire(service, step)
                elif step is scene["steps"][0]:  # It imports the fleet.
                    service.run(step)
    assert not lost, "\n".join(lost)


def on_the_wire(service, step):
    with errors_as_sent():
        return service.call(step)


def suits_the_client(step):
    return hasattr(SchedulerAPI, step.get("method", "")) and "nova" not in step["request_id"]


def by_client(api, step):
    method = getattr(api, step["method"])
    try:
        return {"reply": method({"request_id": step["request_id"]}, **step["arguments"])}
    except exceptions.SchedulerError as error:
        kind = {"class": type(error).__name__, "module": type(error).__module__}
        details = {name: getattr(error, name, sent) for name, sent in error.kwargs.items()}
        return {"error": kind | {"message": str(error), "kwargs": details}}


def test_the_clients_methods_take_the_arguments_that_they_took(release):
    today = surface.methods()
    for name, before in read(release, "surface.json")["methods"].items():
        by_position = [each for each in before if each[1] != "KEYWORD_ONLY"]
        assert today[name][: len(by_position)] == by_position
        assert [each for each in before if each not in today[name]] == []
        assert [each for each in today[name] if each not in before and "required" in each] == []


@pytest.mark.parametrize("kind", ["errors", "flags", "options"])
def test_no_public_name_is_gone(release, kind):
    today = getattr(surface, kind)()
    gone = [
        f"{owner}: {name}"
        for owner, names in read(release, "surface.json")[kind].items()
        for name in names
        if name not in today.get(owner, ())
    ]
    assert gone == []


@pytest.mark.parametrize(
    ("old", "new", "is_lost"),
    [
        ({"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}], "d": 3}, False),
        ({"a": [{"b": None}]}, {"a": [{}]}, True),
        ({"a": [1, 2]}, {"a": [1]}, True),
        ({"a": 1}, {"a": True}, True),
        ({"a": "x"}, {"a": "xy"}, True),
        ({"a": "<time>"}, {"a": "2030-01-02T03:04:05Z"}, False),
        ({"a": "<time>"}, {"a": "tomorrow"}, True),
        ({"message": "Old words."}, {"message": "New words."}, False),
        ({"filters": ["A"]}, {"filters": ["B", "A"]}, False),
        ({"filters": ["A"]}, {"filters": ["B"]}, True),
    ],
)
def test_the_comparison_allows_additions_and_nothing_else(old, new, is_lost):
    assert any(losses(old, new)) == is_lost
