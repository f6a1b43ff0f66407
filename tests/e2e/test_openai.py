"""The HTTP API, through the unmodified openai client."""

import httpx
import openai
import pytest
from transformers import AutoTokenizer

STORY = "Once upon a time, there was a"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
IDS = {"return_token_ids": True}


@pytest.fixture(scope="module")
def client(cluster):
    with openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def complete(client, cluster):
    def complete(prompt=STORY, *, extra=None, **options):
        options = {"temperature": 0, "max_tokens": 8} | options
        return client.completions.create(model=cluster.model, prompt=prompt, extra_body=IDS | (extra or {}), **options)

    return complete


@pytest.fixture(scope="module")
def chat(client, cluster):
    def chat(messages=QUESTION, *, extra=None, **options):
        options = {"temperature": 0, "max_tokens": 8} | options
        return client.chat.completions.create(
            model=cluster.model, messages=messages, extra_body=IDS | (extra or {}), **options
        )

    return chat


@pytest.fixture(scope="module")
def tokenizer(default_model):
    return AutoTokenizer.from_pretrained(default_model)


@pytest.fixture(scope="module")
def story(complete):
    """The greedy continuation that other tests cut short."""
    return complete(max_tokens=12, logprobs=2).choices[0]


def joined(chunks, index=0):
    """One choice's text, token ids and finish reasons, from a completion's stream."""
    deltas = [choice for chunk in chunks for choice in chunk.choices if choice.index == index]
    return (
        "".join(delta.text for delta in deltas),
        [token for delta in deltas for token in delta.token_ids],
        [delta.finish_reason for delta in deltas if delta.finish_reason],
    )


def whole(choice):
    return choice.text, choice.token_ids, [choice.finish_reason]


def test_models(client, cluster):
    (model,) = client.models.list()
    assert (model.id, model.root) == (cluster.model, cluster.model)
    assert client.models.retrieve(cluster.model).max_model_len == model.max_model_len > 0


def test_completion_has_16_tokens_by_default(client, cluster, tokenizer):
    reply = client.completions.create(model=cluster.model, prompt=STORY, temperature=0, extra_body=IDS)
    (choice,) = reply.choices
    assert choice.prompt_token_ids == tokenizer.encode(STORY)
    assert choice.text == tokenizer.decode(choice.token_ids)
    assert choice.finish_reason == "length"
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(choice.prompt_token_ids), 16)


def test_chat_runs_until_the_model_ends_its_turn(chat, tokenizer):
    reply = chat(max_tokens=None, extra={"skip_special_tokens": False})
    (choice,) = reply.choices
    assert "Paris" in choice.message.content
    assert (choice.message.role, choice.finish_reason, choice.stop_reason) == ("assistant", "stop", None)
    assert reply.prompt_token_ids == tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_dict=False
    )
    assert choice.token_ids[-1] == tokenizer.eos_token_id
    assert choice.message.content == tokenizer.decode(choice.token_ids[:-1])

    longer = chat(max_tokens=len(choice.token_ids) + 1, extra={"ignore_eos": True}).choices[0]
    assert (longer.token_ids[:-1], longer.finish_reason) == (choice.token_ids, "length")
    held = chat(max_tokens=len(choice.token_ids), extra={"min_tokens": len(choice.token_ids)}).choices[0]
    assert tokenizer.eos_token_id not in held.token_ids


def test_chat_stream_equals_the_plain_reply(chat):
    options = {"logprobs": True, "top_logprobs": 2, "max_completion_tokens": 5}
    plain = chat(**options)
    *chunks, last = chat(stream=True, stream_options={"include_usage": True}, **options)
    deltas = [chunk.choices[0] for chunk in chunks]

    assert deltas[0].delta.role == "assistant"
    assert deltas[0].token_ids, "benchmarks stop their first-token clock at the first chunk"
    assert "".join(delta.delta.content for delta in deltas) == plain.choices[0].message.content
    logprobs = [entry for delta in deltas for entry in delta.logprobs.content]
    assert logprobs == plain.choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in logprobs).decode() == plain.choices[0].message.content
    assert [len(entry.top_logprobs) for entry in logprobs] == [2] * 5
    assert last.choices == []
    assert (last.usage.total_tokens, last.usage.completion_tokens) == (plain.usage.total_tokens, 5)


def test_typed_parts_and_template_options(chat, tokenizer):
    parts = [{"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "text", "text": "there"}]}]
    assert "Hi\nthere" in tokenizer.decode(chat(parts, max_tokens=1).prompt_token_ids)

    begun = [*QUESTION, {"role": "assistant", "content": "It is"}]
    reply = chat(begun, max_tokens=1, extra={"continue_final_message": True})
    assert reply.prompt_token_ids == tokenizer.apply_chat_template(
        begun, continue_final_message=True, return_dict=False
    )


def test_stream_equals_the_plain_reply_at_every_cut(complete, tokenizer):
    prompt = "🦩🦩🦩🦩🦩🦩"
    texts = []
    for max_tokens in range(1, 7):
        plain = complete(prompt, max_tokens=max_tokens).choices[0]
        assert joined(complete(prompt, max_tokens=max_tokens, stream=True)) == whole(plain)
        assert plain.text == tokenizer.decode(plain.token_ids)
        texts.append(plain.text)
    assert any(text.endswith("\ufffd") for text in texts), "no cut fell inside a character"


def test_a_stop_string_that_spans_tokens_never_shows(complete, story):
    tokens = story.logprobs.tokens
    stop = tokens[3][-1] + tokens[4] + tokens[5][0]
    before = story.text[: story.text.index(stop)]

    reply = complete(max_tokens=12, stop=["never said", stop])
    (choice,) = reply.choices
    assert whole(choice) == (before, story.token_ids[:6], ["stop"])
    assert (choice.stop_reason, reply.usage.completion_tokens) == (stop, 6)
    assert joined(complete(max_tokens=12, stop=stop, stream=True)) == whole(choice)

    kept = complete(max_tokens=12, stop=stop, extra={"include_stop_str_in_output": True})
    assert kept.choices[0].text == before + stop
    assert complete(max_tokens=5, stop=stop).choices[0].text == "".join(tokens[:5])
    assert complete(max_tokens=7, stop=stop, extra={"min_tokens": 6}).choices[0].finish_reason == "length"


def test_a_stop_token_is_counted_but_not_shown(complete, story):
    (choice,) = complete(extra={"stop_token_ids": [story.token_ids[2]]}).choices
    assert whole(choice) == ("".join(story.logprobs.tokens[:2]), story.token_ids[:3], ["stop"])
    assert choice.stop_reason == story.token_ids[2]


def test_a_stop_string_ends_only_its_own_choice(complete):
    options = {"n": 3, "temperature": 1, "seed": 11, "max_tokens": 10}
    free = complete(logprobs=0, **options).choices
    stop = "".join(free[0].logprobs.tokens[:3])
    stopped = complete(stop=stop, **options).choices
    assert whole(stopped[0]) == ("", free[0].token_ids[:3], ["stop"])
    assert [whole(choice) for choice in stopped[1:]] == [whole(choice) for choice in free[1:]]


def test_prompt_lists_number_their_choices(complete, tokenizer):
    prompts = [STORY, "The sea is"]
    options = {"n": 2, "temperature": 1, "seed": 3, "max_tokens": 4}
    reply = complete(prompts, **options)
    assert [choice.index for choice in reply.choices] == [0, 1, 2, 3]
    assert [whole(c) for c in reply.choices[2:]] == [whole(c) for c in complete(prompts[1], **options).choices]
    assert reply.usage.prompt_tokens == sum(len(tokenizer.encode(prompt)) for prompt in prompts)

    chunks = list(complete([tokenizer.encode(prompt) for prompt in prompts], stream=True, **options))
    assert [joined(chunks, index) for index in range(4)] == [whole(choice) for choice in reply.choices]


def test_requests_without_a_seed_differ(complete):
    first, second = (complete(temperature=5, max_tokens=4).choices[0].token_ids for _ in range(2))
    assert first != second


def test_echo_scores_a_prompt_as_lm_eval_asks(complete, story):
    tokens = story.prompt_token_ids + story.token_ids[:1]
    reply = complete(tokens, echo=True, logprobs=2, max_tokens=0)
    (choice,) = reply.choices
    assert choice.text == STORY + story.logprobs.tokens[0]
    assert reply.usage.completion_tokens == 0
    assert choice.logprobs.token_logprobs[0] is None
    assert len(choice.logprobs.token_logprobs) == len(tokens)
    assert choice.logprobs.top_logprobs[-1] == story.logprobs.top_logprobs[0]
    assert [choice.text[offset:].startswith(token) for offset, token in offsets(choice)] == [True] * len(tokens)

    by_id = complete(tokens, max_tokens=1, extra={"prompt_logprobs": 0}).choices[0].prompt_logprobs
    assert by_id[0] is None
    assert [entry[str(token)]["logprob"] for token, entry in zip(tokens[1:], by_id[1:], strict=True)] == (
        choice.logprobs.token_logprobs[1:]
    )


def offsets(choice):
    return zip(choice.logprobs.text_offset, choice.logprobs.tokens, strict=True)


def test_the_trace_and_usage_tell_a_transfer_from_a_cache_hit(complete, cluster):
    addresses = {worker["role"]: worker["address"] for worker in httpx.get(f"{cluster.url}/status").json()["workers"]}
    prompt = list(range(1000, 1070))
    extra = {"return_trace": True, "cache_salt": "trace"}

    cold = complete(prompt, max_tokens=3, extra=extra)
    assert cold.usage.prompt_tokens_details.cached_tokens == 0
    assert (cold.trace["prefill_worker"], cold.trace["decode_worker"]) == (addresses["prefill"], addresses["decode"])
    assert cold.trace["transfer"]["bytes"] > 0 and cold.trace["transfer"]["path"]

    *_, last = complete(prompt, max_tokens=3, extra=extra, stream=True)
    assert last.trace["cached_tokens"] == 64


def test_request_ids_come_back(client, cluster):
    request = {"model": cluster.model, "prompt": STORY, "max_tokens": 1}
    reply = client.completions.create(**request, extra_headers={"X-Request-Id": "mine-1"})
    assert (reply.id, reply._request_id) == ("cmpl-mine-1", "mine-1")
    with client.completions.create(**request, stream=True) as stream:
        assert next(stream).id == "cmpl-" + stream.response.headers["X-Request-Id"]


def test_tokenize_and_detokenize(cluster, tokenizer):
    def post(route, **body):
        return httpx.post(f"{cluster.url}/{route}", json=body).raise_for_status().json()

    text = "Grüße, 世界!<|im_end|>"
    reply = post("tokenize", prompt=text)
    assert (reply["tokens"], reply["count"]) == (tokenizer.encode(text), len(tokenizer.encode(text)))
    assert post("detokenize", tokens=reply["tokens"]) == {"prompt": text}
    assert post("tokenize", messages=QUESTION, tools=[{"type": "function"}])["tokens"] == (
        tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_dict=False)
    )


def test_probes(cluster):
    assert httpx.get(f"{cluster.url}/health").status_code == 200
    assert httpx.get(f"{cluster.url}/live").status_code == 200
    assert httpx.get(f"{cluster.url}/version").json()["version"][0].isdigit()


def test_a_client_that_leaves_frees_the_workers(complete, cluster):
    def generated():
        workers = httpx.get(f"{cluster.url}/status").json()["workers"]
        return sum(worker["computed_generated_tokens"] for worker in workers)

    before = generated()
    endless = {"max_tokens": 1500, "extra": {"ignore_eos": True}}
    with complete(stream=True, **endless) as stream:
        next(stream)
    with pytest.raises(openai.APITimeoutError):
        complete(timeout=0.3, **endless)
    cluster.wait_idle()
    assert generated() - before < 1000
