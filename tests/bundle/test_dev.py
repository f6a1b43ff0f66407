"""What ./dev says when it cannot go on, and how it counts tests."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def dev(tmp_path):
    """Runs a copy of ./dev, from another folder, on a machine whose only package manager is what a test adds."""
    checkout, programs = tmp_path / "checkout", tmp_path / "bin"
    shutil.copytree(ROOT / "scripts", checkout / "scripts")
    shutil.copy(ROOT / "dev", checkout)
    (checkout / "tests/reference").mkdir(parents=True)
    (checkout / "tests/reference/environment.yml").write_text("dependencies: [python]\n")
    programs.mkdir()
    for name in ["bash", "cat", "chmod", "dirname", "grep", "mkdir", "realpath", "rm", "sha256sum", "uname"]:
        (programs / name).symlink_to(shutil.which(name))

    def run(*arguments):
        environment = {"PATH": str(programs), "HOME": str(tmp_path)}
        return subprocess.run([checkout / "dev", *arguments], env=environment, cwd="/", capture_output=True, text=True)

    return run


def test_says_in_one_line_how_to_get_micromamba(dev):
    result = dev("record")
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "micromamba" in line and "https://" in line


def test_names_an_unknown_command(dev):
    result = dev("biuld")
    assert result.returncode == 1
    assert "no command 'biuld'" in result.stderr


def test_makes_an_environment_again_only_when_its_file_changes(dev, tmp_path):
    conda = tmp_path / "bin/conda"
    conda.write_text('#!/bin/sh\nmkdir -p "$5/bin"; echo "#!/bin/sh" > "$5/bin/python"; chmod +x "$5/bin/python"\n')
    conda.chmod(0o755)

    def installs():
        result = dev("record")
        assert result.returncode == 0, result.stderr
        return "installing" in result.stderr

    assert installs()
    assert not installs()
    (tmp_path / "checkout/tests/reference/environment.yml").write_text("dependencies: [python, numpy]\n")
    assert installs()


@pytest.mark.parametrize(
    ("cases", "exit_status", "line"),
    [
        (
            '<testcase/><testcase status="notrun"><skipped message="SKIP_REGULAR_EXPRESSION_MATCHED"/></testcase>',
            0,
            "1 passed, 0 failed, 1 skipped",
        ),
        ('<testcase><skipped message="no GPU"/></testcase>', 0, "0 passed, 0 failed, 1 skipped"),
        ("<testcase><failure/></testcase><testcase><error/></testcase>", 1, "0 passed, 2 failed, 0 skipped"),
        (
            '<testcase status="notrun"><skipped message="Unable to find executable"/></testcase>',
            0,
            "0 passed, 1 failed, 0 skipped",
        ),
        ("<testcase/>", 2, "1 passed, 1 failed, 0 skipped"),
    ],
)
def test_counts_tests(tmp_path, cases, exit_status, line):
    report = tmp_path / "report.xml"
    report.write_text(f"<testsuite>{cases}</testsuite>")
    command = [sys.executable, ROOT / "scripts/count_tests.py", report, str(exit_status)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == line + "\n"
    assert (result.returncode == 0) == (" 0 failed" in line)
