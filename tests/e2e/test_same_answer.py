"""A request gives the same tokens and logprobs, bit for bit, however it is served.

The reference is each request alone on one unsplit worker with no cache. Every test also shows, from the workers'
metrics, that the request really was served in the way that the test names.
"""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.e2e.cluster import wait_for

SEEDED = {"temperature": 0.9, "seed": 11}
OPTIONS = [
    (5, {"temperature": 0, "prompt_logprobs": 2}),
    (64, {**SEEDED, "top_k": 30, "n": 3}),
    (59, {**SEEDED, "top_p": 0.9, "min_p": 0.01, "repetition_penalty": 1.2, "n": 2}),
    (65, {"temperature": 0, "frequency_penalty": 0.7, "presence_penalty": 0.4, "logit_bias": {"30": 3}}),
    (40, {**SEEDED, "ignore_eos": False, "logit_bias": {"2": 100}, "min_tokens": 4, "prompt_logprobs": 1}),
    (20, {**SEEDED, "stop": ["e"]}),
    (30, {**SEEDED, "max_tokens": 1}),
    (150, {"temperature": 0}),
]


def request(length, family, **options):
    generator = random.Random(family)
    prompt = [generator.randrange(100, 20000) for _ in range(length)]
    return {"prompt": prompt, "max_tokens": 8, "ignore_eos": True, "logprobs": 3, "return_token_ids": True, **options}


def complete(cluster, body):
    reply = httpx.post(f"{cluster.url}/v1/completions", json=body, timeout=240)
    assert reply.status_code == 200, reply.text
    return reply.json()


def answer(cluster, body):
    reply = complete(cluster, body)
    return reply["choices"], reply["usage"]["completion_tokens"]


def one_by_one(cluster, bodies):
    return [answer(cluster, body) for body in bodies]


def all_at_once(cluster, bodies):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda body: answer(cluster, body), bodies))


def all_together(cluster, bodies):
    """Like all_at_once, but the decode worker is held until every request waits for it."""
    [worker] = cluster.decode
    with ThreadPoolExecutor(1) as pool:
        worker.freeze()
        try:
            answers = pool.submit(all_at_once, cluster, bodies)
            wait_for(lambda: cluster.router.metrics()("vllm:num_requests_waiting") == len(bodies), "the requests")
        finally:
            worker.thaw()
    return answers.result()


def computed(worker, phase):
    return worker.metrics()("baton_computed_tokens_total", phase=phase)


@pytest.fixture(scope="module")
def start(start_cluster, device):
    def start(*flags, **options):
        return start_cluster(workers=[f"--device={device}", *flags], **options)

    return start


@pytest.fixture(scope="module")
def plain(start):
    with start("--no-enable-prefix-caching", prefill=[]) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def probes(device):
    bodies = [request(length, family, **options) for family, (length, options) in enumerate(OPTIONS)]
    # Long enough to cross the GPU's attention splits while decoding, which would take the CPU a while.
    return bodies + ([request(2040, 99, **SEEDED, max_tokens=24)] if device == "cuda" else [])


@pytest.fixture(scope="module")
def expected(plain, probes):
    return one_by_one(plain, probes)


def test_the_probes_can_tell_answers_apart(plain, probes, expected):
    choices, _ = expected[1]
    assert len({tuple(choice["token_ids"]) for choice in choices}) == 3
    assert answer(plain, {**probes[1], "seed": 12}) != expected[1]
    assert expected[4][0][0]["token_ids"][4:] == [2], "min_tokens holds the end back for four tokens"


def test_in_a_batch_of_64(start, probes, expected):
    others = [request(3 + i % 9, 100 + i, max_tokens=12 + i % 5, temperature=1) for i in range(64 - len(probes))]
    bodies = others[:40] + probes + others[40:]
    with start("--max-num-batched-tokens=4096", prefill=[]) as cluster:
        assert all_together(cluster, bodies)[40 : 40 + len(probes)] == expected
        assert cluster.decode[0].metrics()("baton_steps_total") < 40


@pytest.mark.parametrize(("chunk", "threads"), [(7, 2), (33, 3), (64, 1)])
def test_at_any_chunk_size_and_thread_count(start, probes, expected, chunk, threads):
    with start(f"--max-num-batched-tokens={chunk}", f"--threads={threads}", prefill=[]) as cluster:
        assert all_at_once(cluster, probes) == expected
        [worker] = cluster.decode
        assert worker.metrics()("baton_steps_total") >= computed(worker, "prefill") / chunk


@pytest.mark.parametrize("route", ["unsplit", "split", "split over tcp"])
def test_cold_and_cached(start, device, probes, expected, route):
    prefill = [] if route == "unsplit" else [["--max-num-batched-tokens=48"]]
    env = {"UCX_TLS": "tcp,cuda_copy" if device == "cuda" else "tcp"} if route == "split over tcp" else {}
    with start(prefill=prefill, env=env) as cluster:
        assert one_by_one(cluster, probes) == expected
        assert cluster.router.metrics()("vllm:prefix_cache_hits_total") == 0
        assert all_at_once(cluster, probes) == expected
        cacheable = [len(body["prompt"]) - 1 for body in probes if "prompt_logprobs" not in body]
        assert cluster.router.metrics()("vllm:prefix_cache_hits_total") == sum(n - n % 64 for n in cacheable)
        cluster.wait_idle()

        if prefill:
            assert computed(cluster.decode[0], "prefill") == 0
            assert computed(cluster.prefill[0], "decode") == 0
            received = cluster.decode[0].metrics()
            paths = {s.labels["path"] for s in received.samples if "path" in s.labels and s.value > 0}
            fast = {"cuda_ipc"} if device == "cuda" else {"cma" if siblings_may_read_each_other() else "tcp"}
            assert paths == ({"tcp"} if env else fast)


def siblings_may_read_each_other():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    return not scope.exists() or int(scope.read_text()) < 2


def test_a_reply_that_returns_as_part_of_a_prompt(start, plain):
    first = request(50, 7, temperature=0, max_tokens=20)
    with start() as cluster:
        reply = complete(cluster, first)["choices"][0]["token_ids"]
        second = {**first, "prompt": first["prompt"] + reply + [5], "max_tokens": 4}
        assert answer(cluster, second) == answer(plain, second)


@pytest.mark.parametrize("prefill", [[], [[]]], ids=["unsplit", "split"])
def test_after_preemption(start, plain, prefill):
    # Each starts in one block and needs a second, and the pool has four.
    bodies = [request(50, 200 + i, **SEEDED, max_tokens=40, frequency_penalty=0.5) for i in range(3)]
    bodies.append(request(50, 203, temperature=0, max_tokens=40))
    with start("--kv-cache-tokens=256", prefill=prefill) as cluster:
        [worker] = cluster.decode
        assert all_together(cluster, bodies) == one_by_one(plain, bodies)
        assert worker.metrics()("baton_preemptions_total") > 0
        cluster.wait_idle()


def test_after_a_prefill_workers_death(start, probes, expected):
    with start() as cluster:
        [worker] = cluster.prefill
        assert answer(cluster, probes[0]) == expected[0]
        cluster.wait_idle()
        worker.freeze()
        with ThreadPoolExecutor(1) as pool:
            late = pool.submit(answer, cluster, probes[2])
            wait_for(lambda: cluster.decode[0].metrics()("baton_kv_blocks", state="in_use"), "a hand-off")
            worker.kill()
        assert late.result() == expected[2]
        assert cluster.decode[0].metrics()("baton_handoff_failures_total") == 1
        cluster.wait_idle()


def test_after_a_decode_workers_death(start, plain, device):
    body = request(30, 8, **SEEDED, max_tokens=1500 if device == "cuda" else 60, repetition_penalty=1.3)
    tokens, logprobs = [], []
    with start(decode=[[], []]) as cluster:
        with httpx.stream("POST", f"{cluster.url}/v1/completions", json={**body, "stream": True}, timeout=240) as reply:
            events = (line.removeprefix("data: ") for line in reply.iter_lines() if line.startswith("data: {"))
            for index, event in enumerate(events):
                [choice] = json.loads(event)["choices"]
                tokens += choice["token_ids"]
                logprobs += choice["logprobs"]["token_logprobs"]
                if index == 5:
                    max(cluster.decode, key=lambda worker: computed(worker, "decode")).kill()
        assert cluster.router.metrics()("baton_migrations_total") == 1
        cluster.wait_idle()
    [whole] = complete(plain, body)["choices"]
    assert (tokens, logprobs) == (whole["token_ids"], whole["logprobs"]["token_logprobs"])
