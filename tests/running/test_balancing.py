"""Continuous balancing, and the files that are shipped for it."""

import os
import re
import subprocess

import pytest

from benchmarks import balancing_week
from tests.support.cloud import Cloud, guest, host
from tests.support.servers import BIN


def moved(cloud, **options):
    return [move["instance_uuid"] for move in cloud.manager.plan("rebalance", options)["moves"]]


@pytest.mark.parametrize("settle", ["confirm", "revert"])
def test_an_instance_that_has_just_moved_or_failed_to_is_left_alone(settle):
    full = host("a", instances=[guest("big", 30, movable=False), guest("x", 8)])
    cloud = Cloud([full, host("b", instances=[guest("other", 20, movable=False)]), host("c")])
    cloud.place(["x"], resources=guest("x", 8)["resources"], force_hosts=["b"])
    getattr(cloud.manager, settle)(["x"])
    cloud.now += 19 * 60
    assert (moved(cloud), moved(cloud, cooldown=20)) == (["x"], [])
    cloud.now += 2 * 60
    assert moved(cloud, cooldown=20) == ["x"]


def test_live_only_restarts_nothing():
    gpu = [{"address": "d0", "type": "GPU"}]
    needy = guest("cold", 20, request={"devices": [{"type": "GPU"}]})
    cloud = Cloud(
        [
            host("a", devices=gpu, instances=[guest("big", 40, movable=False), needy]),
            host("b", forced_down=True, instances=[guest("stranded")]),
            host("c", devices=gpu),
        ]
    )
    assert (sorted(moved(cloud)), moved(cloud, live_only=True)) == (["cold", "stranded"], [])


def test_the_units_command_makes_a_few_moves(site):
    site.load(*(host(n, instances=[guest(f"{n}{i}") for i in range(12)]) for n in "abcd"))
    site.load(*map(host, "efgh"))
    text = balancing_week.UNIT.read_text()
    variables = dict(re.findall(r'(?m)^Environment="(\w+)=(.*)"$', text))
    variables |= {"MANAGE": str(BIN / "scheduler-manage"), "RUN": f"--command {site.real.move}"}
    [script] = re.findall(r"(?m)^ExecStart=/bin/sh -c '(.*)'$", text)
    command = ["/bin/sh", "-c", script.replace("$$", "$")]
    subprocess.run(command, env=os.environ | variables, check=True)
    assert len(site.real.calls()) == 3
    site.check()


def test_a_day_of_balancing_settles_and_never_goes_back_and_forth():
    shipped = balancing_week.shipped_options()
    idle, balanced = (balancing_week.simulate(each, "load", 4, 1) for each in (None, shipped))
    gap = "highest host over the mean, points"
    assert balanced[gap] < idle[gap] / 2
    assert balanced["moves in the last 12 quiet hours"] == 0
    assert balanced["soonest return, hours"] >= 6


@pytest.mark.parametrize(
    ("states", "how", "status", "flag"),
    [
        ({"a": "running"}, "live", 0, "--live"),
        ({"a": "shut off"}, "live", 0, "--offline"),
        ({"b": "running"}, "live", 0, None),
        ({"a": "running"}, "evacuate", 1, None),
        ({}, "live", 1, None),
    ],
)
def test_the_example_program_migrates_only_what_it_should(tmp_path, states, how, status, flag):
    virsh = '#!/bin/sh\nhost=${2#*//}\n[ "$3" = migrate ] && echo "$4" || cat "${host%/*}"\n'
    (tmp_path / "virsh").write_text(virsh)
    (tmp_path / "virsh").chmod(0o755)
    for name, state in states.items():
        (tmp_path / name).write_text(state)
    done = subprocess.run(
        [balancing_week.UNIT.with_name("move-instance.example"), "x", "a", "b", how],
        env={"PATH": f"{tmp_path}:{os.defpath}"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, re.findall(r"--\w+", done.stdout)) == (status, [flag] * bool(flag))
