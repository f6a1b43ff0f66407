"""The alert rules, judged by promtool."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.deploy.chart import CHART, ROOT, TOOLS, render

RULES = CHART / "files/alerts.yaml"
CASES = Path(__file__).with_name("alerts_test.yaml")


@pytest.fixture(scope="module")
def promtool():
    """conda-forge's Prometheus lacks it, so it comes from PATH or else from the distribution's package."""
    program = shutil.which("promtool") or shutil.which("promtool", path=TOOLS)
    if not program:
        fetched = subprocess.run([ROOT / "scripts/fetch_promtool.sh"], capture_output=True, text=True)
        if fetched.returncode != 0:
            pytest.skip(f"promtool is not on PATH, and could not be fetched: {fetched.stderr[-300:]}")
        program = fetched.stdout.strip()

    def run(*arguments):
        result = subprocess.run([program, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


def test_the_rules_pass_their_cases(promtool):
    promtool("test", "rules", CASES)


def test_the_charts_rules_are_valid(promtool, tmp_path):
    rules = tmp_path / "rules.yaml"
    rules.write_text(yaml.safe_dump(render("hardened").one("PrometheusRule")["spec"]))
    promtool("check", "rules", rules)


def test_every_alert_is_documented_and_has_a_case_that_fires_and_one_that_does_not():
    names = re.findall(r"alert: (\w+)", RULES.read_text())
    cases = [case for test in yaml.safe_load(CASES.read_text())["tests"] for case in test["alert_rule_test"]]
    outcomes = {(case["alertname"], bool(case.get("exp_alerts"))) for case in cases}
    assert outcomes == {(name, fires) for name in names for fires in (False, True)}
    assert re.findall(r"^\| `(Baton\w+)`", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE) == names
