"""Runs Baton's chat template renderer."""

import json
import subprocess

import pytest


@pytest.fixture(scope="session")
def render(build_dir):
    """render(folder, **request) gives render_chat's answer. One process serves all, so a crash is loud."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([build_dir / "tests/bin/render_chat"], **pipes) as tool:

        def ask(folder, **request):
            print(json.dumps({"folder": str(folder), **request}), file=tool.stdin, flush=True)
            return json.loads(tool.stdout.readline())

        yield ask
    assert tool.returncode == 0
