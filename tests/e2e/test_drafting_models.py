"""Speculation with a model changes no answer, and guesses the same wherever its cache has been."""

import json
import subprocess

import pytest

from tests.bench.random_adapter import write_adapter
from tests.e2e.test_architectures import CASES, FLAGS, request
from tests.e2e.test_speculation import FIXED, assert_some_but_not_all_accepted, counts, flag
from tests.e2e.traffic import TINY_CONFIG, Traffic, ask, assert_same, new_request

DRAFTERS = CASES.parent / "drafters"
EAGLE_TARGET = CASES / "qwen2_yarn_mixed_windows"
METHODS = {
    "draft_model": (CASES / "gemma4_moe", {"method": "draft_model", "model": str(CASES / "deepseek_v3")}),
    "eagle3": (EAGLE_TARGET, {"method": "eagle3", "model": str(DRAFTERS / "eagle3_specforge")}),
    "speculators": (EAGLE_TARGET, {"model": str(DRAFTERS / "eagle3_speculators")}),
    "mtp": (DRAFTERS / "mtp", {"method": "mtp"}),
    "mtp_v4": (DRAFTERS / "mtp_v4", {"method": "mtp"}),
}


@pytest.fixture
def start(start_on_device):
    def start(method, *flags, config=FIXED, **options):
        model, own = METHODS[method]
        speculation = [] if config is None else [flag(own | config | {"num_speculative_tokens": 3})]
        return start_on_device(model, workers=[*FLAGS, *speculation, *flags], **options)

    return start


def narrow(body):
    """Random drafters know nothing of their targets. Among a few tokens, their guesses are right now and then."""
    return body | {"logit_bias": dict.fromkeys(range(20, 26), 30)}


@pytest.mark.parametrize(
    ("method", "flags", "config"),
    [
        ("draft_model", [], FIXED),
        ("eagle3", ["--max-num-batched-tokens=7"], FIXED),
        ("eagle3", ["--tensor-parallel-size=2"], {}),
        ("speculators", ["--kv-cache-dtype=fp8", "--kv-offloading-size=0.01"], FIXED),
        ("mtp", ["--tensor-parallel-size=2", "--enable-expert-parallel"], FIXED),
        ("mtp", [], FIXED),
    ],
)
def test_answers_are_those_of_plain_decoding(start, method, flags, config):
    with start(method, *flags, config=config) as cluster, start(method, *flags, config=None, prefill=[]) as plain:
        # A worker that adapts may not guess at all in a crowd, whose size depends on timing.
        assert_same([ask(cluster, narrow(request(seed) | {"seed": seed})) for seed in range(24, 30)], plain)
        with Traffic(cluster) as traffic:
            for seed in range(24):
                traffic.send(narrow(request(seed)))
            traffic.send(narrow(request(0, 200) | {"max_tokens": 56}))  # To the model's limit.
        assert_same(traffic.replies, plain)
        assert_some_but_not_all_accepted(cluster)
        cluster.wait_idle()
        assert cluster.decode[0].metrics()("baton_kv_transfer_bytes_total", direction="received") > 0


@pytest.mark.parametrize("method", ["draft_model", "eagle3", "mtp", "mtp_v4"])
def test_acceptance_is_equal_split_unsplit_chunked_and_cached(start, method):
    # Hot sampling would let the shared noise decide, whatever the drafter read.
    greedy = {"temperature": 0, "max_tokens": 80}
    bodies = [narrow(request(length, length) | greedy) for length in (1, 15, 16, 17, 33, 64)]
    seen = []
    for prefill in ([], [["--max-num-batched-tokens=5"]]):
        with start(method, "--kv-cache-tokens=2048", prefill=prefill) as cluster:
            for _ in range(2):
                seen.append([])
                for body in bodies:
                    assert ask(cluster, body).error is None
                    seen[-1].append(counts(cluster))
            seen[-1] = [[a - b for a, b in zip(row, seen[-2][-1], strict=True)] for row in seen[-1]]
            assert cluster.router.metrics()("vllm:prefix_cache_hits_total") > 0
            assert_some_but_not_all_accepted(cluster)
    assert seen == [seen[0]] * 4


def test_a_model_that_drafts_for_itself_is_always_right_even_when_preempted(start_on_device, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY_CONFIG))
    config = {"model": str(tmp_path), "num_speculative_tokens": 4} | FIXED
    workers = [*FLAGS, "--load-format=dummy", "--kv-cache-tokens=256", flag(config)]
    with start_on_device(tmp_path, workers=workers) as cluster:
        with Traffic(cluster) as traffic:
            for _ in range(12):
                traffic.send(new_request(20, max_tokens=200, stop_token_ids=[], frequency_penalty=0.5))
        assert [reply.error for reply in traffic.replies] == [None] * 12
        assert cluster.decode[0].metrics()("baton_preemptions_total") > 0
        _, guessed, accepted = counts(cluster)
        assert accepted == guessed > 1000


def test_it_works_with_an_adapter(start, tmp_path):
    config = json.loads((EAGLE_TARGET / "config.json").read_text())
    adapter = f"--lora-modules=a={write_adapter(tmp_path / 'a', config, 8, seed=1)}"
    with start("eagle3", adapter) as cluster, start("eagle3", adapter, config=None, prefill=[]) as plain:
        with Traffic(cluster) as traffic:
            for seed in range(16):
                traffic.send(narrow(request(seed // 2)) | {"model": "a" if seed % 2 else None})
        assert_same(traffic.replies, plain)
        assert_some_but_not_all_accepted(cluster)


def test_a_prefill_worker_without_the_drafter_is_not_used(start):
    with start("eagle3", prefill=[["--speculative-config="]]) as cluster:
        assert ask(cluster, narrow(request(1, 40))).error is None
        assert cluster.decode[0].metrics()("baton_kv_transfer_bytes_total", direction="received") == 0
        assert "drafter" in cluster.router.log.read_text()


def test_a_drafter_for_another_model_is_refused_by_name(build_dir, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY_CONFIG))
    config = {"model": str(CASES / "mixtral"), "num_speculative_tokens": 2}
    command = [build_dir / "bin/baton-decode", f"--model={tmp_path}", flag(config)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "mixtral: its vocab_size is 96 but the served model's is" in result.stderr
