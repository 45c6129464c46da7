"""Reading the files that Nova reads. Nothing here needs a server."""

import socket

import pytest

from scheduler_service.conf import loading, plugins
from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.rules.rulebook import Rulebook
from tests.support.servers import write_config


@pytest.fixture
def load(tmp_path):
    def run(text, backend="nova"):
        (tmp_path / "nova.conf").write_text(text)
        ours = write_config(tmp_path / "ours.conf", scheduler={"backend": backend})
        conf = loading.load([str(tmp_path / "nova.conf"), str(ours)])
        Rulebook(settings := loading.settings_from(conf), plugins.installed())
        return conf.not_honoured, settings

    return run


def attempts(path, number):
    path.parent.mkdir(exist_ok=True)
    return str(write_config(path, scheduler={"max_attempts": number}))


def test_files_and_folders_are_read_in_the_order_given(as_json, tmp_path):
    first, last = attempts(tmp_path / "first.conf", 1), attempts(tmp_path / "last.conf", 1)
    inside = [attempts(tmp_path / "d" / name, 1) for name in ("10.conf", "02.conf", "x.conf.old")]
    flags = ["--config-file", first, "--config-dir", tmp_path / "d"]
    report = as_json(*flags, "config", "check", "--config-file", last)
    assert report["files"] == [first, inside[1], inside[0], last]


def test_a_missing_folder_is_named(manage, tmp_path):
    done = manage("--config-dir", tmp_path / "gone", "status")
    assert (done.status, "gone/: No such file" in done.err) == (2, True)


def test_the_folders_beside_nova_conf_are_read_as_nova_reads_them(load, tmp_path):
    attempts(tmp_path / "nova.conf.d/01.conf", 7)
    assert load("")[1].max_attempts == 7
    attempts(tmp_path / "nova-scheduler.conf.d/01.conf", 8)
    assert load("")[1].max_attempts == 8
    assert load("[scheduler]\nmax_attempts = 9")[1].max_attempts == 9


def test_a_file_that_nova_may_read_and_we_do_not_is_listed(load, tmp_path):
    unread = [
        attempts(tmp_path / name, 7) for name in ("nova-scheduler.conf", "nova.conf.d/a.conf")
    ]
    assert list(load("")[0]) == unread[:1]
    write_config(tmp_path / "ours.conf", scheduler={"backend": "nova"})
    assert (
        list(loading.load([str(tmp_path / "nova.conf"), f"{tmp_path}/"]).not_honoured) == unread[1:]
    )


def test_our_own_standard_folder_is_read(tmp_path):
    attempts(tmp_path / "scheduler-service.conf", 4)
    attempts(tmp_path / "scheduler-service.conf.d/site.conf", 5)
    assert loading.load().scheduler.max_attempts == 5


@pytest.mark.parametrize(
    "line",
    [
        "[scheduler] query_placement_for_availability_zone = true",
        "[scheduler] use_acme_cache = true",
        "[scheduler] enabled_filters = JsonFilter",
        "[scheduler] driver = nova.scheduler.filter_scheduler.FilterScheduler",
        "[filter_scheduler] use_baremetal_filters = false",
        "[filter_scheduler] power_weight_multiplier = 2",
        "[filter_scheduler] enabled_filter = JsonFilter",
        "[filter_scheduler] driver = filter_scheduler",
        "[DEFAULT] ram_weight_multiplier = 5",
        "[DEFAULT] scheduler_default_filters = RamFilter",
        "[DEFAULT] rack_config = /nowhere",
        "[api_database] slave_connection = sqlite://",
    ],
)
def test_an_option_that_nova_ignores_is_listed_and_changes_nothing(load, line):
    listed, settings = load(line.replace("] ", "]\n"))
    assert list(listed) == [line.partition(" =")[0]]
    assert settings == load("")[1]


@pytest.mark.parametrize(
    ("group", "name", "text", "value"),
    [
        ("scheduler", "workers", "0", 1),
        ("scheduler", "workers", "", 1),
        ("scheduler", "max_attempts", "1000", 100),
        ("filter_scheduler", "image_props_weight_setting", "os_type=2,odd", (("os_type", 2.0),)),
    ],
)
def test_a_value_that_only_nova_takes_becomes_the_nearest_that_we_take(
    load, group, name, text, value
):
    listed, settings = load(f"[{group}]\n{name} = {text}")
    assert (list(listed), getattr(settings, name)) == ([f"[{group}] {name}"], value)
    with pytest.raises(InvalidConfiguration, match=name):
        load(f"[{group}]\n{name} = {text}", backend="sql")


@pytest.mark.parametrize(
    "line",
    [
        "[DEFAULT] report_interval = 5",
        "[scheduler] state_connection = sqlite:////state",
        "[database] max_pool_size = 1",
        "[api_database] connection = sqlite:////api",
        "[placement_database] connection = sqlite:////placement",
        "[notifications] notification_format = both",
    ],
)
def test_a_clouds_option_is_listed_if_the_backend_is_not_nova(load, line):
    text = line.replace("] ", "]\n")
    assert list(load(text, backend="sql")[0]) == [line.partition(" =")[0]]
    assert not load(text)[0]


def test_a_filter_that_we_lack_is_fatal_only_if_it_is_enabled(load):
    available = "[filter_scheduler]\navailable_filters = acme.PowerFilter\n"
    assert list(load(available)[0]) == ["acme.PowerFilter"]
    with pytest.raises(InvalidConfiguration, match="enabled_filters: unknown rule PowerFilter"):
        load(available + "enabled_filters = PowerFilter")


def test_a_sites_class_with_a_built_in_name_is_not_replaced_in_silence(load):
    listed, _ = load("[filter_scheduler]\nweight_classes = acme.weights.RAMWeigher")
    assert "the built-in RAMWeigher" in listed["acme.weights.RAMWeigher"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[scheduler]\nstate_conection = x", r"did you mean \[scheduler\] state_connection"),
        ("[schedular]\nmetrics_bind = :1", r"did you mean \[scheduler\] metrics_bind"),
        ("[DEFAULT]\ndecision_ttl = 5", r"did you mean \[scheduler\] decision_ttl"),
        ("[placement_database]\nconection = x", r"\[placement_database\] connection"),
        ("[scheduler]\ndriver = solvr", r"\[scheduler\] driver"),
        ("[scheduler]\nclaim_ttl = 0", r"\[scheduler\] claim_ttl"),
        ("[scheduler]\nworkers = many", r"\[scheduler\] workers"),
    ],
)
def test_a_mistake_in_our_own_options_or_one_that_stops_nova_is_fatal(load, text, words):
    with pytest.raises(InvalidConfiguration, match=words):
        load(text)


def test_an_option_may_refer_to_any_of_novas(load, monkeypatch):
    text = """
[DEFAULT]
my_ip = 127.0.0.1
state_path = /srv/$my_ip
log_dir = $state_path/log
[site]
secret = pa$$s-$suffix
suffix = word
[database]
connection = mysql://nova:${site.secret}@$my_ip/nova
[scheduler]
state_connection = sqlite:///$state_path/state
"""
    _, settings = load(text)
    assert settings.connection == "mysql://nova:pa$s-word@127.0.0.1/nova"
    assert settings.state_connection == "sqlite:////srv/127.0.0.1/state"
    monkeypatch.setenv("OS_DEFAULT__MY_IP", "127.0.0.2")
    assert load(text)[1].state_connection == "sqlite:////srv/127.0.0.2/state"


@pytest.mark.parametrize(
    "text",
    [
        "[database]\nconnection = mysql://nova:a$hunter2@db/nova",
        "[DEFAULT]\nlog_dir = /$hunter2",
        "[DEFAULT]\nhunter2 = $b\nb = $hunter2\nhost = $b",
    ],
)
def test_a_reference_to_nothing_is_refused_without_being_quoted(load, text):
    with pytest.raises(InvalidConfiguration, match="or set the option that it refers to") as raised:
        load(text)
    assert "hunter2" not in str(raised.value)


def test_periods_mean_what_they_do_to_nova(load):
    text = "[DEFAULT]\nreport_interval = 60\n[scheduler]\ndiscover_hosts_in_cells_interval = 0"
    listed, settings = load(text)
    assert (settings.service_down_time, settings.discover_hosts_in_cells_interval) == (150, 60)
    assert list(listed) == ["[DEFAULT] service_down_time"]
    assert load(text, backend="sql")[1].service_down_time == 60


def test_an_option_is_read_under_its_former_name(load):
    listed, settings = load("[DEFAULT]\nnotification_format = both")
    assert (listed, settings.notification_format) == ({}, "both")


def test_config_check_tries_the_log_and_leaves_no_file(manage, tmp_path):
    def check(folder):
        config = write_config(tmp_path / "c.conf", DEFAULT={"log_dir": folder})
        return manage("--config-file", config, "config", "check")

    assert check(tmp_path).status == 0
    assert [path.name for path in tmp_path.iterdir()] == ["c.conf"]
    done = check(tmp_path / "gone")
    assert (done.status, "cannot set up the log" in done.err) == (2, True)


def test_config_check_finds_a_port_that_another_program_holds(manage, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        bind = {"metrics_bind": f"127.0.0.1:{taken.getsockname()[1]}"}
        config = write_config(tmp_path / "c.conf", scheduler=bind)
        done = manage("--config-file", config, "config", "check")
    assert (done.status, "cannot listen" in done.err) == (2, True)
