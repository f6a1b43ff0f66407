"""DeepSeek-V3.2 and V4 give the same answer wherever a prompt ends among their runs, windows and blocks."""

import json

import pytest

from tests.e2e.test_architectures import FLAGS, config_of, request
from tests.e2e.test_speculation import (
    FIXED,
    SUFFIX,
    assert_some_but_not_all_accepted,
    flag,
    repetitive,
    stream_through_a_death,
)
from tests.e2e.traffic import Reply, Traffic, assert_same

ROOMY = [*FLAGS, "--load-format=dummy", "--max-model-len=4096", "--kv-cache-tokens=4096"]
LENGTHS = [end + step for end in (4, 8, 16, 64, 128, 256, 384) for step in (-1, 0, 1)]
MTP = {"method": "mtp", "num_speculative_tokens": 3}


@pytest.fixture
def start(start_on_device, device, tmp_path):
    """A recorded case's shape, with made-up weights and the published ratios and window."""

    def start(case, *flags, **options):
        config = config_of(case, device)
        config |= {"max_position_embeddings": 4096, "compress_rates": None, "sliding_window": 128}
        config["rope_scaling"] = {"type": "yarn", "factor": 64, "original_max_position_embeddings": 64}
        (tmp_path / "config.json").write_text(json.dumps(config | {"num_nextn_predict_layers": 1}))
        return start_on_device(tmp_path, workers=[*ROOMY, *flags], **options)

    return start


@pytest.mark.parametrize(
    ("case", "flags", "config"),
    [
        ("deepseek_v32", ["--kv-cache-dtype=fp8_ds_mla"], MTP),
        ("deepseek_v32", ["--tensor-parallel-size=2"], SUFFIX),
        ("deepseek_v4", ["--kv-cache-dtype=fp8_ds_mla", "--block-size=64"], SUFFIX),
        ("deepseek_v4", ["--tensor-parallel-size=2"], MTP),
        ("deepseek_v4", [], MTP),
    ],
)
def test_split_chunked_cached_preempted_and_speculating_equals_alone(start, case, flags, config):
    cramped = [
        "--max-model-len=512",
        "--kv-cache-tokens=512",
        "--kv-offloading-size=0.05",
        "--max-num-batched-tokens=23",
    ]
    with (
        start(case, *flags, *cramped, flag(config | FIXED)) as cluster,
        start(case, *flags, "--no-enable-prefix-caching", prefill=[]) as alone,
    ):
        with Traffic(cluster) as traffic:
            # With one seed, each prompt begins with all the shorter ones.
            for length in LENGTHS:
                traffic.send(repetitive(request(0, length)) | {"n": 2})
            for seed in range(1, 9):
                traffic.send(repetitive(request(seed, 60)) | {"max_tokens": 200})
        assert_same(traffic.replies, alone)
        cluster.wait_idle()
        assert_some_but_not_all_accepted(cluster)
        decode = cluster.decode[0].metrics()
        assert decode("baton_kv_transfer_bytes_total", direction="received") > 0
        assert decode("baton_preemptions_total") > 0
        assert cluster.router.metrics()("vllm:prefix_cache_hits_total") > 0


@pytest.mark.parametrize("case", ["deepseek_v32", "deepseek_v4"])
def test_a_stream_goes_on_unchanged_when_its_worker_dies(start, case):
    reply = Reply(request(1, 127) | {"max_tokens": 3900})
    with start(case, decode=[[], []]) as cluster:
        stream_through_a_death(cluster, reply)
    with start(case, prefill=[]) as plain:
        assert_same([reply], plain)
