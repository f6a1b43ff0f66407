"""Bad input gets a message that names its cause, and leaves the cluster as it was."""

import json

import httpx
import pytest

GOOD = {"prompt": "Hello", "max_tokens": 1}
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def http(cluster):
    with httpx.Client(base_url=cluster.url, timeout=120) as client:
        yield client
        assert client.post("/v1/completions", json=GOOD).status_code == 200
    cluster.wait_idle()


def assert_error(response, status, cause):
    assert response.status_code == status, response.text
    assert response.headers["Content-Type"] == "application/json"
    error = json.loads(response.content.decode("utf-8"))["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert cause in error["message"]


@pytest.mark.parametrize("route", ["/v1/completions", "/v1/chat/completions", "/tokenize", "/detokenize"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "invalid JSON"),
        (b'{"prompt": "Hello"', "line 1, column 19"),
        (b'{"prompt": "\xff\xfe"}', "UTF-8"),
        (b'{"prompt": "\\ud800"}', "surrogate"),
        (b'{"temperature": 1e999}', "overflow"),
        (b"[" * 100_000, "nested"),
        (b"null", "must be an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_json(http, route, body, cause):
    assert_error(http.post(route, content=body), 400, cause)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": [5] * 9001}, "prompt has 9,001 tokens but --max-model-len"),
        ({"prompt": "x" * 8_000_000}, "--max-model-len"),
        ({"max_tokens": 2**31 - 1}, "max_tokens is 2,147,483,647"),
        ({"prompt": [1, 49152]}, "token id 49152"),
        ({"prompt": [[1], [-1]]}, "prompt[1]: prompt holds token id -1"),
        ({"prompt": ""}, "prompt is empty"),
        ({"prompt": []}, "prompt is empty"),
        ({"prompt": [[1]] * 2000}, "--max-queued-requests"),
        ({"stop_token_ids": [10**6]}, "stop_token_ids holds token id 1000000"),
        ({"logit_bias": {"1000000": 1}}, "logit_bias holds token id 1000000"),
        ({"temperature": -1}, "temperature is -1"),
        ({"top_p": 0}, "top_p is 0"),
        ({"n": 129}, "n is 129"),
        ({"min_tokens": 2}, "min_tokens is 2"),
        ({"max_tokens": "ten"}, "max_tokens is a string"),
        ({"suffix": "!"}, "suffix"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_completion(http, fields, cause, stream):
    assert_error(http.post("/v1/completions", json=GOOD | fields | {"stream": stream}), 400, cause)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": None}, "messages is missing"),
        ({"messages": [{"role": "user", "content": "word " * 9000}]}, "--max-model-len"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "image_url"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"response_format": {"type": "yaml"}}, "response_format"),
        ({"max_completion_tokens": 0}, "max_completion_tokens is 0"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs is 21"),
        ({"echo": True}, "echo"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_chat(http, fields, cause):
    assert_error(http.post("/v1/chat/completions", json={"messages": HELLO} | fields), 400, cause)


def test_unknown_things(http):
    assert_error(http.post("/v1/completions", json=GOOD | {"model": "gpt-4"}), 404, "'gpt-4'")
    assert_error(http.get("/v1/models/gpt-4"), 404, "'gpt-4'")
    assert_error(http.post("/chat/completions", json={}), 404, "/v1/chat/completions")
    assert_error(http.get("/v1/completions"), 405, "POST")
    assert_error(http.post("/detokenize", json={"tokens": [-1]}), 400, "token id -1")


def test_nulls_unknown_fields_and_a_byte_order_mark_are_fine(http):
    body = GOOD | {"temperature": None, "stop": None, "logprobs": None, "model": None, "made_up": {"a": 1}}
    assert http.post("/v1/completions", content=json.dumps(body).encode("utf-8-sig")).status_code == 200
