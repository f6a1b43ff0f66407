"""Which path KV takes: the choice of transport, a slow path, and the benchmark that times each."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.e2e.cluster import Cluster, wait_for
from tests.e2e.traffic import TINY_CONFIG, TINY_FLAGS, ask, assert_same, new_request

STRICT = "--kv-require-fast-path"
on_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def only_tcp(device):
    return {"UCX_TLS": "tcp,cuda_copy" if device == "cuda" else "tcp"}


@pytest.fixture
def refusal(build_dir, tmp_path):
    """Starts a worker that must exit before it is ready, and returns its last line."""
    (tmp_path / "config.json").write_text(json.dumps(TINY_CONFIG))

    def start(*flags, env=None):
        command = [build_dir / "bin/baton-decode", "--model", tmp_path, *TINY_FLAGS, *flags]
        command.append(f"--ready-file={tmp_path / 'ready'}")
        result = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=120)
        assert result.returncode == 1 and not (tmp_path / "ready").exists(), result.stderr
        return result.stderr.splitlines()[-1]

    return start


def test_status_names_a_slow_path(start_tiny, device):
    with start_tiny(env=only_tcp(device)) as cluster:
        assert ask(cluster, new_request(80)).trace["transfer"]["path"] == "tcp"
        for worker in cluster.prefill + cluster.decode:
            paths = wait_for(lambda worker=worker: cluster.status_of(worker)["kv_paths"], "a path")
            assert [entry["path"] for entry in paths] == ["tcp"]


def test_a_worker_with_only_a_slow_path_refuses_to_become_ready(refusal, device):
    line = refusal(STRICT, f"--device={device}", env=only_tcp(device))
    assert STRICT in line and "tcp" in line and "UCX_TLS" in line


def test_a_fast_path_is_not_refused(start_tiny):
    with start_tiny() as cluster:
        path = ask(cluster, new_request(80)).trace["transfer"]["path"]
    if path == "tcp":
        pytest.skip("this kernel lets no process read another")
    with start_tiny(STRICT) as cluster:
        assert ask(cluster, new_request(80)).trace["transfer"]["path"] == path


@pytest.mark.parametrize("strict", ["prefill", "decode"])
def test_no_kv_moves_to_or_from_a_peer_with_only_a_slow_path(start_tiny, calm, device, monkeypatch, strict):
    command_of = Cluster._command

    def command(self, role, flags):
        if role == strict:
            return command_of(self, role, [*flags, STRICT])
        return ["env", f"UCX_TLS={only_tcp(device)['UCX_TLS']}", *command_of(self, role, flags)]

    monkeypatch.setattr(Cluster, "_command", command)
    with start_tiny() as cluster:
        replies = [ask(cluster, new_request(80)) for _ in range(3)]
        cluster.wait_idle()
        [decode] = cluster.decode
        assert decode.metrics()("baton_kv_transfer_bytes_total") == 0
        assert decode.metrics()("baton_handoff_failures_total") == 1, "the peer must not be tried for every prompt"
    assert_same(replies, calm)
    [line] = [line for line in decode.log.read_text().splitlines() if STRICT in line]
    assert "warning" in line and "tcp" in line and cluster.prefill[0].address in line


def test_nccl_needs_a_gpu(refusal):
    assert "--device cuda" in refusal("--kv-transport=nccl", "--device=cpu")


@on_gpu
def test_nccl_gives_the_same_answer_between_workers_on_one_gpu(start_tiny, calm):
    with start_tiny("--kv-transport=nccl", "--colocated-workers=2") as cluster:
        replies = [ask(cluster, new_request(length)) for length in (1, 80, 400)]
        cluster.wait_idle()
        assert cluster.prefill[0].metrics()("baton_kv_transfer_bytes_total", direction="sent", path="nccl") > 0
    assert [reply.trace["transfer"]["path"] for reply in replies] == ["nccl"] * 3
    assert_same(replies, calm)


@on_gpu
def test_nccl_workers_that_share_a_gpu_unawares_say_what_to_do(start_tiny, calm):
    with start_tiny("--kv-transport=nccl") as cluster:
        reply = ask(cluster, new_request(80))
        cluster.wait_idle()
    assert_same([reply], calm)
    assert any("--colocated-workers" in worker.log.read_text() for worker in cluster.prefill + cluster.decode)


@on_gpu
def test_workers_with_different_transports_are_never_paired(start_tiny):
    with start_tiny(prefill=[["--kv-transport=nccl"]]) as cluster:
        assert ask(cluster, new_request(80)).trace["prefill_worker"] is None
    [line] = [line for line in cluster.router.log.read_text().splitlines() if "will not be paired" in line]
    assert all(word in line for word in ["kv_transport is ", "'ucx'", "'nccl'"]), line


def bench(build_dir, *flags):
    command = [build_dir / "bin/baton", "bench", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)


def test_the_benchmark_times_every_path_that_this_machine_has(build_dir, tmp_path):
    report = tmp_path / "report.json"
    result = bench(build_dir, "transfer", "--blocks=9", "--block-bytes=80K", "--seconds=0", f"--json={report}")
    assert result.returncode == 0, result.stdout + result.stderr
    rows = {row["name"]: row for row in json.loads(report.read_text())["rows"]}
    assert [line.split()[0] for line in result.stdout.splitlines()[3:]] == list(rows)

    paths = {"host_copy": [None], "host_ucx": ["cma", "tcp"], "host_ucx_tcp": ["tcp"]}
    if Path("/dev/nvidiactl").exists():
        paths |= {"gpu_copy": [None], "gpu_gather": ["cuda_ipc"], "gpu_ucx": ["cuda_ipc"]}
        paths |= {"gpu_ucx_tcp": ["tcp"], "gpu_nccl": ["nccl"]}
    assert len(rows) == 8
    for name, row in rows.items():
        if name not in paths:
            assert "there is no GPU" in row["absent"] and row["absent"] in result.stdout
            continue
        ceiling = rows[f"{name.partition('_')[0]}_copy"]["bytes_per_second"]
        assert row.get("path") in paths[name]
        assert row["share_of_copy"] == pytest.approx(row["bytes_per_second"] / ceiling)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "transfer"),
        (["trnsfer"], "baton bench: unknown command 'trnsfer'"),
        (["transfer", "--rows=nvlink"], "--rows has 'nvlink'"),
        (["transfer", "--block-bytes=100"], "multiple of 16"),
        (["transfer", "--json=/"], "cannot write --json /"),
    ],
)
def test_the_benchmark_names_wrong_usage(build_dir, flags, message):
    result = bench(build_dir, *flags)
    assert result.returncode != 0 and message in result.stderr and not result.stdout
