"""/v1/responses and /v1/messages, through the openai and anthropic clients."""

import json

import anthropic
import jsonschema
import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests.e2e.cluster import HTTP, wait_for
from tests.e2e.scripted_model import CALLS, CONTENT, REASONING, SCHEMAS, TOOLS

ASK = [{"role": "user", "content": "Weather?"}]
FUNCTIONS = [tool["function"] for tool in TOOLS]
RESPONSES_TOOLS = [{"type": "function", **function, "strict": False} for function in FUNCTIONS]
MESSAGES_TOOLS = [
    {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in FUNCTIONS
]


def respond(cluster, stream=False, **body):
    """Every event and reply must also pass the client's own types, which it does not check itself."""
    responses = openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="secret", max_retries=0).responses
    body = {"model": "scripted", "input": ASK, "temperature": 0} | body
    if not stream:
        return Response.model_validate(responses.create(**body).to_dict())
    events = list(responses.create(stream=True, **body))
    for event in events:
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    assert [event.sequence_number for event in events] == list(range(len(events)))
    whole = events[-1].response
    assert [event.item for event in events if event.type == "response.output_item.done"] == whole.output
    for index, item in enumerate(whole.output):
        deltas = "".join(e.delta for e in events if e.type.endswith(".delta") and e.output_index == index)
        assert deltas == (item.arguments if item.type == "function_call" else item.content[0].text)
    return whole


def message(cluster, stream=False, key="secret", **body):
    messages = anthropic.Anthropic(base_url=cluster.url, api_key=key, max_retries=0).messages
    body = {"model": "scripted", "messages": ASK, "max_tokens": 200, "extra_body": {"temperature": 0}} | body
    if not stream:
        return anthropic.types.Message.model_validate(messages.create(**body).to_dict())
    with messages.stream(**body) as events:
        return events.get_final_message()


@pytest.mark.parametrize("stream", [False, True])
def test_a_round_trip_of_responses(scripted, stream):
    first = respond(scripted, stream, tools=RESPONSES_TOOLS)
    reasoning, _, *calls = first.output
    assert (reasoning.content[0].text, first.output_text, first.status) == (REASONING, CONTENT, "completed")
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    assert (first.usage.output_tokens, first.usage.output_tokens_details.reasoning_tokens) == (13, 4)

    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "21"} for call in calls]
    second = respond(scripted, stream, tools=RESPONSES_TOOLS, input=[*ASK, *first.output, *results])
    assert second.output_text == "It is sunny."


@pytest.mark.parametrize("stream", [False, True])
def test_a_round_trip_of_messages(scripted, stream):
    first = message(scripted, stream, tools=MESSAGES_TOOLS)
    thinking, text, *calls = first.content
    assert (thinking.thinking, text.text, first.stop_reason) == (REASONING, CONTENT, "tool_use")
    assert [(call.name, call.input) for call in calls] == CALLS
    assert first.usage.output_tokens == 13

    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "21"} for call in calls]
    turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    second = message(scripted, stream, tools=MESSAGES_TOOLS, messages=[*ASK, *turns])
    assert ([block.text for block in second.content], second.stop_reason) == (["It is sunny."], "end_turn")


def test_the_stream_helper_of_responses(scripted):
    client = openai.OpenAI(base_url=f"{scripted.url}/v1", api_key="secret")
    with client.responses.stream(model="scripted", input="Hi", temperature=0) as events:
        snapshots = [event.snapshot for event in events if event.type == "response.output_text.delta"]
        assert snapshots[-1] == events.get_final_response().output_text == "Hello there."


def test_equivalent_conversations_render_to_identical_tokens(start_cluster, scripted_model, wheel, tmp_path):
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Lagos"}'}}
    user = {"role": "user", "content": "And {{ 7 * 7 }}?"}
    bodies = {
        "chat/completions": {
            "tools": TOOLS,
            "messages": [
                {"role": "system", "content": "Be brief."},
                *ASK,
                {"role": "assistant", "reasoning": "Hm.", "content": "", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "c1", "content": "30"},
                user,
            ],
        },
        "responses": {
            "tools": RESPONSES_TOOLS,
            "instructions": "Be brief.",
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "Weather?"}]},
                {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
                {"type": "function_call", "call_id": "c1", **call["function"]},
                {"type": "function_call_output", "call_id": "c1", "output": "30"},
                user,
            ],
        },
        "messages": {
            "tools": MESSAGES_TOOLS,
            "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
            "messages": [
                *ASK,
                {
                    "role": "assistant",
                    "content": [
                        {"type": "thinking", "thinking": "Hm.", "signature": ""},
                        {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Lagos"}},
                    ],
                },
                {
                    "role": "user",
                    "content": [
                        {"type": "tool_result", "tool_use_id": "c1", "content": "30"},
                        {"type": "text", "text": user["content"]},
                    ],
                },
            ],
        },
    }
    for name in ["qwen3", "gptoss", "llama3_1"]:
        template = tmp_path / f"{name}.jinja"
        template.write_bytes(wheel("trl").read(f"trl/chat_templates/{name}.jinja"))
        router = [f"--chat-template={template}", "--enable-log-requests", "--log-format=json"]
        with start_cluster(scripted_model, prefill=[], router=router) as cluster:
            for route, body in bodies.items():
                limit = {"max_tokens": 1, "max_output_tokens": 1}
                HTTP.post(f"{cluster.url}/v1/{route}", json=body | limit).raise_for_status()
            count = HTTP.post(f"{cluster.url}/v1/messages/count_tokens", json=bodies["messages"]).json()
        lines = [line for line in map(json.loads, cluster.router.log.read_text().splitlines()) if "prompt" in line]
        assert len(lines) == 3
        ((prompt, length),) = {(line["prompt"], line["prompt_tokens"]) for line in lines}
        assert "Lagos" in prompt and "{{ 7 * 7 }}" in prompt
        assert count == {"input_tokens": length}


@pytest.mark.parametrize("stream", [False, True])
def test_how_replies_end(scripted, stream):
    cut = respond(scripted, stream, max_output_tokens=1)
    assert (cut.status, cut.incomplete_details.reason, cut.output[0].status) == (
        "incomplete",
        "max_output_tokens",
        "incomplete",
    )
    assert message(scripted, stream, max_tokens=1).stop_reason == "max_tokens"
    stopped = message(scripted, stream, stop_sequences=[" the"])
    assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == ("Hello", "stop_sequence", " the")


def test_forced_calls_and_schemas(scripted):
    call = respond(scripted, tools=RESPONSES_TOOLS, tool_choice={"type": "function", "name": "weather"}).output[-1]
    jsonschema.validate(json.loads(call.arguments), SCHEMAS["weather"])
    use = message(
        scripted, tools=MESSAGES_TOOLS, tool_choice={"type": "any", "disable_parallel_tool_use": True}
    ).content[-1]
    jsonschema.validate(use.input, SCHEMAS[use.name])

    form = {"type": "json_schema", "schema": SCHEMAS["weather"]}
    jsonschema.validate(
        json.loads(respond(scripted, text={"format": form | {"name": "w"}}).output_text), SCHEMAS["weather"]
    )
    jsonschema.validate(
        json.loads(message(scripted, output_config={"format": form}).content[-1].text), SCHEMAS["weather"]
    )


def test_thinking_and_a_prefilled_answer(scripted):
    assert message(scripted, thinking={"type": "enabled", "budget_tokens": 1024}).content[0].thinking == REASONING
    assert message(scripted, messages=[*ASK, {"role": "assistant", "content": "It is"}]).content[0].text == " sunny."


def test_errors_have_each_client_s_form(scripted):
    with pytest.raises(anthropic.AuthenticationError) as refusal:
        message(scripted, key="wrong")
    assert refusal.value.body == {
        "type": "error",
        "error": {"type": "authentication_error", "message": "the API key is wrong"},
    }
    with pytest.raises(anthropic.NotFoundError):
        message(scripted, model="other")
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].content\[0\].type is 'image'"):
        message(scripted, messages=[{"role": "user", "content": [{"type": "image"}]}])
    for body, cause in [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "item_reference"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
    ]:
        with pytest.raises(openai.BadRequestError, match=cause):
            respond(scripted, **body)


def test_a_stream_that_fails_says_so(start_cluster, scripted_model):
    with start_cluster(scripted_model, prefill=[], workers=["--kv-cache-tokens=200000"]) as cluster:
        body = {"model": cluster.model, "extra_body": {"ignore_eos": True}, "stream": True}
        responses = openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="none").responses.create(input="Hi", **body)
        messages = anthropic.Anthropic(base_url=cluster.url, api_key="none").messages.create(
            messages=ASK, max_tokens=90000, **body
        )
        wait_for(lambda: cluster.router.metrics()("vllm:num_requests_running") == 2)
        cluster.decode[0].kill()
        last = list(responses)[-1]
        assert (last.type, last.response.error.code) == ("response.failed", "server_error")
        with pytest.raises(anthropic.APIStatusError, match="was lost"):
            list(messages)
