"""vllm.grpc.engine.VllmEngine, through a client generated from the schema that smg-grpc-proto publishes."""

import json
import re
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pb2
from grpc_tools import protoc

from tests.e2e.cluster import HTTP, wait_for
from tests.e2e.stubs import connect, generate_client

KEY = [("authorization", "Bearer secret")]
PROMPT = [504, 3575, 282, 4649, 314]


@pytest.fixture(scope="module")
def smg(wheel, tmp_path_factory):
    out = tmp_path_factory.mktemp("smg")
    wheel("smg_grpc_proto").extractall(out)
    return generate_client(out / "smg_grpc_proto/proto", ["vllm_engine.proto", "common.proto"], "VllmEngine", out)


@pytest.fixture(scope="module")
def stub(smg, cluster):
    with connect(cluster) as channel:
        yield smg.Stub(channel)


@pytest.fixture(scope="module")
def generate(smg, stub):
    def generate(params, **fields):
        fields = fields if "text" in fields else {"tokenized": {"input_ids": PROMPT}} | fields
        return stub.Generate(smg.GenerateRequest(sampling_params=params, **fields), timeout=120)

    return generate


def test_every_declared_field_and_method_is_the_published_one(smg, tmp_path):
    include = Path(__file__).resolve().parents[2] / "proto"
    assert protoc.main(["protoc", f"-I{include}", f"-o{tmp_path}/ours", "vllm/vllm_engine.proto"]) == 0
    (ours,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "ours").read_bytes()).file
    theirs = descriptor_pb2.FileDescriptorProto.FromString(smg.DESCRIPTOR.serialized_pb)
    published = {(message.name, field.name): field for message in theirs.message_type for field in message.field}
    for message in ours.message_type:
        for field in message.field:
            other = published[message.name, field.name]
            for part in ["number", "type", "label", "proto3_optional"]:
                assert getattr(field, part) == getattr(other, part), (message.name, field.name)
            assert field.type_name == other.type_name or field.type_name.endswith(".Unsupported")
    assert [method for method in ours.service[0].method if method not in theirs.service[0].method] == []


@pytest.mark.parametrize("stream", [False, True])
def test_gives_what_http_gives(generate, cluster, stream):
    params = {
        "temperature": 0.9,
        "top_k": 20,
        "seed": 3,
        "n": 2,
        "max_tokens": 8,
        "stop": [","],
        "logprobs": 2,
        "prompt_logprobs": 1,
    }
    replies = list(generate(params, stream=stream))
    body = params | {"prompt": PROMPT, "return_token_ids": True}
    for choice in HTTP.post(f"{cluster.url}/v1/completions", json=body).json()["choices"]:
        (whole,) = [r.complete for r in replies if r.HasField("complete") and r.complete.index == choice["index"]]
        assert list(whole.output_ids) == list(whole.output_logprobs.token_ids) == choice["token_ids"]
        assert list(whole.output_logprobs.token_logprobs) == choice["logprobs"]["token_logprobs"]
        assert {len(top.values) for top in whole.output_logprobs.top_logprobs} == {2}
        assert (whole.finish_reason, whole.matched_stop_str or None) == (choice["finish_reason"], choice["stop_reason"])
        assert (whole.prompt_tokens, whole.completion_tokens) == (len(PROMPT), len(choice["token_ids"]))
        scores = [entry.value if entry.HasField("value") else None for entry in whole.input_logprobs.token_logprobs]
        assert scores == [
            entry and entry[str(token)]["logprob"]
            for token, entry in zip(PROMPT, choice["prompt_logprobs"], strict=True)
        ]
        chunks = [r.chunk for r in replies if r.HasField("chunk") and r.chunk.index == choice["index"]]
        assert [token for chunk in chunks for token in chunk.token_ids] == (choice["token_ids"] if stream else [])


def test_text_and_constraints(generate, cluster):
    for params, pattern in [
        ({"choice": {"choices": ["Paris"]}}, "Paris"),
        ({"regex": "[0-9]{2}"}, r"\d\d"),
        ({"json_schema": '{"type": "null"}'}, "null"),
    ]:
        (reply,) = generate(params, text="The capital of France is")
        tokens = list(reply.complete.output_ids)[:-1]
        assert re.fullmatch(pattern, HTTP.post(f"{cluster.url}/detokenize", json={"tokens": tokens}).json()["prompt"])


def test_abort_ends_a_stream_and_loads_follow_it(generate, smg, stub, cluster):
    def load():
        return stub.GetLoads(smg.GetLoadsRequest()).loads[0]

    call = generate({"ignore_eos": True, "n": 2, "max_tokens": 3000}, request_id="mine", stream=True)
    replies = [next(call)]
    stub.Abort(smg.AbortRequest(request_ids=["other", ""]))
    wait_for(lambda: load().num_used_tokens > 0)
    assert (load().num_running_reqs, load().max_total_num_tokens) == (1, 8192)
    assert stub.GetServerInfo(smg.GetServerInfoRequest()).active_requests == 1

    stub.Abort(smg.AbortRequest(request_ids=["mine"]))
    replies += call
    assert [(r.complete.index, r.complete.finish_reason) for r in replies[-2:]] == [(0, "abort"), (1, "abort")]
    assert list(replies[-2].complete.output_ids) == [
        t for r in replies if r.chunk.index == 0 for t in r.chunk.token_ids
    ]
    cluster.wait_idle()
    assert load().num_total_reqs == 0


def test_information(smg, stub, cluster, default_model):
    config = json.loads((default_model / "config.json").read_text())
    info = stub.GetModelInfo(smg.GetModelInfoRequest())
    assert (info.model_path, info.is_generation, info.max_context_length) == (cluster.model, True, 8192)
    assert (info.vocab_size, info.model_type, info.architectures) == (
        config["vocab_size"],
        "llama",
        config["architectures"],
    )
    assert config["eos_token_id"] in info.eos_token_ids
    assert json.loads(info.default_sampling_params_json) == {}
    assert stub.HealthCheck(smg.HealthCheckRequest()).healthy


def code_of(call):
    with pytest.raises(grpc.RpcError) as failure:
        call()
    return failure.value.code()


def test_what_does_not_apply(generate, smg, stub):
    assert code_of(lambda: stub.Embed(smg.EmbedRequest())) == grpc.StatusCode.UNIMPLEMENTED
    assert code_of(lambda: stub.FlushCache(smg.common__pb2.FlushCacheRequest())) == grpc.StatusCode.UNIMPLEMENTED
    for params, fields in [
        ({}, {"mm_inputs": {"mm_hashes": ["a"]}}),
        ({}, {"kv_transfer_params_json": "{}"}),
        ({}, {"tokenized": {"input_ids": [2**32 - 1]}}),
        ({}, {"tokenized": {}}),
        ({"n": 2**32 - 1}, {}),
        ({"structural_tag": "{}"}, {}),
    ]:
        assert code_of(generate(params, **fields).__next__) == grpc.StatusCode.INVALID_ARGUMENT


def test_all_but_the_health_check_need_the_key(smg, scripted):
    with connect(scripted) as channel:
        stub = smg.Stub(channel)
        assert stub.HealthCheck(smg.HealthCheckRequest()).healthy
        assert code_of(stub.Generate(smg.GenerateRequest(text="a")).__next__) == grpc.StatusCode.UNAUTHENTICATED
        for name in ["Abort", "GetModelInfo", "GetServerInfo", "GetLoads"]:
            method, request = getattr(stub, name), getattr(smg, f"{name}Request")()
            assert code_of(method.future(request).result) == grpc.StatusCode.UNAUTHENTICATED
            method(request, metadata=KEY)
