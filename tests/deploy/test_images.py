"""The Dockerfiles, as far as they can be checked without building them."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.deploy.chart import CHART, ROOT, render


def stages(name):
    """Each stage's instructions, as (keyword, rest)."""
    text = re.sub(r"^#.*\n|\\\n", "", (ROOT / "deploy" / name).read_text(), flags=re.MULTILINE)
    return [re.findall(r"^(\w+) (.*)", stage, re.MULTILINE) for stage in re.split(r"\n(?=FROM )", text)]


@pytest.mark.parametrize(("name", "option"), [("Dockerfile", "--no-cuda"), ("Dockerfile.cuda", "--cuda")])
def test_builds_with_dev_package_and_nothing_else(name, option):
    _, build, _ = stages(name)
    lines = [re.sub(r"^--mount=\S+ ", "", rest) for keyword, rest in build if keyword == "RUN"]
    commands = [command.split() for line in lines for command in line.split("&&")]
    assert [words for words in commands if words[0] not in ("apt-get", "mkdir", "tar")] == [
        ["./dev", option, "package"]
    ]


@pytest.mark.parametrize("name", ["Dockerfile", "Dockerfile.cuda"])
def test_runs_as_the_charts_user_with_the_charts_cache(name):
    final = stages(name)[-1]
    pod = render().pod("decode")["spec"]
    assert ("USER", "{runAsUser}:{runAsGroup}".format(**pod["securityContext"])) in final
    (cache,) = [variable["value"] for variable in pod["containers"][0]["env"] if variable["name"] == "HF_HOME"]
    assert f"HF_HOME={cache}" in [word for keyword, rest in final if keyword == "ENV" for word in rest.split()]


def test_the_build_context_has_every_file_that_the_build_reads(build_dir):
    if not (build_dir / "build.ninja").exists():
        pytest.skip("these programs come from a bundle, not from a build folder")
    ninja = [ROOT / ".dev/env/bin/ninja", "-C", build_dir, "-t", "inputs", "programs"]
    (read_by_cmake,) = re.findall(r": RERUN_CMAKE (.*)", (build_dir / "build.ninja").read_text())
    names = subprocess.check_output(ninja, text=True).split() + read_by_cmake.split()
    inputs = {(build_dir / name).resolve() for name in names}
    made = [build_dir, (ROOT / ".dev").resolve()]
    sources = {
        path.relative_to(ROOT) for path in inputs if ROOT in path.parents and not any(map(path.is_relative_to, made))
    }
    assert {Path("CMakeLists.txt"), Path("services/router/main.cc")} <= sources
    sources |= set(map(Path, ["dev", "scripts/package.sh", "environment.yml", "CMakePresets.json", "LICENSE"]))
    sources.add(CHART.relative_to(ROOT))
    kept = {Path(line[1:]) for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert [path for path in sources if not {path, *path.parents} & kept] == []
