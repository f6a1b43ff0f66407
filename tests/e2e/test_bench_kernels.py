"""`baton bench kernels`: what it reports with a GPU, and what it says without one."""

import json
import subprocess
from pathlib import Path

import pytest

HAS_GPU = Path("/dev/nvidiactl").exists()


def bench_kernels(build_dir, *flags):
    return subprocess.run([build_dir / "bin/baton", "bench", "kernels", *flags], capture_output=True, text=True)


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_it_names_what_is_missing(build_dir):
    result = bench_kernels(build_dir)
    has_cuda = (build_dir / "bin/baton-bench-kernels").exists()
    assert result.returncode == 1
    assert any(cause in result.stderr for cause in (["driver", "no GPU"] if has_cuda else ["a build with CUDA"]))


@pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
def test_the_table_and_the_json_agree_on_cuda(build_dir, tmp_path):
    result = bench_kernels(build_dir, "--suite=rowwise", f"--json={tmp_path}/report.json")
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    lines = result.stdout.splitlines()[3:]
    assert len(lines) == len(report["kernels"]) > 0
    for line, row in zip(lines, report["kernels"], strict=True):
        assert line.startswith(row["kernel"]) and line.endswith(row["shape"]) and f"{row['us']:.1f}" in line
        assert row["of_roofline"] == pytest.approx(row["gb_per_s"] / report["read_gb_per_s"])
