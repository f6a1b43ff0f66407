"""The gRPC API, through a client generated from the .proto file and through grpcurl."""

import json
import subprocess
import sys
from pathlib import Path

import grpc
import httpx
import pytest

from tests.e2e.cluster import wait_for
from tests.e2e.stubs import connect

GRPCURL = Path(sys.executable).with_name("grpcurl")
STORY = "Once upon a time, there was a"


@pytest.fixture(scope="module")
def generate(pb, cluster):
    with connect(cluster) as channel:

        def generate(*, metadata=(), timeout=120, **fields):
            return pb.Stub(channel).Generate(pb.GenerateRequest(**fields), metadata=metadata, timeout=timeout)

        yield generate


def grpcurl(address, *arguments, body=None, flags=()):
    data = [] if body is None else ["-d", json.dumps(body)]
    command = [GRPCURL, "-plaintext", *flags, *data, address, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def post(cluster, route, **body):
    return httpx.post(f"{cluster.url}/v1/{route}", json=body, timeout=120).raise_for_status().json()


def test_gives_what_http_gives(generate, cluster):
    sampling = {
        "temperature": 0.9,
        "top_k": 40,
        "top_p": 0.95,
        "min_p": 0.01,
        "repetition_penalty": 1.3,
        "frequency_penalty": 0.5,
        "presence_penalty": -0.5,
        "logit_bias": {260: 3.0},
        "seed": -7,
        "n": 2,
        "max_tokens": 8,
        "stop": [","],
        "logprobs": 2,
        "prompt_logprobs": 0,
    }
    replies = list(generate(prompt=STORY, sampling=sampling, return_prompt_token_ids=True))
    expected = post(cluster, "completions", prompt=STORY, return_token_ids=True, **sampling)

    for choice in expected["choices"]:
        own = [reply for reply in replies if reply.index == choice["index"]]
        assert "".join(reply.text for reply in own) == choice["text"]
        assert [token for reply in own for token in reply.token_ids] == choice["token_ids"]
        positions = [position for reply in own for position in reply.logprobs]
        assert [position.chosen.logprob for position in positions] == choice["logprobs"]["token_logprobs"]
        assert {len(position.top) for position in positions} == {2}
        assert [reply.finish_reason for reply in own] == [""] * (len(own) - 1) + [choice["finish_reason"]]
        assert (own[-1].stop_string or None) == choice["stop_reason"]

    first = expected["choices"][0]
    assert list(replies[0].prompt_token_ids) == first["prompt_token_ids"]
    assert [position.chosen.logprob for position in replies[0].prompt_logprobs] == [
        entry["logprob"] for position in first["prompt_logprobs"][1:] for entry in position.values()
    ]
    assert [reply.HasField("usage") for reply in replies] == [False] * (len(replies) - 1) + [True]
    assert replies[-1].usage.total_tokens == expected["usage"]["total_tokens"]


def test_chat_has_no_default_limit_and_equals_its_token_ids(generate, cluster):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    replies = list(generate(messages=messages, sampling={"temperature": 0}, return_trace=True))
    expected = post(cluster, "chat/completions", messages=messages, temperature=0, return_token_ids=True)
    assert "".join(reply.text for reply in replies) == expected["choices"][0]["message"]["content"]
    assert replies[-1].finish_reason == "stop"
    assert replies[-1].trace.transfer.bytes > 0

    by_ids = generate(prompt_token_ids=expected["prompt_token_ids"], sampling={"temperature": 0})
    assert [token for reply in by_ids for token in reply.token_ids] == expected["choices"][0]["token_ids"]


def test_the_request_id_comes_back(generate):
    call = generate(prompt=STORY, sampling={"max_tokens": 1}, metadata=[("x-request-id", "mine-2")])
    assert len(list(call)) == 1
    assert ("x-request-id", "mine-2") in call.initial_metadata()


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({}, "INVALID_ARGUMENT", "exactly one of"),
        ({"prompt": "a", "prompt_token_ids": [1]}, "INVALID_ARGUMENT", "exactly one of"),
        ({"prompt_token_ids": [1, 10**6]}, "INVALID_ARGUMENT", "token id 1000000"),
        ({"prompt": "word " * 9000}, "INVALID_ARGUMENT", "--max-model-len"),
        ({"prompt": "a", "sampling": {"max_tokens": 0}}, "INVALID_ARGUMENT", "max_tokens is 0"),
        ({"prompt": "a", "sampling": {"temperature": float("nan")}}, "INVALID_ARGUMENT", "temperature is nan"),
        ({"prompt": "a", "sampling": {"n": 2**31 - 1}}, "INVALID_ARGUMENT", "n is 2147483647"),
        ({"messages": [{"content": "a"}]}, "INVALID_ARGUMENT", "messages[0].role"),
        ({"prompt": "a", "model": "other"}, "NOT_FOUND", "'other'"),
    ],
)
def test_bad_input_is_named(generate, fields, code, cause):
    with pytest.raises(grpc.RpcError) as error:
        list(generate(**fields))
    assert error.value.code().name == code
    assert cause in error.value.details()


def test_a_cancel_or_a_deadline_frees_the_workers(generate, cluster):
    def generated():
        workers = httpx.get(f"{cluster.url}/status").json()["workers"]
        return sum(worker["computed_generated_tokens"] for worker in workers)

    before = generated()
    endless = {"prompt": STORY, "sampling": {"max_tokens": 1500, "ignore_eos": True}}
    call = generate(**endless)
    next(call)
    call.cancel()
    for timeout in (0.001, 0.003, 0.01, 0.3):
        with pytest.raises(grpc.RpcError) as error:
            list(generate(timeout=timeout, **endless))
        assert error.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    cluster.wait_idle()
    assert generated() - before < 1000


def test_a_client_that_stops_reading_is_cut_off(pb, start_cluster, default_model, tmp_path):
    tiny = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "vocab_size": 64}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 64}
    config = json.loads((default_model / "config.json").read_text()) | tiny | heads
    (tmp_path / "config.json").write_text(json.dumps(config))
    flood = {"n": 128, "logprobs": 20, "max_tokens": 2000, "ignore_eos": True}
    options = [("grpc.enable_http_proxy", 0), ("grpc.http2.bdp_probe", 0)]
    with (
        start_cluster(tmp_path, prefill=(), workers=["--load-format=dummy", "--kv-cache-tokens=300000"]) as cluster,
        grpc.insecure_channel(cluster.grpc_address, options) as channel,
    ):
        call = pb.Stub(channel).Generate(pb.GenerateRequest(prompt_token_ids=[5], sampling=flood))
        wait_for(lambda: cluster.router.metrics()("baton_requests_total", code="499") == 1)
        cluster.wait_idle()
        with pytest.raises(grpc.RpcError) as error:
            list(call)
        assert error.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_grpcurl_finds_its_way_by_reflection(cluster):
    assert "baton.v1.Inference" in grpcurl(cluster.grpc_address, "list").stdout
    body = {"prompt": "Hello", "sampling": {"temperature": 0, "max_tokens": 8}}
    result = grpcurl(cluster.grpc_address, "baton.v1.Inference/Generate", body=body)
    assert result.returncode == 0, result.stderr
    replies = json.loads("[" + result.stdout.replace("}\n{", "},{") + "]")
    expected = post(cluster, "completions", prompt="Hello", temperature=0, max_tokens=8)
    assert "".join(reply.get("text", "") for reply in replies) == expected["choices"][0]["text"]
    assert replies[-1]["usage"]["completion_tokens"] == 8


@pytest.mark.parametrize("service", ["", "baton.v1.Inference"])
def test_health(cluster, service):
    result = grpcurl(cluster.grpc_address, "grpc.health.v1.Health/Check", body={"service": service})
    assert json.loads(result.stdout) == {"status": "SERVING"}
