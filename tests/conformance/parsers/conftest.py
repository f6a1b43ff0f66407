"""Runs Baton's output parsers."""

import json
import subprocess

import pytest


@pytest.fixture(scope="session")
def ask(build_dir):
    """ask(**request) gives parse_output's answer."""

    def run(**request):
        tool = build_dir / "tests/bin/parse_output"
        return json.loads(subprocess.check_output([tool], input=json.dumps(request), encoding="utf-8"))

    return run
