"""The commands in the manual work, and print what it shows. Nova's tutorial is in ``nova/``."""

import pytest

from tests.support import examples, faults
from tests.support.manual import Terminal

HOW_TOS = ["changing-weights", "dead-host", "dedicated-hosts", "gpus-and-pinning", "refused-boot"]


def follow(text, folder):
    steps = examples.steps(text)
    assert any(shown != "…" for _, shown in steps)
    with Terminal(folder) as terminal:
        for step in steps:
            terminal.run(*step)


def test_the_standalone_tutorial(tmp_path):
    page = (examples.ROOT / "docs/tutorials/standalone.rst").read_text()
    follow(page.replace(":8790", f":{faults.free_port()}"), tmp_path)


@pytest.mark.parametrize("name", HOW_TOS)
def test_a_how_to_on_the_example_fleet(name, manage, tmp_path):
    assert manage("fleet", "import", examples.ROOT / "etc/fleet.example.yaml").status == 0
    follow((examples.ROOT / f"docs/how-to/{name}.rst").read_text(), tmp_path)
