"""Speculation changes no token and no logprob. tests/unit/core and the simulator cover every boundary."""

import itertools
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.bench.random_adapter import write_adapter
from tests.e2e.cluster import HTTP
from tests.e2e.test_architectures import CASES, FLAGS, request
from tests.e2e.traffic import TINY_CONFIG, Reply, Traffic, ask, assert_same, new_request, streamed

NGRAM = {"method": "ngram", "num_speculative_tokens": 5, "prompt_lookup_min": 1, "prompt_lookup_max": 4}
SUFFIX = {"method": "suffix"}
FIXED = {"adaptive": False}
TEXT = "The incoming runner calls out, the outgoing runner starts to accelerate, and for a few strides both hold it."


def flag(config):
    return f"--speculative-config={json.dumps(config)}"


def counts(cluster):
    scrape = cluster.router.metrics()
    return [scrape(f"vllm:spec_decode_num_{name}_total") for name in ("drafts", "draft_tokens", "accepted_tokens")]


def assert_some_but_not_all_accepted(cluster):
    drafts, tokens, accepted = counts(cluster)
    assert 0 < accepted < tokens and 0 < drafts <= tokens


def stream_through_a_death(cluster, reply):
    with HTTP.stream("POST", f"{cluster.url}/v1/completions", json=streamed(reply.body)) as response:
        events = (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: {"))
        for event in itertools.islice(events, 20):
            reply.add(event)
        max(cluster.decode, key=lambda worker: worker.metrics()("baton_steps_total")).kill()
        for event in events:
            reply.add(event)
    assert reply.trace["migrations"] == 1


def repetitive(body):
    """Made-up weights repeat nothing by themselves. Among three tokens, guesses are often right and often wrong."""
    return body | {"logit_bias": {20: 30, 40: 30, 41: 31}}


@pytest.mark.parametrize("config", [NGRAM | FIXED, SUFFIX | FIXED, SUFFIX], ids=["ngram", "suffix", "adaptive"])
def test_every_kind_of_request_gets_plain_decodings_answer(start_tiny, calm, config):
    with start_tiny(flag(config)) as cluster:
        with Traffic(cluster) as traffic:
            for _ in range(60):
                traffic.send(repetitive(new_request()))
            traffic.send(repetitive(new_request(400, max_tokens=112)))  # To the model's limit.
        assert_same(traffic.replies, calm)
        assert_some_but_not_all_accepted(cluster)
        cluster.wait_idle()


def test_a_stream_goes_on_unchanged_when_its_worker_dies(start_tiny):
    roomy = ["--max-model-len=8192", "--kv-cache-tokens=8192"]
    reply = Reply(repetitive(new_request(10, max_tokens=6000, frequency_penalty=0.001)))
    with start_tiny(*roomy, flag(SUFFIX | FIXED), decode=[[], []]) as cluster:
        stream_through_a_death(cluster, reply)
        assert_some_but_not_all_accepted(cluster)
    with start_tiny(*roomy, prefill=[]) as plain:
        assert_same([reply], plain)


def test_it_works_with_an_adapter(start_tiny, tmp_path):
    adapter = f"--lora-modules=a={write_adapter(tmp_path / 'a', TINY_CONFIG, 8, seed=1)}"
    with start_tiny(flag(SUFFIX | FIXED), adapter) as cluster, start_tiny(adapter, prefill=[]) as plain:
        with Traffic(cluster) as traffic:
            for model in ["a", None] * 8:
                traffic.send(repetitive(new_request(model=model)))
        assert_same(traffic.replies, plain)
        assert_some_but_not_all_accepted(cluster)


@pytest.mark.parametrize(
    ("case", "flags"),
    [("gemma4_moe", ["--tensor-parallel-size=2"]), ("deepseek_v3", []), ("gpt_oss", ["--kv-cache-dtype=nvfp4"])],
)
def test_it_works_with_ranks_experts_windows_and_latents(start_on_device, case, flags):
    with (
        start_on_device(CASES / case, workers=[*FLAGS, *flags, flag(SUFFIX | FIXED)]) as cluster,
        start_on_device(CASES / case, workers=[*FLAGS, *flags], prefill=[]) as plain,
    ):
        with Traffic(cluster) as traffic:
            for seed in range(12):
                traffic.send(repetitive(request(seed)))
        assert_same(traffic.replies, plain)
        assert_some_but_not_all_accepted(cluster)


def test_acceptance_is_equal_split_unsplit_and_cached(start_tiny):
    bodies = [repetitive(new_request(length, max_tokens=60)) for length in (1, 16, 47)]
    seen = []
    for prefill in ([], [[]]):
        with start_tiny(flag(NGRAM | FIXED), prefill=prefill) as cluster:
            for _ in range(2):
                before = counts(cluster)
                assert [ask(cluster, body).error for body in bodies] == [None] * 3
                seen.append([after - earlier for after, earlier in zip(counts(cluster), before, strict=True)])
    assert seen == [seen[0]] * 4 and seen[0][2] > 0


def test_the_real_model_stops_and_keeps_to_a_schema_as_without_drafts(start_cluster, default_model, device):
    copy = {"messages": [{"role": "user", "content": f"Repeat this exactly: {TEXT}"}], "max_tokens": 40}
    pairs = {"type": "array", "items": {"enum": [{"name": "runner", "leg": 1}, {"name": "runner", "leg": 22}]}}
    schema = {"type": "json_schema", "json_schema": {"name": "legs", "schema": pairs | {"minItems": 4}}}
    bodies = [copy | {"temperature": 0, "stop": [word]} for word in ("outgoing", "starts", "lerate", "strides")]
    bodies += [copy | {"seed": seed, "response_format": schema, "max_tokens": 70} for seed in range(3)]
    bodies += [copy | {"seed": 1, "structured_outputs": {"regex": "(the runner (calls|starts), ){5}end"}}]

    def answers(cluster):
        def answer(body):
            response = HTTP.post(f"{cluster.url}/v1/chat/completions", json=body | {"logprobs": True})
            reply = response.raise_for_status().json()
            return reply["choices"], reply["usage"]["completion_tokens"]

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(answer, bodies))

    workers = [f"--device={device}", "--colocated-workers=2"]
    with start_cluster(workers=workers, prefill=[]) as plain:
        expected = answers(plain)
    assert [choices[0]["stop_reason"] for choices, _ in expected[:4]] == ["outgoing", "starts", "lerate", "strides"]
    itself = {"model": str(default_model), "num_speculative_tokens": 3}  # It knows nothing of the schema.
    for config in [SUFFIX, itself]:
        with start_cluster(workers=[*workers, flag(config | FIXED)]) as cluster:
            assert answers(cluster) == expected
            assert_some_but_not_all_accepted(cluster)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"method": "medusa", "model": "someone/drafter"}, "the methods are ngram, suffix, draft_model, eagle3 and"),
        ({"method": "synthetic", "num_speculative_tokens": 4, "acceptance_rate": 1}, "needs --load-format dummy"),
    ],
)
def test_a_bad_config_is_refused_before_the_model_is_looked_for(build_dir, tmp_path, config, message):
    command = [build_dir / "bin/baton-decode", f"--model={tmp_path / 'absent'}", flag(config)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and message in result.stderr
