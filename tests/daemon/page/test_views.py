"""What someone on call does with the page, in real Chromium."""

import re
from contextlib import closing
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.model.comparison import Comparison
from scheduler_service.planning.commands import COMMANDS
from tests.support.cloud import Cloud, guest, host, ram

pytestmark = pytest.mark.xdist_group("browser")

MARKUP = '<img src=x onerror="alert(1)">&amp;/`?#'
_NUMA = [{"id": 0, "memory_mb": 65536, "dedicated_cpus": "0-7", "huge_pages": {"1G": 16}}]
_GPUS = [{"address": "0000:3b:00.0", "type": "GPU", "model": "A100", "slots": 4}]


def placed(name, zone, rack, *guests, **fields):
    return host(name, availability_zone=zone, racks=[rack], instances=list(guests), **fields)


@pytest.fixture
def cloud():
    """Each host has 64 GiB. Only e1 (48 GiB), w1 (4) and w3 (32) have room and may be used."""
    return Cloud(
        [
            placed("e1", "east", "r1", guest("vm-a", 16, project_id="shop")),
            placed("e2", "east", "r1", guest("vm-b", 8), forced_down=True),
            placed("e3", "east", "r2", guest("vm-c", 80)),
            placed("w1", "west", "r3", guest("vm-d", 60)),
            placed("w2", "west", "r3", enabled=False, disabled_reason="A fan has failed"),
            placed("w3", "west", "r3", guest("vm-e", 32)),
        ]
    )


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def expect_rows(page, table, *rows):
    """Expect the table to have these rows, whatever space is between their words."""
    patterns = [re.compile(r"\s*".join(["^", *map(re.escape, row.split()), "$"])) for row in rows]
    expect(region(page, table).locator("tbody tr")).to_have_text(patterns)


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.get_by_role("searchbox").press("Enter")


def test_the_fleet_shows_what_needs_attention_and_says_in_words_what_it_colours(page, visit, cloud):
    cloud.refusal(resources=ram(60))
    visit(cloud)
    expect(region(page, "Needs attention").get_by_role("listitem")).to_contain_text(
        ["1 host: e2", "1 host: e3", "No suitable host has 60 GiB of memory free"]
    )
    tiles = ["e1 25%", "e2 Down", "e3 Overfull", "w1 93%", "w2 Disabled", "w3 50%"]
    expect(page.locator("a.tile")).to_have_text(tiles)
    expect(region(page, "Zone east")).to_contain_text("48 GiB free")

    page.get_by_role("link", name="vCPUs").click()
    expect(page.locator("a.tile").first).to_have_text("e1 1%")
    page.get_by_role("link", name="r3").click()
    expect(region(page, "Hosts").get_by_role("link")).to_have_text(["w1", "w3", "w2"])


def test_a_large_fleet_is_drawn_by_rack_and_its_hosts_come_in_pages(page, visit):
    hosts = [placed(f"h{n:04}", f"z{n // 1000}", f"r{n // 20}") for n in range(2000)]
    hosts[777]["forced_down"] = True
    hosts[778]["racks"] = ["r38", "r39"]
    visit(Cloud(hosts))
    expect(page.locator("a.tile")).to_have_count(48)
    expect(page.locator("a.tile").first).to_have_text("r38 0% 1 down")
    page.get_by_role("link", name="See all of z0").click()
    expect(page.locator("a.tile")).to_have_count(50)
    expect(page.get_by_role("link", name="r39")).to_have_attribute("title", "r39: 21 hosts")

    page.get_by_role("link", name="1,000 hosts").click()
    expect(region(page, "Hosts").get_by_role("link").first).to_have_text("h0777")
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_label("Pages")).to_contain_text("51 to 100 of 1,000")


def test_a_host_shows_its_resources_cells_devices_and_instances(page, visit):
    inventory = {"PCPU": 8, "MEMORY_MB": 65536}
    cloud = Cloud([host("g1", numa=_NUMA, devices=_GPUS) | {"inventory": inventory}])
    specs = {"hw:cpu_policy": "dedicated", "hw:mem_page_size": "1GB"}
    cloud.place(["vm-1"], extra_specs=specs, devices=[{"type": "GPU", "slots": 1}])
    visit(cloud)
    search(page, "G1")
    expect(page.get_by_role("main")).to_contain_text("4 GiB of 64 GiB")
    expect(region(page, "NUMA cells")).to_contain_text("1G: 4 of 16 used")
    expect_rows(page, "Devices", "0000:3b:00.0 GPU A100 1 of 4 25%")
    expect(region(page, "Instances")).to_contain_text("lapses in 30 min")
    expect(region(page, "Instances")).to_contain_text("Cell 0, CPUs 0")


def test_a_refusal_is_found_by_its_project_and_explained_step_by_step(page, visit, cloud):
    cloud.refusal(resources=ram(40), availability_zone="west", project_id="shop")
    cloud.place(project_id="another")
    visit(cloud)
    search(page, "shop")
    expect(region(page, "Decisions").get_by_role("link", name="req-")).to_have_count(1)
    region(page, "Decisions").get_by_role("link", name="req-").click()

    expect(region(page, "Outcome")).to_contain_text("w3 is short of 8 GiB of memory")
    steps = ["All hosts 6", "1 is disabled 5", "1 is down 4", "2 are in another zone 2"]
    expect_rows(page, "Hosts lost at each step", *steps, "2 lack the memory Decided it 0")
    page.get_by_label("Host", exact=True).fill("e1")
    page.get_by_role("button", name="Explain").click()
    expect(page.locator("#why-not")).to_contain_text("As the fleet is now, e1 is in")

    cloud.manager.release(["vm-e"])
    page.get_by_role("link", name="Would it fit now?").click()
    expect_rows(page, "Room in each zone", "east 0 No", "west 1 Yes")


def test_a_placement_is_found_by_instance_or_request_with_the_finalists_scores(page, visit, cloud):
    cloud.place(["vm-new"], request_id="req-new")
    best = cloud.explain()["finalists"][0]
    visit(cloud)
    for text, heading in (("VM-NEW", "Instance"), (" req-new ", "Decision")):
        search(page, text)
        expect(page.get_by_role("heading", level=1)).to_have_text(heading)
        first = region(page, "Finalists").locator("tbody tr").first
        expect(first).to_contain_text(re.compile(rf"e1\s+Chosen\s+{best['score']:.3f}"))
    search(page, "vm-a")
    expect(region(page, "Outcome")).to_contain_text("vm-a is on e1, by no stored decision")
    search(page, "nothing")
    expect(page.get_by_role("main")).to_contain_text("Nothing was found for nothing")


def test_support_finds_an_instance_by_name_and_sees_its_refused_move(page, visit):
    cloud = Cloud([host("a", instances=[guest("vm-1", name="web", project_id="shop")])])
    cloud.refusal(["vm-1"], request_id="req-move", ignore_hosts=["a"])
    cloud.refusal(request_id="req-trial", resources=ram(99), dry_run=True)
    url = visit(cloud, "decisions")
    rows = region(page, "Decisions").locator("tbody tr")
    expect(rows).to_contain_text(["Dry run, refused", "Project shop"])
    for label, choose, value in (
        ("Deciding cause", "fill", "ignore_hosts"),
        ("Operation", "select_option", "move"),
        ("Dry runs", "select_option", "Hide"),
        ("Instance, name", "fill", "WEB"),
    ):
        page.goto(url + "decisions")
        getattr(page.get_by_label(label), choose)(value)
        page.get_by_role("button", name="Find", exact=True).click()
        expect(rows.get_by_role("link", name="req-")).to_have_text(["req-move"])
    page.goto(url + "search?q=web")
    expect(region(page, "Timeline")).to_contain_text("Move 1 instance with 1 vCPU")


def test_older_decisions_are_a_link_away(page, visit, cloud):
    for number in range(26):
        cloud.ask(request_id=f"req-{number}", dry_run=True)
    visit(cloud, "decisions")
    page.get_by_role("link", name="Older decisions").click()
    expect(region(page, "Decisions").get_by_role("link", name="req-")).to_have_text(["req-0"])


def test_capacity_is_counted_by_zone_with_the_keyboard_alone(page, visit, cloud):
    visit(cloud, "capacity")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    page.keyboard.press("Enter")
    for typed in ("2", "16", "", "3"):
        page.keyboard.press("Tab")
        page.keyboard.type(typed)
    page.keyboard.press("Enter")
    expect(region(page, "Answer")).to_contain_text("There is room for 5 more instances")
    expect_rows(page, "Room in each zone", "east 3 Yes", "west 2 No")
    assert len(cloud.claims()) == 5

    page.wait_for_load_state()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_the_audit_says_what_is_wrong_and_what_to_do(page, visit, cloud):
    visit(cloud, "audit")
    findings = region(page, "Findings").locator("tbody tr")
    expect(findings).to_contain_text(["Host e2 is down", "Host e3 is overfull"])
    page.get_by_role("link", name="Overfull 1").click()
    expect(findings).to_have_count(1)


def test_an_evacuation_is_previewed_from_its_host_and_claims_nothing(page, visit, cloud):
    before = cloud.claims()
    visit(cloud, "host?name=e2")
    page.get_by_role("link", name="Preview an evacuation").click()
    expect(region(page, "Summary")).to_contain_text("The plan empties e2")
    expect_rows(page, "Hosts before and after", "e2 east 1 to 0 12% 0%", "e1 east 1 to 2 25% 37%")
    expect(region(page, "Moves").get_by_role("link")).to_have_text(["vm-b", "e2", "e1"])
    assert page.goto(page.url + "&claim=true").ok

    page.get_by_label("Hosts", exact=True).fill("e2, e3")
    page.get_by_role("button", name="Preview").click()
    expect(region(page, "Cannot move")).to_contain_text("vm-c")
    assert cloud.claims() == before


def test_upkeep_is_previewed_with_its_hosts_before_and_after(page, visit):
    guests = {"a": 8, "b": 40, "c": 16}
    cloud = Cloud([placed(n, "east", "r1", guest(f"vm-{n}", gib)) for n, gib in guests.items()])
    url = visit(cloud)

    def preview(command, **fields):
        page.goto(f"{url}plans?command={command}")
        for label, text in fields.items():
            page.get_by_label(label).fill(text)
        page.get_by_role("button", name="Preview").click()
        return region(page, "Hosts before and after")

    expect(preview("consolidate")).to_contain_text(re.compile(r"a\s+east\s+1 to 0"))
    expect(region(page, "Summary")).to_contain_text("The plan empties a and c")
    request = '{"resources": {"MEMORY_MB": 65536}}'
    expect(preview("make-room", Request=request)).to_contain_text("1 to 0")
    expect(region(page, "Summary")).to_contain_text("1 such instance fits, up from 0")
    expect(preview("maintenance")).to_be_visible()
    expect(region(page, "Rounds").get_by_role("link")).to_have_count(3)


def test_every_plan_has_a_form_that_can_be_sent(page, visit, cloud):
    examples = {"Hosts": "e2", "Instance": "vm-b"}
    url = visit(cloud)
    for command in COMMANDS:
        page.goto(f"{url}plans?command={command}")
        for label, text in examples.items():
            for field in page.get_by_label(label, exact=True).all():
                field.fill(text)
        with page.expect_navigation() as sent:
            page.get_by_role("button", name="Preview").click()
        assert sent.value.status < 500
        expect(region(page, "Summary").or_(page.get_by_role("alert"))).to_be_visible()


def test_the_shadow_report_leads_to_our_decision(page, visit, tmp_path):
    backend = SqlBackend(f"sqlite:///{tmp_path}/shadow.sqlite")
    backend.sync()
    cloud = Cloud([host("a"), host("b", 32)], backend=backend)
    cloud.place(request_id="req-1")
    for comparison in (
        Comparison("req-0", cloud.now - 7200, "same", ("a",), ("a",)),
        Comparison("req-1", cloud.now, "different", ("a",), ("b",), "RAMWeigher", MARKUP),
    ):
        backend.comparisons.record(comparison)
    visit(cloud, "shadow")
    expect(page.get_by_role("main")).to_contain_text("on 1 of 2 calls (50%)")
    page.get_by_role("link", name="Last hour").click()
    expect(page.get_by_role("main")).to_contain_text("on 0 of 1 call (0%)")
    expect(region(page, "The latest differences")).to_contain_text(MARKUP)
    page.get_by_role("link", name="See our decision").click()
    expect(region(page, "Outcome")).to_contain_text("Placed 1 instance on a.")
    backend.close()


def test_names_that_hold_markup_stay_text_and_every_view_fits_a_narrow_window(page, visit):
    group = {"id": MARKUP, "policy": "affinity"}
    resident = guest(f"old{MARKUP}", 80, project_id=MARKUP, group=group)
    cloud = Cloud([placed(MARKUP, MARKUP, MARKUP, resident), placed("x" * 255, MARKUP, "r")])
    cloud.place([f"new{MARKUP}"], request_id=f"req{MARKUP}", project_id=MARKUP)
    page.set_viewport_size({"width": 360, "height": 640})
    url = visit(cloud)
    for view, query in (
        ("", {}),
        ("hosts", {"rack": MARKUP}),
        ("host", {"name": MARKUP}),
        ("host", {"name": f"no{MARKUP}"}),
        ("decisions", {"q": MARKUP}),
        ("decision", {"id": f"req{MARKUP}", "host": MARKUP}),
        ("capacity", {"vcpus": 1, "project": MARKUP}),
        ("audit", {}),
        ("plans", {"command": "evacuate", "hosts": MARKUP}),
    ):
        page.goto(f"{url}{view}?{urlencode(query)}")
        expect(page.get_by_role("main")).to_contain_text(MARKUP)
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360, view


def test_an_empty_service_says_so_in_every_view(page, visit):
    url = visit(Cloud())
    for view, words in {
        "": "The fleet has no hosts yet",
        "hosts": "No host matches",
        "decisions": "Nothing has been decided yet",
        "capacity?vcpus=1": "There is room for 0 more instances",
        "audit": "The audit found nothing wrong",
        "shadow": "No call has been compared",
    }.items():
        reply = page.request.get(url + view)
        assert (reply.status, words in reply.text()) == (200, True), view


def test_bad_input_is_named_and_is_no_server_error(page, visit, cloud):
    url = visit(cloud)
    for view, words in {
        "host": "name",
        "host?name=nowhere": "There is no host named nowhere",
        "hosts?page=0": "page",
        "hosts?show=odd": "show",
        "decision?id=req-none": "No decision is stored for request req-none",
        "decisions?q=%00": "Search",
        "decisions?after=1": "after",
        "capacity?ram=lots": "Memory: lots is not an amount",
        "capacity?vcpus=1&count=0": "Instances wanted",
        "capacity?more={": "not valid JSON",
        "capacity?more=[]": "The JSON",
        "capacity?project=p": "ask for more than 0 of something",
        "plans?command=odd": "odd",
        "plans?command=evacuate&hosts=nowhere": "There is no host named nowhere",
    }.items():
        reply = page.request.get(url + view)
        [message] = re.findall(r'role="alert">(.*?)<', reply.text())
        assert (reply.status // 100, words in message) == (4, True), (view, message)


def test_a_database_that_does_not_answer_is_reported_without_its_password(
    page, visit, refusing_port
):
    url = f"mysql+pymysql://scheduler:hunter2@127.0.0.1:{refusing_port}/scheduler"
    with closing(SqlBackend(url)) as backend:
        visit(Cloud(backend=backend))
        expect(page.get_by_role("heading")).to_have_text("The service cannot answer now")
        expect(page.get_by_role("alert")).to_contain_text("database")
        assert "hunter2" not in page.content()


def test_a_form_that_was_sent_shows_that_work_is_going_on(page, visit, cloud):
    visit(cloud, "plans")
    page.wait_for_load_state()
    page.route("**/plans?*", lambda route: route.fulfill(status=204))  # The old view then stays.
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_role("status")).to_have_text("Working…")


def test_a_view_keeps_itself_fresh_and_says_when_it_cannot(page, visit, cloud):
    page.clock.install()
    visit(cloud, "hosts")
    page.wait_for_load_state()
    page.get_by_label("Zone").fill("half typed")
    region(page, "Hosts").get_by_role("link", name="e1").focus()
    cloud.manager.set_forced_down(["e1"], True)
    page.clock.run_for(10_000)
    expect(page.get_by_role("row", name="e1")).to_contain_text("Down")
    expect(page.get_by_role("link", name="e1")).to_be_focused()
    expect(page.get_by_label("Zone")).to_have_value("half typed")

    page.context.set_offline(True)
    page.clock.run_for(10_000)
    expect(page.get_by_role("status")).to_contain_text("could not be updated")
    page.context.set_offline(False)
    page.clock.run_for(10_000)
    expect(page.get_by_role("status")).to_be_empty()


def test_a_host_that_is_down_says_why(page, visit, cloud):
    cloud.manager.heartbeat("e1")
    cloud.now += 61
    url = visit(cloud, "host?name=e1")
    expect(page.get_by_role("main")).to_contain_text("It has stopped sending heartbeats.")
    page.goto(url + "host?name=e2")
    expect(page.get_by_role("main")).to_contain_text("It was marked as down.")
