"""The router's flags, start-up, overload and shutdown, on further routers in front of the shared workers."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest

from tests.e2e.cluster import Service, wait_for

GRPCURL = Path(sys.executable).with_name("grpcurl")
SHORT = {"prompt": "Hello", "max_tokens": 2, "temperature": 0}
ENDLESS = {"prompt": "Hello", "max_tokens": 4000, "ignore_eos": True, "stream": True}


class Router(Service):
    def get(self, route):
        return httpx.get(self.url + route, headers={"Authorization": "Bearer secret"})

    def complete(self, body):
        return httpx.post(f"{self.url}/v1/completions", json=body, timeout=120)

    def stream(self, body):
        return httpx.stream("POST", f"{self.url}/v1/completions", json=body, timeout=120)

    def grpcurl(self, method, body, *flags):
        command = [
            GRPCURL,
            "-plaintext",
            *flags,
            "-d",
            json.dumps(body),
            f"127.0.0.1:{self.ports['grpc_port']}",
            method,
        ]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120).stdout

    def wait_for_states(self, *states):
        wait_for(lambda: sorted(w["state"] for w in self.get("/status").json()["workers"]) == sorted(states))


@pytest.fixture
def workers(cluster):
    return ",".join(worker.address for worker in cluster.prefill + cluster.decode)


@pytest.fixture
def command(build_dir, cluster, workers):
    """Flags that follow replace these, apart from lists and --model, which grow."""

    def command(*flags, workers=workers, model=cluster.model):
        fixed = ["--model", model, "--port=0", "--grpc-port=0", "--worker-timeout-seconds=60"]
        return [build_dir / "bin" / "baton-router", *fixed, "--workers", workers, *map(str, flags)]

    return command


@pytest.fixture
def start_router(command, tmp_path):
    routers = []

    def start_router(*flags, states=("ready", "ready"), **options):
        routers.append(router := Router(command(*flags, **options), tmp_path / f"router{len(routers)}"))
        router.wait_ready().wait_for_states(*states)
        return router

    yield start_router
    assert [router.stop() for router in routers] == [0] * len(routers)


@pytest.fixture
def silent_port():
    """A port that is taken, and where nothing ever answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def events(lines):
    payloads = [line.removeprefix("data: ") for line in lines if line]
    assert payloads[-1] == "[DONE]"
    return [json.loads(payload) for payload in payloads[:-1]]


def test_start_up_errors_name_their_cause(command, silent_port, tmp_path):
    for arguments, causes in [
        (command("--port", silent_port), [str(silent_port), "--port"]),
        (command("--grpc-port", silent_port), [str(silent_port), "--grpc-port"]),
        (command(workers="no-port"), ["'no-port'", "host:port"]),
        (command("--disaggregation", "sometimes"), ["--disaggregation", "always"]),
        (command("--chat-template", "{% include 'other' %}"), ["include"]),
        (command("--tool-call-parser", "made_up"), ["--tool-call-parser", "hermes"]),
        (command(model=tmp_path), ["config.json"]),
    ]:
        result = subprocess.run(arguments, capture_output=True, text=True, timeout=60)
        assert result.returncode in (1, 2), result.stderr
        assert all(cause in result.stderr for cause in causes), result.stderr


def test_the_key_guards_both_protocols_but_not_the_probes(start_router):
    router = start_router("--api-key", "secret")
    for route in ("/v1/completions", "/v1/chat/completions", "/tokenize", "/detokenize"):
        assert httpx.post(router.url + route, json=SHORT).status_code == 401
    statuses = [httpx.get(router.url + route).status_code for route in ("/v1/models", "/status", "/health", "/metrics")]
    assert statuses == [401, 401, 200, 200]
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(base_url=f"{router.url}/v1", api_key="secre").completions.create(model="", **SHORT)
    assert openai.OpenAI(base_url=f"{router.url}/v1", api_key="secret").completions.create(model="", **SHORT).choices

    call = ("baton.v1.Inference/Generate", {"prompt": "Hello", "sampling": {"max_tokens": 1}})
    assert "Unauthenticated" in router.grpcurl(*call)
    assert "Unauthenticated" in router.grpcurl(*call, "-H", "authorization: Bearer wrong")
    assert "finish_reason" in router.grpcurl(*call, "-H", "authorization: Bearer secret")


def test_served_names_and_a_template_of_ones_own(start_router, cluster):
    template = "{{ greeting }} {{ messages[0].content }}{{ raise_exception('one turn') if messages[1] }}"
    router = start_router("--served-model-name", "small,tiny", "--chat-template", template)
    models = router.get("/v1/models").json()["data"]
    assert [(model["id"], model["root"]) for model in models] == [("small", cluster.model), ("tiny", cluster.model)]
    assert router.complete(SHORT | {"model": "tiny"}).json()["model"] == "small"
    assert router.complete(SHORT | {"model": cluster.model}).status_code == 404

    turn = {"role": "user", "content": "{{ 1 + 1 }}"}
    body = {"messages": [turn], "chat_template_kwargs": {"greeting": "Hi"}}
    tokens = httpx.post(f"{router.url}/tokenize", json=body).json()
    assert httpx.post(f"{router.url}/detokenize", json=tokens).json()["prompt"] == "Hi {{ 1 + 1 }}"
    refused = httpx.post(f"{router.url}/v1/chat/completions", json={"messages": [turn, turn]})
    assert refused.status_code == 400 and "one turn" in refused.text


@pytest.mark.parametrize(("mode", "expected"), [("auto", [False, True]), ("never", [False, False])])
def test_disaggregation_with_workers_given_by_name(start_router, workers, mode, expected):
    router = start_router("--disaggregation", mode, workers=workers.replace("127.0.0.1", "localhost"))
    replies = [router.complete(SHORT | {"prompt": [99] * length, "return_trace": True}) for length in (32, 33)]
    assert [reply.json()["trace"]["prefill_worker"] is not None for reply in replies] == expected


def test_with_no_worker_it_lives_but_is_not_healthy(start_router, silent_port):
    router = start_router(workers=f"127.0.0.1:{silent_port}", states=["connecting"])
    assert (router.get("/health").status_code, router.get("/live").status_code) == (503, 200)
    assert "NOT_SERVING" in router.grpcurl("grpc.health.v1.Health/Check", {})
    assert router.complete(SHORT | {"stream": True}).status_code == 503
    assert "Unavailable" in router.grpcurl("baton.v1.Inference/Generate", {"prompt": "Hello"})


def test_workers_of_another_model_are_ignored(start_router, cluster, default_model, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    shutil.copy(default_model / "config.json", other)
    router = start_router(model=other, states=["ignored", "ignored"])
    assert router.get("/health").status_code == 503
    assert f"it serves {cluster.model} but this router serves {other}" in router.log.read_text()


def test_a_copy_of_the_model_without_its_weights_is_the_same_model(start_router, default_model, tmp_path):
    copy = shutil.copytree(default_model, tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    router = start_router("--served-model-name", "first", "second", model=copy)
    assert [model["id"] for model in router.get("/v1/models").json()["data"]] == ["first", "second"]
    assert router.complete(SHORT).status_code == 200


def test_the_excess_gets_a_429_and_the_rest_the_same_answer(start_router):
    router = start_router("--max-queued-requests", 2)
    bodies = [SHORT | {"prompt": [99] * 200, "cache_salt": f"overload-{index}"} for index in range(12)]
    with ThreadPoolExecutor(len(bodies)) as pool, httpx.Client(base_url=router.url, timeout=120) as client:
        replies = list(pool.map(lambda body: client.post("/v1/completions", json=body), bodies))
    assert {reply.status_code for reply in replies} == {200, 429}
    assert len({reply.json()["choices"][0]["text"] for reply in replies if reply.is_success}) == 1
    for refused in (reply for reply in replies if not reply.is_success):
        assert refused.headers["Retry-After"] == "1" and "--max-queued-requests" in refused.text
    assert router.complete(SHORT).is_success


def test_a_model_with_no_tokenizer_serves_token_ids(start_cluster, default_model, tmp_path):
    config = json.loads((default_model / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 1, "vocab_size": 512}))
    with start_cluster(tmp_path, prefill=(), workers=["--load-format=dummy"]) as cluster:
        url = f"{cluster.url}/v1/completions"
        body = {"prompt": [5, 6], "max_tokens": 3, "ignore_eos": True, "return_token_ids": True, "logprobs": 0}
        chunks = events(httpx.post(url, json=body | {"stream": True}).text.splitlines())
        choices = [chunk["choices"][0] for chunk in chunks]
        assert all(choice["text"] == "" and choice["token_ids"] for choice in choices)
        assert sum(len(choice["token_ids"]) for choice in choices) == 3
        assert choices[0]["logprobs"]["tokens"] == [f"token_id:{token}" for token in choices[0]["token_ids"]]
        refused = httpx.post(url, json=SHORT)
        assert refused.status_code == 400 and "tokenizer.json" in refused.text


def test_a_frozen_worker_is_given_up_and_taken_back(start_cluster):
    with start_cluster(prefill=(), router=["--worker-timeout-seconds=3"]) as cluster:
        with httpx.stream("POST", f"{cluster.url}/v1/completions", json=ENDLESS, timeout=120) as stream:
            cluster.decode[0].freeze()
            error = events(stream.iter_lines())[-1]["error"]
        assert error["code"] == 503 and f"{cluster.decode[0].address} was lost" in error["message"]
        assert cluster.router.metrics()("baton_workers", state="lost") == 1

        cluster.decode[0].thaw()
        wait_for(lambda: httpx.get(f"{cluster.url}/health").is_success)
        assert httpx.post(f"{cluster.url}/v1/completions", json=SHORT, timeout=120).is_success
        assert cluster.router.metrics()("baton_workers") == 1
        cluster.wait_idle()


def test_sigterm_refuses_new_requests_and_finishes_the_others(start_router):
    router = start_router("--drain-timeout-seconds", 600)
    with router.stream(ENDLESS) as holder, router.stream(ENDLESS | {"max_tokens": 40}) as short:
        router.process.send_signal(signal.SIGTERM)
        wait_for(lambda: router.get("/health").status_code == 503)
        wait_for(lambda: router.complete(SHORT).status_code == 503)
        assert "NOT_SERVING" in router.grpcurl("grpc.health.v1.Health/Check", {})
        assert events(short.iter_lines())[-1]["choices"][0]["finish_reason"] == "length"
        assert holder.is_success and router.process.poll() is None
    assert router.process.wait(60) == 0


def test_requests_are_still_served_during_the_drain_delay(command, tmp_path):
    router = Router(command("--drain-delay-seconds", 600), tmp_path / "router")
    try:
        router.wait_ready().wait_for_states("ready", "ready")
        router.process.send_signal(signal.SIGTERM)
        wait_for(lambda: router.get("/health").status_code == 503)
        assert router.complete(SHORT).is_success
    finally:
        router.kill()


def test_a_stream_that_outlasts_the_drain_ends_with_an_error(start_router, cluster):
    router = start_router("--drain-timeout-seconds", 0)
    with router.stream(ENDLESS) as stream:
        router.process.send_signal(signal.SIGTERM)
        assert events(stream.iter_lines())[-1]["error"]["code"] == 503
    assert router.process.wait(60) == 0
    cluster.wait_idle()
