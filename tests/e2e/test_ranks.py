"""Workers of several ranks. tests/unit/model compares every architecture's logits at each rank count."""

import array
import json
import math
import os
import signal
import socket

import pytest

from tests.bench.random_adapter import write_adapter
from tests.e2e.cluster import HTTP, Service, children_of, is_running, wait_for
from tests.e2e.test_architectures import CASES, FLAGS, request
from tests.e2e.traffic import POOL_TOKENS, TINY_CONFIG, TINY_FLAGS, Traffic, ask, assert_same, new_request


def ranks(count):
    return f"--tensor-parallel-size={count}"


def expect_failure(cluster, worker, words):
    assert worker.process.wait(30) == 1
    cluster.services.remove(worker)
    assert words in worker.log.read_text()


@pytest.fixture(scope="module")
def calm_pair(start_tiny):
    with start_tiny(ranks(2), "--no-enable-prefix-caching", prefill=[]) as cluster:
        yield cluster


def reference_logprobs(case, position):
    logits = array.array("f", (CASES / case / "logits.f32").read_bytes())[96 * position :][:96]
    total = math.log(sum(map(math.exp, logits)))
    return [logit - total for logit in logits]


@pytest.mark.parametrize(
    ("case", "prefill", "decode"),
    [
        ("llama3_sharded", 2, 1),
        ("llama3_sharded", 1, 2),
        ("llama3_sharded", 4, 2),
        ("gemma4_moe", 2, 4),
        ("gemma4_moe", 4, 1),
        ("deepseek_v3", 3, 1),
        ("deepseek_v3", 1, 3),
    ],
)
def test_a_hand_off_between_rank_counts_matches_transformers(start_on_device, case, prefill, decode):
    reference = json.loads((CASES / case / "reference.json").read_text())
    tokens = reference["tokens"]
    workers = [*FLAGS, "--no-enable-prefix-caching"]
    with start_on_device(
        CASES / case, workers=workers, prefill=[[ranks(prefill)]], decode=[[ranks(decode)]]
    ) as cluster:
        for length in (5, 16, 33, 64, 99):
            # The first token is forced to be the recorded one. The second is the first to read the moved KV.
            body = {"prompt": tokens[:length], "max_tokens": 2, "logit_bias": {tokens[length]: 100}, "logprobs": 20}
            body |= {"temperature": 0, "ignore_eos": True, "return_tokens_as_token_ids": True}
            [choice] = HTTP.post(f"{cluster.url}/v1/completions", json=body).raise_for_status().json()["choices"]
            for position, top in enumerate(choice["logprobs"]["top_logprobs"], start=length - 1):
                expected = reference_logprobs(case, position)
                errors = [abs(value - expected[int(name.removeprefix("token_id:"))]) for name, value in top.items()]
                assert len(errors) >= 20 and max(errors) < 2 * reference["bf16_max_error"]
            assert position == length
        cluster.wait_idle()
        assert cluster.decode[0].metrics()("baton_computed_tokens_total", phase="prefill") == 0


@pytest.mark.parametrize(
    ("case", "flags"),
    [
        ("llama3_sharded", []),
        ("minimax_m2", ["--enable-expert-parallel", "--kv-cache-dtype=fp8"]),
        ("gemma4_moe", ["--kv-cache-dtype=nvfp4"]),
    ],
)
def test_at_four_ranks_split_batched_and_cached_equals_alone(start_on_device, case, flags):
    workers = [*FLAGS, ranks(4), *flags]
    with (
        start_on_device(CASES / case, workers=[*workers, "--threads=8", "--max-num-batched-tokens=23"]) as split,
        start_on_device(CASES / case, workers=[*workers, "--no-enable-prefix-caching"], prefill=[]) as alone,
    ):
        with Traffic(split) as traffic:
            for seed in range(16):
                traffic.send(request(seed))
        assert_same(traffic.replies, alone)
        split.wait_idle()
        assert split.decode[0].metrics()("baton_computed_tokens_total", phase="prefill") == 0
        assert split.router.metrics()("vllm:prefix_cache_hits_total") > 0
        assert "-tp4" in split.status_of(split.decode[0])["numerics_id"]


@pytest.mark.parametrize("env", [{}, {"UCX_TLS": "tcp"}], ids=["shared memory", "tcp"])
def test_the_real_model_answers_from_three_ranks(start_cluster, env):
    body = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0}
    body |= {"max_tokens": 12, "return_trace": True, "structured_outputs": {"regex": "It is [A-Z][a-z]+\\."}}
    with start_cluster(workers=[ranks(3), "--device=cpu"], env=env) as cluster:
        reply = HTTP.post(f"{cluster.url}/v1/chat/completions", json=body).raise_for_status().json()
    assert reply["choices"][0]["message"]["content"] == "It is Paris."
    # One block of 64 tokens: 30 layers of keys and values, with 3 heads of 64, in bf16.
    assert reply["trace"]["transfer"]["bytes"] == 64 * 30 * 2 * 3 * 64 * 2


@pytest.mark.parametrize("role", ["prefill", "decode"])
@pytest.mark.parametrize("fault", ["kill a follower", "freeze a follower", "kill the leader"])
def test_a_dead_rank_ends_its_worker_and_loses_no_stream(start_tiny, calm_pair, role, fault):
    pools = {"prefill": [[]], "decode": [[]], role: [["--peer-timeout-seconds=5"], []]}
    with start_tiny(ranks(2), **pools) as cluster:
        victim = getattr(cluster, role)[0]
        [follower] = children_of(victim.process.pid)
        with Traffic(cluster) as traffic:
            traffic.run_until_served_by(victim)
            # Held still, so that it surely has requests when it dies.
            os.kill(follower, signal.SIGSTOP)
            traffic.run_until(lambda: victim.metrics()("baton_sequences") > 0, "a request to reach the victim")
            if fault == "kill the leader":
                victim.kill()
            elif fault == "kill a follower":
                os.kill(follower, signal.SIGKILL)
                expect_failure(cluster, victim, "rank 1")
            else:
                expect_failure(cluster, victim, "rank 1 is lost (--peer-timeout-seconds): it was silent for 5 seconds")
            wait_for(lambda: not is_running(follower), "the follower to end")
            traffic.run(8)
        assert_same(traffic.replies, calm_pair)
        cluster.wait_idle()
        assert role == "prefill" or any(reply.trace["migrations"] for reply in traffic.replies)


def test_a_signal_to_a_follower_drains_the_whole_worker(start_tiny, calm_pair):
    with start_tiny(ranks(2), prefill=[], decode=[[], []]) as cluster:
        worker = cluster.decode[0]
        [follower] = children_of(worker.process.pid)
        with Traffic(cluster) as traffic:
            for _ in range(8):
                traffic.send(new_request(10, max_tokens=100))
            wait_for(lambda: worker.metrics()("baton_computed_tokens_total") > 0)
            os.kill(follower, signal.SIGTERM)
            assert worker.process.wait(60) == 0 and not is_running(follower)
        assert_same(traffic.replies, calm_pair)
        assert not any(reply.trace["migrations"] for reply in traffic.replies)
        assert "error" not in worker.log.read_text() and "warning" not in worker.log.read_text()


def test_every_rank_restores_its_share_from_host_memory(start_tiny, calm_pair):
    bodies = [new_request(POOL_TOKENS - 12, max_tokens=8) for _ in range(2)]
    with start_tiny(ranks(2), "--kv-offloading-size=0.01") as cluster:
        replies = [ask(cluster, body) for body in bodies * 2]
        assert [reply.trace["cached_tokens"] for reply in replies] == [0, 0, 496, 496]
        assert cluster.decode[0].metrics()("baton_host_kv_copied_blocks_total", direction="restored") == 62
    assert_same(replies, calm_pair)


def test_an_adapter_loaded_at_run_time_reaches_every_rank(start_tiny, calm_pair, tmp_path):
    path = write_adapter(tmp_path / "a", TINY_CONFIG, 8, seed=1)
    with (
        start_tiny(ranks(2), "--enable-lora", router=["--allow-runtime-lora-updating"]) as late,
        start_tiny(ranks(2), f"--lora-modules=a={path}", prefill=[]) as early,
    ):
        HTTP.post(
            f"{late.url}/v1/load_lora_adapter", json={"lora_name": "a", "lora_path": str(path)}
        ).raise_for_status()
        body = new_request(40)
        reply = ask(late, body | {"model": "a"})
        assert_same([reply], early)
    assert reply.choices != ask(calm_pair, body).choices


class Nodes:
    """Starts the processes of one worker that spans nodes, all on loopback."""

    def __init__(self, build_dir, folder):
        (folder / "config.json").write_text(json.dumps(TINY_CONFIG))
        with socket.socket() as holder:
            holder.bind(("127.0.0.1", 0))
            self.port = holder.getsockname()[1]
        self.flags = ["--nnodes=2", f"--master-port={self.port}", "--metrics-port=0", "--device=cpu"]
        self.started = []
        self._command, self._folder = [build_dir / "bin/baton-decode", f"--model={folder}", *TINY_FLAGS], folder

    def start(self, *flags, **options):
        stem = self._folder / f"node{len(self.started)}"
        self.started.append(Service([*self._command, *self.flags, *flags], stem, **options))
        return self.started[-1]


@pytest.fixture
def nodes(build_dir, tmp_path):
    nodes = Nodes(build_dir, tmp_path)
    yield nodes
    for node in nodes.started:
        node.kill()


def test_ranks_on_two_nodes_give_the_answer_of_one_node(start_cluster, nodes):
    flags = [*FLAGS, ranks(4)]
    far = nodes.start(*flags, f"--model={CASES / 'llama3_sharded'}", "--node-rank=1", "--headless")
    wait_for(lambda: "waiting for rank 0" in far.log.read_text(), "the second node to start first")
    with (
        start_cluster(CASES / "llama3_sharded", workers=flags, decode=[nodes.flags]) as spread,
        start_cluster(CASES / "llama3_sharded", workers=flags, prefill=[]) as together,
    ):
        assert len(children_of(spread.decode[0].process.pid)) == len(children_of(far.process.pid)) == 1
        assert_same([ask(spread, request(seed)) for seed in range(4)], together)
    assert far.process.wait(30) == 0


def test_a_stray_connection_does_not_disturb_the_meeting_and_a_lost_leader_ends_a_node(nodes):
    leader = nodes.start(ranks(2))
    wait_for(lambda: "waiting on port" in leader.log.read_text())
    with socket.create_connection(("127.0.0.1", nodes.port)) as stray:
        stray.sendall(b"GET /health HTTP/1.1\r\nHost: test\r\n\r\n")
        far = nodes.start(ranks(2), "--node-rank=1")
        leader.wait_ready()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", nodes.port))
    leader.kill()
    assert far.process.wait(30) == 1 and "rank 0 is lost" in far.log.read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-num-seqs=7"], "rank 1 has --max-num-seqs 7 but rank 0 has --max-num-seqs 256"),
        (["--block-size=32"], "rank 1 has kv_blocks 32 tokens"),
        (["--load-format=auto"], "safetensors"),
    ],
)
def test_nodes_that_disagree_both_say_why(nodes, flags, message):
    for node in [nodes.start(ranks(2)), nodes.start(ranks(2), "--node-rank=1", *flags)]:
        assert node.process.wait(60) == 1 and message in node.log.read_text(), node.log.read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([ranks(4)], "cannot share its 2 attention heads evenly; this model allows 1, 2"),
        ([ranks(3)], "must be a multiple of --nnodes"),
        ([ranks(2), "--node-rank=2"], "must be below --nnodes"),
        ([ranks(2), "--headless"], "node 0 serves"),
        ([ranks(2), "--enable-expert-parallel"], "has no experts"),
        ([ranks(2), "--kv-transport=nccl"], "serves only workers of one rank"),
        ([ranks(2), "--master-addr=node-0.invalid"], "set --host 0.0.0.0"),
    ],
)
def test_bad_flags_are_explained(nodes, flags, message):
    node = nodes.start(*flags)
    assert node.process.wait(60) == 1 and message in node.log.read_text()


def test_more_ranks_than_gpus_are_refused(nodes, device):
    if device == "cpu":
        pytest.skip("a CPU takes any number of ranks")
    node = nodes.start("--nnodes=1", ranks(2), "--device=cuda", env={"CUDA_VISIBLE_DEVICES": "0"})
    assert node.process.wait(60) == 1 and "--tensor-parallel-size needs 2 GPUs" in node.log.read_text()
