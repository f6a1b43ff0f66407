"""Where real routers send requests, judged by what the workers had to compute."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.cluster import wait_for
from tests.e2e.traffic import VOCABULARY, ask, assert_same, new_request

ROOMY = ["--kv-cache-tokens=16384", "--max-model-len=2048"]


def start_four(start_tiny, *router):
    cluster = start_tiny(*ROOMY, prefill=[], decode=[[]] * 4, router=router)
    if not router:
        wait_until_watched(cluster, cluster.decode)
    return cluster


def wait_until_watched(cluster, workers):
    wait_for(lambda: all(cluster.status_of(worker)["cache_indexed"] for worker in workers), "the caches to be indexed")


def computed_prompt_tokens(workers):
    return sum(worker.metrics()("baton_computed_tokens_total", phase="prefill") for worker in workers)


def converse(cluster, conversations=16, turns=8):
    """Each turn adds to the last one's prompt and answer. Returns the conversations."""
    generator = random.Random(1)
    histories = [[] for _ in range(conversations)]

    def take_turn(index):
        body = new_request(1, prompt=histories[index], max_tokens=8, temperature=0)
        histories[index] = histories[index] + [token for token, _ in ask(cluster, body).choices[0]["tokens"]]

    with ThreadPoolExecutor(4) as clients:
        for _ in range(turns):
            for history in histories:
                history += [generator.randrange(VOCABULARY) for _ in range(48)]
            list(clients.map(take_turn, generator.sample(range(conversations), conversations)))
    return histories


def test_conversations_cost_at_most_half_the_prompt_tokens_of_round_robin(start_tiny):
    computed, answers = {}, {}
    for policy, flags in {"cache-aware": [], "round-robin": ["--routing-policy=round-robin"]}.items():
        with start_four(start_tiny, *flags) as cluster:
            answers[policy] = converse(cluster)
            cluster.wait_idle()
            computed[policy] = computed_prompt_tokens(cluster.decode)
    print(computed)
    assert answers["cache-aware"] == answers["round-robin"]
    assert computed["cache-aware"] <= computed["round-robin"] / 2


def test_a_prefix_that_all_share_does_not_pile_requests_on_one_worker(start_tiny):
    prefix = new_request(1024)["prompt"]
    with start_four(start_tiny) as cluster:
        ask(cluster, new_request(1, prompt=[*prefix, 0]))
        # Frozen workers finish nothing, so the requests are all under way at once on any machine.
        for worker in cluster.decode:
            worker.freeze()
        with ThreadPoolExecutor(32) as clients:
            bodies = [new_request(1, prompt=prefix + new_request(20)["prompt"]) for _ in range(32)]
            replies = [clients.submit(ask, cluster, body) for body in bodies]
            wait_for(lambda: cluster.router.metrics()("vllm:num_requests_waiting") == 32, "the requests")
            for worker in cluster.decode:
                worker.thaw()
        served = Counter(reply.result().trace["decode_worker"] for reply in replies)
        cluster.wait_idle()
        print(sorted(served.values()))
        assert len(served) == 4
        assert max(served.values()) <= 12
        assert computed_prompt_tokens(cluster.decode) < 32 * len(prefix) / 2


def test_a_restarted_router_rebuilds_its_index_and_forgets_a_dead_worker(start_tiny):
    with start_four(start_tiny) as cluster:
        bodies = [new_request(161, max_tokens=1) for _ in range(8)]
        homes = [ask(cluster, body).trace["decode_worker"] for body in bodies]
        assert len(set(homes)) == 4
        assert cluster.router.stop() == 0
        cluster.router.restart()
        wait_for(lambda: cluster.router.metrics()("baton_prefix_index_blocks") == 80, "the whole index")
        for body, home in reversed(list(zip(bodies, homes, strict=True))):
            trace = ask(cluster, body).trace
            assert (trace["decode_worker"], trace["cached_tokens"]) == (home, 160)

        cluster.decode[0].kill()
        left = 10 * sum(home != cluster.decode[0].address for home in homes)
        wait_for(lambda: cluster.router.metrics()("baton_prefix_index_blocks") == left, "its blocks to go")


def test_the_index_follows_evictions_and_keeps_to_its_bound(start_tiny, calm):
    with start_tiny(prefill=[], router=["--max-indexed-blocks=12"]) as bounded, start_tiny(prefill=[]) as free:
        for cluster in (bounded, free):
            assert_same([ask(cluster, new_request(200)) for _ in range(6)], calm)
            cluster.wait_idle()
        cached = free.decode[0].metrics()("baton_kv_blocks", state="cached")
        assert cached > 12
        wait_for(lambda: free.router.metrics()("baton_prefix_index_blocks") == cached, "the index to match")
        assert bounded.router.metrics()("baton_prefix_index_blocks") <= 12


@pytest.fixture
def auto(start_tiny):
    with start_tiny(*ROOMY, router=["--disaggregation=auto", "--max-prefill-queue-tokens=100"]) as cluster:
        wait_until_watched(cluster, cluster.prefill + cluster.decode)
        yield cluster


def test_auto_keeps_a_prompt_on_the_decode_worker_that_has_most_of_it(auto, calm):
    first = new_request(300)
    follow_up = new_request(1, prompt=first["prompt"] + new_request(10)["prompt"])
    replies = [ask(auto, first), ask(auto, follow_up)]
    assert [reply.trace["prefill_worker"] for reply in replies] == [auto.prefill[0].address, None]
    assert replies[1].trace["cached_tokens"] == 288
    assert_same(replies, calm)


def test_auto_goes_around_a_queue_at_the_prefill_worker(auto, calm):
    auto.prefill[0].freeze()
    with ThreadPoolExecutor(1) as client:
        queued = client.submit(ask, auto, new_request(450))
        wait_for(lambda: auto.router.metrics()("vllm:num_requests_waiting") == 1, "the long prompt")
        local = ask(auto, new_request(50))
        auto.prefill[0].thaw()
    assert local.trace["prefill_worker"] is None
    assert queued.result().trace["prefill_worker"] == auto.prefill[0].address
    assert_same([local, queued.result()], calm)
