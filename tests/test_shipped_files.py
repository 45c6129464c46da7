"""What is in etc/ and docs/ is current, and works."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from docutils.core import publish_doctree

from scheduler_service.conf import loading, options, plugins
from scheduler_service.rules import catalogue
from scheduler_service.rules.rulebook import Rulebook
from tests.support.servers import BIN

ROOT = Path(__file__).parents[1]


def test_the_sample_configuration_is_not_stale(tmp_path):
    generator = [BIN / "oslo-config-generator", "--config-file", ROOT / "etc/sample-generator.conf"]
    subprocess.run([*generator, "--output-file", tmp_path / "sample"], check=True)

    def ours(path):  # The libraries' sections vary with the versions installed.
        return re.findall(r"(?s)# From scheduler_service\n.*?(?=# From |\n\[|\Z)", path.read_text())

    assert len(ours(tmp_path / "sample")) == len(options.GROUPS)
    shipped = ROOT / "etc/scheduler-service.conf.sample"
    assert ours(shipped) == ours(tmp_path / "sample"), "run: tox -e sample"


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("etc/scheduler-service*.conf*")), ids=lambda p: p.name
)
def test_the_configurations_load(path):
    conf = loading.load([str(path)])
    assert Rulebook(loading.settings_from(conf), plugins.installed()).weighers
    assert loading.unused_options(conf) == []


def test_systemd_accepts_the_units(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    units = [*ROOT.glob("etc/*.service"), *ROOT.glob("etc/*.timer")]
    for unit in units:  # It checks that the programs exist, so point it at the ones being tested.
        text = unit.read_text().replace("/opt/scheduler-service/bin", str(BIN))
        (tmp_path / unit.name).write_text(text)
    command = ["systemd-analyze", "verify", *tmp_path.glob("scheduler-*")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (len(units), done.returncode) == (7, 0)
    assert "scheduler-" not in done.stdout + done.stderr


def test_the_readme_is_valid_and_its_links_lead_somewhere():
    """Sphinx checks the other pages, in ``tox -e docs``."""
    text = (ROOT / "README.rst").read_text()
    publish_doctree(text, settings_overrides={"halt_level": 2})
    targets = re.findall(r"(?:<|image:: )([\w./-]+)(?:#[\w-]+)?(?:>`_|\n)", text)
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_every_rule_is_documented():
    text = "".join(page.read_text() for page in ROOT.glob("docs/*.rst"))
    assert [
        name for name in [*catalogue.FILTERS, *catalogue.WEIGHERS] if f"``{name}``" not in text
    ] == []
