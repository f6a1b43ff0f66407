"""A hand-off is stopped at an exact stage, by freezing each worker in turn, and then something goes wrong."""

import socket
from pathlib import Path

import httpx
import pytest

from tests.e2e.cluster import wait_for
from tests.e2e.traffic import POOL_TOKENS, Traffic, ask, assert_same, dirty, http_message, new_request

STAGES = ["sent", "announced", "read"]
PROMPT_TOKENS = 200


def held_request():
    # The prompt's logprobs make the prefill worker's last message stand out by its size.
    return new_request(PROMPT_TOKENS, prompt_logprobs=20, n=2, frequency_penalty=0.5)


def blocks_in_use(worker):
    return worker.metrics()("baton_kv_blocks", state="in_use")


def unread_bytes(prefill, *, by_prefill):
    """The most that waits in one socket, at this or the other end of the prefill worker's gRPC connections."""
    rows = [line.split() for name in Path("/proc/net").glob("tcp*") for line in name.read_text().splitlines()[1:]]
    port = f":{prefill.ports['port']:04X}"
    return max((int(row[4].split(":")[1], 16) for row in rows if row[1 if by_prefill else 2].endswith(port)), default=0)


def hold_at(stage, cluster, send):
    """Calls `send`, stops its hand-off at `stage`, and returns its decode worker. One of the pair is left frozen.

    sent:       the decode worker has reserved blocks, and the prompt waits for the prefill worker (frozen).
    announced:  the prefill worker holds the prompt's blocks for the decode worker (frozen).
    read:       the first token has gone out, but the prefill worker (frozen) has not confirmed the blocks.
    """
    [prefill] = cluster.prefill
    prefill.freeze()
    send()
    decode = wait_for(lambda: next(filter(blocks_in_use, cluster.decode), None), "reserved blocks")
    wait_for(lambda: unread_bytes(prefill, by_prefill=True) > PROMPT_TOKENS, "the prompt")
    if stage == "sent":
        return decode
    decode.freeze()
    prefill.thaw()
    wait_for(lambda: unread_bytes(prefill, by_prefill=False) > PROMPT_TOKENS * 20 * 4, "the first token")
    assert blocks_in_use(prefill) > 0
    if stage == "announced":
        return decode
    prefill.freeze()
    decode.thaw()
    wait_for(lambda: cluster.router.metrics()("vllm:num_requests_running") == 1, "the first token")
    return decode


def thaw_all(cluster):
    for worker in cluster.prefill + cluster.decode:
        worker.thaw()


@pytest.fixture(scope="module")
def shared(start_tiny):
    with start_tiny(decode=[[], []]) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared):
    """One prefill and two decode workers with dirty pools. Whatever a test kills is started again."""
    dirty(shared)
    yield shared
    thaw_all(shared)
    for service in shared.services:
        if service.process.poll() is not None:
            service.restart()
    wait_for(lambda: shared.router.metrics()("baton_workers", state="ready") == 3, "the workers")


@pytest.fixture
def traffic(cluster):
    with Traffic(cluster) as traffic:
        yield traffic
        thaw_all(cluster)


@pytest.mark.parametrize("stage", STAGES)
def test_the_client_leaves(cluster, calm, stage):
    body = held_request()
    before = cluster.router.metrics()("baton_requests_total", code="499")
    with socket.create_connection(("127.0.0.1", cluster.router.ports["port"])) as client:
        hold_at(stage, cluster, lambda: client.sendall(http_message(body)))
    wait_for(lambda: cluster.router.metrics()("baton_requests_total", code="499") == before + 1, "the cancel")
    thaw_all(cluster)
    cluster.wait_idle()
    assert_same([ask(cluster, body)], calm)


@pytest.mark.parametrize("stage", STAGES)
def test_the_prefill_worker_dies(cluster, traffic, calm, stage):
    failures = {worker: worker.metrics()("baton_handoff_failures_total") for worker in cluster.decode}
    decode = hold_at(stage, cluster, lambda: traffic.send(held_request()))
    cluster.prefill[0].kill()
    decode.thaw()
    assert_same(traffic.replies, calm)
    cluster.wait_idle()
    assert decode.metrics()("baton_handoff_failures_total") == failures[decode] + 1


@pytest.mark.parametrize("stage", STAGES)
def test_the_decode_worker_dies(cluster, traffic, calm, stage):
    hold_at(stage, cluster, lambda: traffic.send(held_request())).kill()
    thaw_all(cluster)
    assert_same(traffic.replies, calm)
    assert traffic.replies[0].trace["migrations"] == 1
    cluster.wait_idle()


@pytest.mark.parametrize("stage", STAGES)
def test_the_router_dies(cluster, traffic, calm, stage):
    body = held_request()
    hold_at(stage, cluster, lambda: traffic.send(body))
    cluster.router.kill()
    assert isinstance(traffic.sent[0].exception(), httpx.TransportError), "a cut stream must not look whole"
    thaw_all(cluster)
    wait_for(lambda: not any(map(blocks_in_use, cluster.prefill + cluster.decode)), "idle workers")
    cluster.router.restart()
    wait_for(lambda: cluster.router.metrics()("baton_workers", state="ready") == 3, "the workers")
    assert_same([ask(cluster, body)], calm)
    cluster.wait_idle()


def test_a_draining_prefill_worker_waits_for_its_transfers(cluster, traffic, calm):
    [prefill] = cluster.prefill
    decode = hold_at("announced", cluster, lambda: traffic.send(held_request()))
    prefill.process.terminate()
    cluster.wait_state(prefill, "draining")
    # Another worker's whole drain takes longer than this one's would if it did not wait.
    [other] = set(cluster.decode) - {decode}
    assert other.stop() == 0
    assert blocks_in_use(prefill) > 0
    decode.thaw()
    assert_same(traffic.replies, calm)
    assert traffic.replies[0].trace["transfer"]["bytes"] > 0
    assert prefill.process.wait(60) == 0
    cluster.wait_idle()


def test_a_draining_decode_worker_finishes_its_streams(cluster, traffic, calm):
    decode = hold_at("read", cluster, lambda: traffic.send(held_request()))
    decode.process.terminate()
    cluster.wait_state(decode, "draining")
    thaw_all(cluster)
    assert_same(traffic.replies, calm)
    assert traffic.replies[0].trace["decode_worker"] == decode.address
    assert decode.process.wait(60) == 0
    cluster.wait_idle()


@pytest.mark.parametrize("drains", [True, False], ids=["drains", "dies"])
def test_only_a_failure_counts_against_max_migrations(start_tiny, calm, drains):
    with (
        start_tiny("--drain-timeout-seconds=0", decode=[[], []], router=["--max-migrations=0"]) as cluster,
        Traffic(cluster) as traffic,
    ):
        dirty(cluster)
        decode = hold_at("read", cluster, lambda: traffic.send(held_request()))
        if drains:
            assert decode.stop() == 0
        else:
            decode.kill()
        thaw_all(cluster)
        [reply] = traffic.replies
        if drains:
            assert_same([reply], calm)
            assert reply.trace["migrations"] == 1
        else:
            assert reply.status == 503 and "--max-migrations" in reply.error
        cluster.wait_idle()


def test_blocks_that_are_read_after_their_lease_are_never_used(start_tiny, calm):
    with start_tiny(prefill=[["--kv-lease-seconds=4"]], decode=[[], []]) as cluster, Traffic(cluster) as traffic:
        dirty(cluster)
        decode = hold_at("announced", cluster, lambda: traffic.send(held_request()))
        wait_for(lambda: blocks_in_use(cluster.prefill[0]) == 0, "the lease to run out")
        overwriter = ask(cluster, new_request(POOL_TOKENS - 2, max_tokens=2))
        assert overwriter.trace["prefill_worker"]
        decode.thaw()
        assert_same([overwriter, *traffic.replies], calm)
        assert decode.metrics()("baton_handoff_failures_total") == 1
        cluster.wait_idle()


def test_a_prompt_that_the_decode_worker_has_whole(cluster, calm):
    body = new_request(64, prompt_logprobs=1, n=3)
    replies = [ask(cluster, body) for _ in range(len(cluster.decode) + 1)]
    assert_same(replies, calm)
    sizes = [reply.trace["transfer"]["bytes"] for reply in replies]
    assert min(sizes) == sizes[0] // 4, "of four blocks, only the one that gives the first token moves again"
    cluster.wait_idle()


def test_requests_that_share_a_client_id(cluster, traffic, calm):
    cluster.prefill[0].freeze()
    bodies = [new_request(40) for _ in range(3)]
    leaver = traffic.send(new_request(40), leave=True, headers={"X-Request-Id": "twin"})
    for body in [*bodies, bodies[0]]:
        traffic.send(body, headers={"X-Request-Id": "twin"})
    wait_for(lambda: cluster.router.metrics()("vllm:num_requests_waiting") == 5, "the requests")
    thaw_all(cluster)
    assert leaver.result().left
    assert_same(traffic.replies, calm)
    cluster.wait_idle()
