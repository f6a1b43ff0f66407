"""LoRA adapters on real processes. tests/unit/model compares their logits with PEFT's."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.bench.random_adapter import write_adapter
from tests.e2e.cluster import HTTP, wait_for
from tests.e2e.stubs import connect
from tests.e2e.traffic import TINY_CONFIG, Traffic, ask, assert_same, new_request

RANKS = {"a": 16, "b": 5, "c": 24}
UPDATES = "--allow-runtime-lora-updating"


@pytest.fixture(scope="module")
def adapters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    return {name: write_adapter(folder / name, TINY_CONFIG, rank, seed=rank) for name, rank in RANKS.items()}


@pytest.fixture(scope="module")
def modules(adapters):
    return lambda names: ["--lora-modules", *(f"{name}={adapters[name]}" for name in names)]


@pytest.fixture(scope="module")
def alone(start_tiny, modules):
    """Has its adapters in other slots than the clusters that are compared with it, and of another size."""
    flags = ["--no-enable-prefix-caching", "--enable-lora", "--max-lora-rank=64", *modules("cba")]
    with start_tiny(*flags, prefill=[]) as cluster:
        yield cluster


def update(cluster, action, name, path=None, **fields):
    body = {"lora_name": name, "lora_path": path and str(path), **fields}
    return HTTP.post(f"{cluster.url}/v1/{action}_lora_adapter", json=body)


def refusal(response):
    return response.status_code, response.json()["error"]["message"]


def listed(cluster):
    return [model["id"] for model in HTTP.get(f"{cluster.url}/v1/models").json()["data"][1:]]


def held_back(pool, cluster, worker, body):
    """Sends a request, and returns once it is waiting at the worker, which is then frozen."""
    worker.freeze()
    reply = pool.submit(ask, cluster, body)
    wait_for(lambda: cluster.router.metrics()("vllm:num_requests_waiting") == 1)
    return reply


def test_a_batch_of_several_adapters_survives_preemption_and_deaths(start_tiny, modules, alone, calm):
    with start_tiny(*modules("abc"), prefill=[[], []], decode=[[], []]) as cluster:
        with Traffic(cluster, clients=16) as traffic:
            for victim, survivor in [cluster.prefill, cluster.decode]:
                victim.freeze()
                survivor.freeze()
                for name in [*RANKS, None] * 4:
                    traffic.send(new_request(model=name))
                wait_for(lambda: cluster.router.metrics()("vllm:num_requests_waiting") == traffic.clients)
                victim.kill()
                survivor.thaw()
                traffic.wait_until_at_most(0)
            for name in RANKS:
                traffic.send(new_request(20, model=name, n=3, max_tokens=200))
        cluster.wait_idle()
        assert cluster.router.metrics()("baton_migrations_total") > 0
        assert cluster.decode[1].metrics()("baton_preemptions_total") > 0
        assert cluster.decode[1].metrics()("baton_kv_transfer_bytes_total") > 0
    assert_same(traffic.replies, alone)
    assert_same([reply for reply in traffic.replies if reply.body["model"] is None], calm)


def test_adapters_share_no_cache_unless_their_weights_are_equal(start_tiny, modules, adapters):
    twin = json.dumps({"name": "twin", "path": str(adapters["a"])})
    body = new_request(65)
    with start_tiny(*modules("ab"), twin) as cluster:
        first, again = ([ask(cluster, body | {"model": name}) for name in (None, "a", "b")] for _ in range(2))
        assert [reply.trace["cached_tokens"] for reply in first + again] == [0, 0, 0, 64, 64, 64]
        assert [reply.choices for reply in first] == [reply.choices for reply in again]
        assert len({reply.choices[0]["tokens"][0] for reply in first}) == 3
        same = ask(cluster, body | {"model": "twin"})
        assert (same.trace["cached_tokens"], same.choices) == (64, first[1].choices)


def test_requests_go_to_the_workers_that_have_their_adapter(start_tiny, modules, alone):
    with start_tiny(prefill=[modules("ac")], decode=[modules("a"), modules("b")]) as cluster:
        assert listed(cluster) == ["a", "b"]
        replies = [ask(cluster, new_request(50, model=name)) for name in "aabb"]
        routes = [(reply.trace["prefill_worker"], reply.trace["decode_worker"]) for reply in replies]
        [prefill], [first, second] = cluster.prefill, cluster.decode
        assert routes == [(prefill.address, first.address)] * 2 + [(None, second.address)] * 2

        with ThreadPoolExecutor(1) as pool:
            orphan = held_back(pool, cluster, second, new_request(model="b"))
            assert cluster.router.metrics()("vllm:lora_requests_info", waiting_lora_adapters="b", max_lora="1") > 0
            second.kill()
        assert orphan.result().status == 503
        for name in "bc":
            reply = ask(cluster, new_request(model=name))
            assert reply.status == 503 and "no ready decode worker has this LoRA adapter" in reply.error
        assert ask(cluster, new_request(model="d")).status == 404
    assert_same(replies, alone)
    assert " lora=b " in cluster.router.log.read_text()


def test_every_protocol_takes_an_adapters_name(start_cluster, scripted_model, pb, tmp_path):
    config = json.loads((scripted_model / "config.json").read_text())
    adapter = write_adapter(tmp_path / "adapter", config, rank=8, seed=1)
    with start_cluster(scripted_model, workers=["--threads=1", f"--lora-modules=org/tuned={adapter}"]) as cluster:
        client = openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="none")
        card = client.models.retrieve("org/tuned")
        assert (card.root, card.parent) == (str(adapter), str(scripted_model))

        body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3, "temperature": 0}
        scored = body | {"logprobs": True, "top_logprobs": 2}
        base, tuned = (client.chat.completions.create(model=m, **scored) for m in (card.parent, card.id))
        assert (base.model, tuned.model) == (card.parent, card.id)
        assert base.choices[0].logprobs != tuned.choices[0].logprobs
        assert {chunk.model for chunk in client.chat.completions.create(model=card.id, stream=True, **body)} == {
            card.id
        }
        assert client.responses.create(model=card.id, input="Hi", max_output_tokens=3).model == card.id
        assert HTTP.post(f"{cluster.url}/v1/messages", json=body | {"model": card.id}).json()["model"] == card.id
        assert HTTP.post(f"{cluster.url}/tokenize", json={"model": card.id, "prompt": "Hi"}).json()["count"] == 2
        with connect(cluster) as channel:
            assert list(pb.Stub(channel).Generate(pb.GenerateRequest(model=card.id, prompt="Hi"), timeout=120))
    assert [line for line in cluster.router.log.read_text().splitlines() if "Generate" in line and "lora=org" in line]


def test_loading_and_unloading_at_run_time(start_tiny, adapters, alone):
    with start_tiny("--enable-lora", "--max-loras=2", decode=[[], []], router=[UPDATES]) as cluster:
        for name in "aab":
            assert update(cluster, "load", name, adapters[name]).status_code == 200
        assert listed(cluster) == ["a", "b"]
        replies = [ask(cluster, new_request(50, model=name)) for name in "ab"]
        assert all(reply.trace["prefill_worker"] for reply in replies)

        # A worker that comes back is given what the others have.
        restarted, other = cluster.decode
        restarted.kill()
        cluster.wait_state(restarted, "lost")
        restarted.restart()
        cluster.wait_state(restarted, "ready")
        wait_for(lambda: list(cluster.status_of(restarted)["lora_adapters"]) == ["a", "b"])
        other.kill()
        replies.append(ask(cluster, new_request(model="b")))

        # The name goes to other weights, in the slot that is free, and finds none of its old blocks.
        assert update(cluster, "unload", "b").status_code == 200
        assert refusal(update(cluster, "unload", "b"))[0] == 404
        assert "set load_inplace" in refusal(update(cluster, "load", "a", adapters["b"]))[1]
        assert update(cluster, "load", "a", adapters["b"], load_inplace=True).status_code == 200
        replaced = ask(cluster, replies[0].body)
        assert replaced.trace["cached_tokens"] == 0
        replaced.body = replaced.body | {"model": "b"}
        assert listed(cluster) == ["a"]
    assert_same([*replies, replaced], alone)


def test_a_request_finishes_with_an_adapter_that_is_unloaded(start_tiny, adapters, modules, alone):
    flags = ["--enable-lora", "--max-loras=1", *modules("a")]
    with start_tiny(*flags, router=[UPDATES]) as cluster, ThreadPoolExecutor(3) as pool:
        [prefill], [decode] = cluster.prefill, cluster.decode
        reply = held_back(pool, cluster, prefill, new_request(50, model="a"))
        wait_for(lambda: decode.metrics()("baton_sequences") == 1)
        unloaded = pool.submit(update, cluster, "unload", "a")
        wait_for(lambda: not listed(cluster))
        too_soon = pool.submit(update, cluster, "load", "b", adapters["b"])
        wait_for(lambda: "all 1 slots are taken" in decode.log.read_text())
        prefill.thaw()
        assert unloaded.result().status_code == 200
        assert refusal(too_soon.result())[0] == 400
        assert_same([reply.result()], alone)
        cluster.wait_idle()
        assert update(cluster, "load", "b", adapters["b"]).status_code == 200
        assert_same([ask(cluster, new_request(model="b"))], alone)


def test_a_bad_order_is_explained_and_changes_nothing(start_tiny, adapters, alone, calm, tmp_path):
    foreign = write_adapter(tmp_path / "foreign", TINY_CONFIG | {"intermediate_size": 64}, rank=4, seed=1)
    with start_tiny("--enable-lora", prefill=[], router=[UPDATES]) as cluster:
        for name, path, status, message in [
            ("x", tmp_path / "absent", 404, "absent does not exist"),
            ("x", tmp_path, 404, "adapter_config.json"),
            ("x", foreign, 400, "was it made for another model?"),
            ("x", adapters["c"], 400, "it has rank 24 but --max-lora-rank is 16"),
            ("x", None, 400, "lora_path"),
            ("x\ny", adapters["a"], 400, "printable"),
            (cluster.model, adapters["a"], 400, "is a model's name"),
        ]:
            code, text = refusal(update(cluster, "load", name, path))
            assert code == status and message in text, text
        assert listed(cluster) == []
        assert_same([ask(cluster, new_request())], calm)
    assert UPDATES in refusal(update(alone, "unload", "a"))[1]
    with start_tiny(prefill=[], router=[UPDATES]) as cluster:
        assert "--enable-lora" in refusal(update(cluster, "load", "a", adapters["a"]))[1]


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_bad_flag_stops_the_start(build_dir, calm, adapters):
    good = f"a={adapters['a']}"
    for values, message in [
        (["a"], "needs NAME=PATH"),
        ([good, good], "'a' twice"),
        (["a=/absent/a"], "does not exist"),
    ]:
        command = [
            build_dir / "bin/baton-decode",
            "--model",
            calm.model,
            "--load-format=dummy",
            "--lora-modules",
            *values,
        ]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == 1 and message in result.stderr, result.stderr
