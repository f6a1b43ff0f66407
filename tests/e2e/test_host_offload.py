"""Blocks that the pool evicts come back from host memory, and give the same answer as computing them."""

import json
import subprocess

import pytest

from tests.e2e.traffic import POOL_TOKENS, TINY_CONFIG, TINY_FLAGS, Traffic, ask, assert_same, new_request

BLOCK_TOKENS = 16
BLOCK_BYTES = BLOCK_TOKENS * 2 * 2 * 64 * 2  # Two layers of keys and values, one head of 64, in bf16.
# With its output, a request fills the pool, so each evicts the whole of the one before.
PROMPT_TOKENS = POOL_TOKENS - 12
WHOLE_BLOCKS = PROMPT_TOKENS // BLOCK_TOKENS
ROUTES = pytest.mark.parametrize("prefill", [[], [[]]], ids=["unsplit", "split"])


def host_flag(blocks):
    return f"--kv-offloading-size={blocks * BLOCK_BYTES / 2**30!r}"


def long_requests(count):
    return [new_request(PROMPT_TOKENS, max_tokens=8) for _ in range(count)]


def computed(cluster):
    workers = cluster.prefill + cluster.decode
    return sum(worker.metrics()("baton_computed_tokens_total", phase="prefill") for worker in workers)


def restored(worker):
    return worker.metrics()("baton_host_kv_copied_blocks_total", direction="restored")


@ROUTES
def test_an_evicted_prompt_is_restored_and_not_computed(start_tiny, calm, prefill):
    bodies = long_requests(3)
    with start_tiny(host_flag(256), prefill=prefill) as cluster:
        cold = [ask(cluster, body) for body in bodies]
        assert computed(cluster) == 3 * PROMPT_TOKENS
        warm = [ask(cluster, body) for body in bodies]
        assert computed(cluster) == 3 * PROMPT_TOKENS + 3 * (PROMPT_TOKENS % BLOCK_TOKENS)
        assert [reply.trace["cached_tokens"] for reply in warm] == [WHOLE_BLOCKS * BLOCK_TOKENS] * 3
        assert_same(cold + warm, calm)

        cluster.wait_idle()
        for worker in cluster.prefill + cluster.decode:
            assert restored(worker) == 3 * WHOLE_BLOCKS
            assert worker.metrics()("baton_host_kv_blocks") == 256
        if prefill:
            pulled = cluster.decode[0].metrics()("baton_kv_transfer_bytes_total")
            assert pulled == (3 * (WHOLE_BLOCKS + 1) + 3) * BLOCK_BYTES, "the second time, only the last block"


def test_a_full_tier_keeps_the_start_of_a_prompt(start_tiny, calm):
    first, second = long_requests(2)
    with start_tiny(host_flag(10), prefill=[]) as cluster:
        replies = [ask(cluster, first), ask(cluster, second)]
        cluster.wait_idle()
        replies.append(ask(cluster, first))
        # One of the ten blocks has gone to the second prompt's end, which was copied ahead of its eviction.
        assert replies[-1].trace["cached_tokens"] == 9 * BLOCK_TOKENS
        assert_same(replies, calm)


@ROUTES
def test_under_load_with_clients_that_leave(start_tiny, calm, prefill):
    bodies = [new_request() for _ in range(30)]
    with start_tiny(host_flag(256), prefill=prefill) as cluster:
        with Traffic(cluster) as traffic:
            for number, body in enumerate(bodies * 3):
                traffic.send(body, leave=number % 7 == 0)
        assert_same(traffic.replies, calm)
        cluster.wait_idle()
        assert all(restored(worker) > 0 for worker in cluster.prefill + cluster.decode)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--kv-offloading-size=65536"], "--kv-offloading-size is 65536 GiB but this worker may use only"),
        (["--kv-offloading-size=0.000001"], "but one block needs 8.0 KiB"),
        (["--kv-offloading-size=0.01", "--no-enable-prefix-caching"], "prefix caching is off"),
    ],
)
def test_a_size_that_cannot_work_is_refused(build_dir, tmp_path, device, flags, message):
    (tmp_path / "config.json").write_text(json.dumps(TINY_CONFIG))
    command = [build_dir / "bin/baton-decode", f"--model={tmp_path}", "--port=0", f"--device={device}", *TINY_FLAGS]
    ended = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=120, check=False)
    assert ended.returncode == 1
    assert message in ended.stderr
