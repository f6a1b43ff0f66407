"""Experts, latent attention, mixed windows and packed weights give the same answer however they are served."""

import json
import random
from pathlib import Path

import pytest

from tests.e2e.traffic import TINY_FLAGS, Traffic, ask, assert_same, new_request

CASES = Path(__file__).parents[1] / "reference/cases"
FLAGS = [*TINY_FLAGS, "--load-format=auto", "--max-model-len=256", "--device=cpu"]


def config_of(case, device):
    """A GPU has other kernels for the published head sizes than for the recorded ones."""
    config = json.loads((CASES / case / "config.json").read_text())
    widths = CASES.parent / "published_widths" / f"{case}.json"
    return config | json.loads(widths.read_text()) if device == "cuda" else config


def request(seed, length=None):
    """The recorded models have 96 tokens. Without `length`, some prompts share a prefix longer than any window."""
    generator = random.Random(seed)
    shared = [] if length else generator.choice([[], list(range(50))])
    prompt = shared + [generator.randrange(96) for _ in range(length or generator.randint(1, 100))]
    return new_request(1, prompt=prompt, max_tokens=30, n=1 if length else 1 + seed % 2)


@pytest.mark.parametrize(
    ("case", "flags"),
    [
        ("qwen3_moe", []),
        ("minimax_m2", ["--quantization=fp8"]),
        ("deepseek_v3", []),
        ("fp8_deepseek_v3", ["--kv-cache-dtype=fp8"]),
        ("gemma4_moe", []),
        ("gemma4_dense", ["--kv-cache-dtype=nvfp4"]),
        ("mxfp4_gpt_oss", []),
        ("gptq_4bit_reordered", []),
    ],
)
def test_split_batched_and_cached_equals_alone(start_on_device, case, flags):
    expect_same_answer(start_on_device, CASES / case, flags)


@pytest.mark.parametrize("cache", ["auto", "fp8"])
def test_so_it_does_with_the_latent_kernels_of_published_models(start_on_device, device, tmp_path, cache):
    if device == "cpu":
        pytest.skip("one kernel serves every size")
    (tmp_path / "config.json").write_text(json.dumps(config_of("deepseek_v3", device)))
    expect_same_answer(start_on_device, tmp_path, ["--load-format=dummy", f"--kv-cache-dtype={cache}"])


def expect_same_answer(start_on_device, model, flags):
    workers = [*FLAGS, *flags]
    with (
        start_on_device(model, workers=[*workers, "--threads=3", "--max-num-batched-tokens=23"]) as split,
        start_on_device(model, workers=[*workers, "--no-enable-prefix-caching"], prefill=[]) as alone,
    ):
        with Traffic(split) as traffic:
            for seed in range(24):
                traffic.send(request(seed))
        assert_same(traffic.replies, alone)
        split.wait_idle()
        assert split.decode[0].metrics()("baton_kv_transfer_bytes_total", direction="received") > 0
        assert split.router.metrics()("vllm:prefix_cache_hits_total") > 0


def test_a_hand_off_moves_only_latents_and_each_worker_counts_its_experts_tokens(start_on_device):
    config = json.loads((CASES / "deepseek_v3/config.json").read_text())
    with start_on_device(CASES / "deepseek_v3", workers=FLAGS) as cluster:
        assert ask(cluster, request(0, length=64)).trace["prefill_worker"]
        cluster.wait_idle()
        prefill, decode = cluster.prefill[0].metrics(), cluster.decode[0].metrics()

    layers = config["num_hidden_layers"]
    row_bytes = 2 * (config["kv_lora_rank"] + config["qk_rope_head_dim"])
    assert decode("baton_kv_transfer_bytes_total", direction="received") == 64 * layers * row_bytes

    choices = config["num_experts_per_tok"] * (layers - config["first_k_dense_replace"])
    loads = [prefill("baton_expert_tokens_total", expert=str(expert)) for expert in range(config["n_routed_experts"])]
    assert sum(loads) == 64 * choices and len(set(loads)) > 2
    assert decode("baton_expert_tokens_total") == 29 * choices
