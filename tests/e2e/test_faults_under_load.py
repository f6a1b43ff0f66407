"""Freezes, restarts, drains, overload and bad company, while clients keep small pools full."""

import re
import socket

import pytest

from tests.e2e.cluster import HTTP, Service, wait_for
from tests.e2e.traffic import Traffic, ask, assert_same, dirty, http_message, new_request

ROLES = ["prefill", "decode"]
# AddressSanitizer would otherwise hold on to freed memory and dead stack frames, which looks like a leak.
NO_QUARANTINE = {
    "ASAN_OPTIONS": "quarantine_size_mb=0:thread_local_quarantine_size_kb=0:detect_stack_use_after_return=0"
}


@pytest.mark.parametrize("role", ROLES)
def test_a_frozen_worker_is_left_behind_and_does_no_harm_when_it_resumes(start_tiny, calm, role):
    with start_tiny("--peer-timeout-seconds=3", decode=[[], []], router=["--worker-timeout-seconds=4"]) as cluster:
        victim = getattr(cluster, role)[0]
        with Traffic(cluster) as traffic:
            traffic.run(20)
            victim.freeze()
            traffic.run(8)
            cluster.wait_state(victim, "lost")
            # Every request ends without it, and the blocks that it knew of go to others.
            traffic.wait_until_at_most(0)
            traffic.run(20)
            victim.thaw()
            cluster.wait_state(victim, "ready")
            traffic.run_until_served_by(victim)
        if role == "prefill":
            assert sum(worker.metrics()("baton_handoff_failures_total") for worker in cluster.decode) > 0
        else:
            assert cluster.router.metrics()("baton_migrations_total") > 0
        cluster.wait_idle()
    assert_same(traffic.replies, calm)


@pytest.mark.parametrize("role", ROLES)
def test_ten_restarts_on_the_same_ports_leave_nothing_behind(start_tiny, calm, role):
    # A request that is slow enough may meet every one of the kills.
    with start_tiny(decode=[[], []], router=["--max-migrations=10"], env=NO_QUARANTINE) as cluster:
        victim = getattr(cluster, role)[0]
        survivors = [service for service in cluster.services if service is not victim]

        def restart_under_load(times):
            with Traffic(cluster, clients=4) as traffic:
                for _ in range(times):
                    traffic.top_up()
                    traffic.wait_until_at_most(traffic.clients - 1)
                    victim.kill()
                    victim.restart()
                    cluster.wait_state(victim, "ready")
                    traffic.run_until_served_by(victim)
            dirty(cluster)
            return traffic.replies

        replies = restart_under_load(1)
        before = {service: (service.descriptors(), service.resident_bytes()) for service in survivors}
        replies += restart_under_load(10)
        for service, (descriptors, memory) in before.items():
            # A dead peer's sockets close a moment later. One lost at each restart would make ten.
            wait_for(lambda s=service, limit=descriptors + 5: s.descriptors() < limit, service.log.stem)
            assert service.resident_bytes() - memory < 8 << 20, service.log.stem
    assert_same(replies, calm)


@pytest.mark.parametrize("role", ROLES)
def test_sigterm_loses_nothing(start_tiny, calm, role):
    with start_tiny(decode=[[], []]) as cluster:
        victim = getattr(cluster, role)[0]
        with Traffic(cluster) as traffic:
            traffic.run(20)
            victim.process.terminate()
            traffic.run_until(lambda: cluster.status_of(victim)["state"] != "ready", "the drain")
            traffic.run(10)
            victim.process.wait(60)
            traffic.run(10)
        assert victim.process.returncode == 0
        assert cluster.router.metrics()("baton_requests_total", code="200") == len(traffic.replies)
        cluster.wait_idle()
    assert_same(traffic.replies, calm)


def test_three_times_capacity(start_tiny, calm):
    capacity = 8
    with start_tiny(router=[f"--max-queued-requests={capacity}"]) as cluster:
        [prefill], [decode] = cluster.prefill, cluster.decode
        dirty(cluster)
        with Traffic(cluster, clients=3 * capacity) as traffic:
            # No request can end while the worker is frozen, so the refusals have waited for none.
            prefill.freeze()
            for _ in range(traffic.clients):
                traffic.send(new_request(20, max_tokens=150))
            traffic.wait_until_at_most(capacity)
            assert [future.result().status for future in traffic.sent if future.done()] == [429] * 2 * capacity
            prefill.thaw()
            traffic.run_until(lambda: sum(f.done() and f.result().status == 200 for f in traffic.sent) >= 24, "answers")
        served = [reply for reply in traffic.replies if reply.status != 429]
        counts = [cluster.router.metrics()("baton_requests_total", code=code) for code in ("429", "503")]
        assert counts == [len(traffic.replies) - len(served), 0]
        assert decode.metrics()("baton_preemptions_total") > 0
        assert decode.metrics()("baton_computed_tokens_total", phase="prefill") == 0, "prompts must not stall streams"
        cluster.wait_idle()
    assert_same(served, calm)


def test_a_client_that_stops_reading_harms_no_other(start_tiny, calm):
    # Low in priority, since the pool goes to requests in their order.
    body = new_request(4, n=128, logprobs=20, max_tokens=500, priority=1)
    with start_tiny("--kv-cache-tokens=8192") as cluster, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", cluster.router.ports["port"]))
        stalled.sendall(http_message(body))
        with Traffic(cluster, clients=2) as traffic:
            traffic.run_until(lambda: cluster.router.metrics()("baton_requests_total", code="499") == 1, "the cut")
        cluster.wait_idle()
    assert_same(traffic.replies, calm)


@pytest.mark.parametrize(
    ("field", "values"),
    [("kv_blocks", [r"'[^']*\b16 tokens", r"'[^']*\b64 tokens"]), ("weights", ["'dummy'", "'[0-9a-f]{64}'"])],
    ids=["block size", "weights"],
)
def test_a_mismatch_is_logged_with_both_values(start_tiny, start_cluster, device, field, values):
    if field == "kv_blocks":
        cluster = start_tiny(prefill=[["--block-size=64"]])
    else:
        cluster = start_cluster(prefill=[["--load-format=dummy"]], workers=[f"--device={device}"])
    with cluster:
        # The worker that is dialled first answers last.
        first, second = sorted(cluster.prefill + cluster.decode, key=lambda worker: worker.address)
        assert cluster.router.stop() == 0
        cluster.router.log.unlink()
        first.freeze()
        cluster.router.restart()
        cluster.wait_state(second, "ready")
        first.thaw()
        cluster.wait_state(first, "ready")
        assert ask(cluster, new_request(80, max_tokens=1)).trace["prefill_worker"] is None
        assert cluster.prefill[0].metrics()("baton_steps_total") == 0
    [line] = [line for line in cluster.router.log.read_text().splitlines() if "will not be paired" in line]
    assert all(re.search(pattern, line) for pattern in [f"{field} is ", *values]), line


def test_a_prompt_too_long_for_the_prefill_worker_is_computed_by_the_decode_worker(start_tiny, calm):
    with start_tiny(prefill=[["--max-model-len=64"]]) as cluster:
        replies = [ask(cluster, new_request(length)) for length in (63, 64)]
    assert [reply.trace["prefill_worker"] is not None for reply in replies] == [True, False]
    assert_same(replies, calm)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_stuck_step_releases_its_requests_and_ends_the_worker(start_tiny):
    # One step that would take a core many minutes.
    sizes = [f"{flag}=256K" for flag in ("--kv-cache-tokens", "--max-model-len", "--max-num-batched-tokens")]
    with start_tiny(*sizes, "--step-timeout-seconds=0.1", prefill=[]) as cluster:
        [worker] = cluster.decode
        reply = ask(cluster, new_request(260_000))
        assert reply.status == 503 and "stuck" in reply.error
        assert worker.process.wait(60) == 1
        assert "--step-timeout-seconds" in worker.log.read_text().splitlines()[-1]
        worker.restart()
        cluster.wait_state(worker, "ready")


def test_a_worker_that_is_slow_to_load_is_alive_but_not_healthy(build_dir, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "HF_HUB_OFFLINE": "0"}
        env |= {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "no_proxy": "127.0.0.1"}
        command = [build_dir / "bin" / "baton-decode", "--model=slow/model", f"--metrics-port={port}"]
        worker = Service(command, tmp_path / "decode", env)
        try:
            silent_hub.settimeout(60)
            with silent_hub.accept()[0]:
                probes = [HTTP.get(f"http://127.0.0.1:{port}/{route}") for route in ("live", "health")]
                assert [probe.status_code for probe in probes] == [200, 503] and "loading" in probes[1].text
                assert worker.stop() == 0
        finally:
            worker.kill()
