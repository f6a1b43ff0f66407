"""FP8 weights and an FP8 KV cache keep the same answer across a hand-off, and never mix with bf16."""

from pathlib import Path

import pytest

from tests.e2e.cluster import wait_for
from tests.e2e.traffic import TINY_CONFIG, TINY_FLAGS, Traffic, ask, assert_same, new_request

FP8 = ["--quantization=fp8", "--kv-cache-dtype=fp8"]


@pytest.fixture(scope="module")
def start_fp8(start_tiny):
    try:
        with start_tiny(*FP8, prefill=[]):
            return start_tiny
    except AssertionError as error:
        if "Hopper" not in str(error):
            raise
        pytest.skip("this GPU has no FP8 products")


def test_a_split_cluster_gives_the_same_answer_in_half_the_bytes(start_fp8, calm):
    with start_fp8(*FP8) as split, start_fp8(*FP8, "--no-enable-prefix-caching", prefill=[]) as alone:
        first = ask(split, new_request(64))
        assert first.trace["prefill_worker"]
        split.wait_idle()
        # A key and a value in each layer, at one byte a number.
        token_bytes = 2 * TINY_CONFIG["num_hidden_layers"] * 64
        assert split.decode[0].metrics()("baton_kv_transfer_bytes_total", direction="received") == 64 * token_bytes

        with Traffic(split) as traffic:
            traffic.run(24)
        assert_same([first, *traffic.replies], alone)
        assert first.choices != ask(calm, first.body).choices


def test_a_checkpoint_with_kv_scales_is_served_split(start_fp8, start_cluster, device):
    model = Path(__file__).parents[1] / "reference/cases/fp8_compressed_channel"
    workers = [*TINY_FLAGS, "--load-format=auto", "--max-model-len=256", f"--device={device}"]
    workers += ["--kv-cache-dtype=fp8_e4m3"]
    with start_cluster(model, workers=workers) as split, start_cluster(model, workers=workers, prefill=[]) as alone:
        reply = ask(split, new_request(1, prompt=list(range(90))))
        assert reply.trace["prefill_worker"]
        assert_same([reply], alone)


@pytest.mark.parametrize(("flag", "field"), [(FP8[0], "quantization"), (FP8[1], "kv_cache_dtype")])
def test_workers_that_differ_are_never_paired(start_fp8, calm, flag, field):
    with start_fp8(prefill=[[flag]]) as cluster:
        reply = ask(cluster, new_request(64))
        assert reply.trace["prefill_worker"] is None
        assert_same([reply], calm)
        wait_for(lambda: field in cluster.router.log.read_text(), "the router to name the difference", seconds=10)
