"""Tool calls and reasoning in chats, through the openai client and over gRPC."""

import json

import jsonschema
import openai
import pytest

from tests.e2e.scripted_model import CALLS, CONTENT, REASONING, SCHEMAS, TOOLS
from tests.e2e.stubs import connect

ASK = [{"role": "user", "content": "Weather?"}]


def client_of(cluster):
    return openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="secret", max_retries=0)


def plain(cluster, **body):
    return client_of(cluster).chat.completions.create(**{"model": "scripted", "messages": ASK, "temperature": 0} | body)


def streamed(cluster, **body):
    """The chunks as the client's own helper joins them."""
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in plain(cluster, stream=True, stream_options={"include_usage": True}, **body):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def summary(choice):
    message = choice.message
    calls = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or []]
    return getattr(message, "reasoning", None), message.content or "", calls, choice.finish_reason


def calls_of(choice):
    return [(name, json.loads(arguments)) for _, name, arguments in summary(choice)[2]]


@pytest.mark.parametrize("ask", [plain, streamed])
def test_a_round_trip(scripted, ask):
    reply = ask(scripted, tools=TOOLS)
    (choice,) = reply.choices
    message = choice.message
    assert (message.reasoning, message.reasoning_content, message.content) == (REASONING, REASONING, CONTENT)
    assert calls_of(choice) == CALLS
    assert len({call.id for call in message.tool_calls}) == 2
    assert choice.finish_reason == "tool_calls"
    assert reply.usage.completion_tokens_details.reasoning_tokens == 4

    results = [{"role": "tool", "tool_call_id": call.id, "content": "21 °C"} for call in message.tool_calls]
    answer = ask(scripted, tools=TOOLS, messages=[*ASK, message, *results])
    assert summary(answer.choices[0]) == (None, "It is sunny.", [], "stop")


@pytest.mark.parametrize("max_tokens", range(1, 15))
def test_a_stream_joins_into_the_plain_reply_wherever_it_is_cut_off(scripted, max_tokens):
    replies = [ask(scripted, tools=TOOLS, max_tokens=max_tokens, n=2) for ask in [plain, streamed]]
    assert [*map(summary, replies[0].choices)] == [*map(summary, replies[1].choices)]
    assert replies[0].usage.completion_tokens_details == replies[1].usage.completion_tokens_details
    assert replies[0].choices[0].finish_reason == ("length" if max_tokens < 13 else "tool_calls")


def test_the_options(scripted):
    assert calls_of(plain(scripted, tools=TOOLS, parallel_tool_calls=False).choices[0]) == CALLS[:1]
    hidden = plain(scripted, tools=TOOLS, extra_body={"include_reasoning": False})
    assert summary(hidden.choices[0])[:2] == (None, CONTENT)
    reasoning, content, calls, finish = summary(plain(scripted, tools=TOOLS, tool_choice="none").choices[0])
    assert (reasoning, calls, finish) == (REASONING, [], "stop")
    assert '"name": "weather"' in content


@pytest.mark.parametrize("ask", [plain, streamed])
@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "weather"}}])
def test_a_forced_call_follows_the_reasoning_and_fits_its_schema(scripted, ask, choice):
    reply = ask(scripted, tools=TOOLS, tool_choice=choice, parallel_tool_calls=False, n=4, seed=1, temperature=3)
    for one in reply.choices:
        assert summary(one)[:2] == (REASONING, "")
        assert one.finish_reason == "tool_calls"
        ((name, arguments),) = calls_of(one)
        assert choice == "required" or name == "weather"
        jsonschema.validate(arguments, SCHEMAS[name])


def test_structured_output_follows_the_reasoning(scripted):
    extra = {"chat_template_kwargs": {"enable_thinking": True}, "structured_outputs": {"choice": ["yes"]}}
    assert summary(plain(scripted, extra_body=extra).choices[0]) == (REASONING, "yes", [], "stop")


def test_a_model_without_a_parser_makes_forced_calls(cluster):
    choice = plain(
        cluster, model=cluster.model, tools=TOOLS, tool_choice="required", parallel_tool_calls=False
    ).choices[0]
    ((name, arguments),) = calls_of(choice)
    jsonschema.validate(arguments, SCHEMAS[name])
    with pytest.raises(openai.BadRequestError, match="--tool-call-parser"):
        plain(cluster, model=cluster.model, tools=TOOLS)


def test_flags_turn_the_parsers_off(start_cluster, scripted_model):
    router = [
        "--served-model-name=scripted",
        "--reasoning-parser=none",
        "--tool-call-parser=hermes",
        "--enable-auto-tool-choice",
    ]
    with start_cluster(scripted_model, prefill=[], router=router) as cluster:
        choice = plain(cluster, tools=TOOLS).choices[0]
    assert summary(choice)[0] is None
    assert REASONING in choice.message.content
    assert calls_of(choice) == CALLS


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "other"}}}, "'other'"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, r"tools\[0\].type"),
        ({"tools": [{"function": {"name": "f", "parameters": {"not": {}}}}], "tool_choice": "required"}, "'not'"),
    ],
)
def test_bad_tools(scripted, body, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        plain(scripted, **body)


@pytest.mark.parametrize("choice", [{}, {"tool_name": "weather"}])
def test_grpc_gives_what_http_gives(scripted, pb, choice):
    tools = [tool["function"] | {"parameters": json.dumps(tool["function"]["parameters"])} for tool in TOOLS]

    def generate(messages):
        request = pb.GenerateRequest(
            messages=messages, tools=tools, sampling={"temperature": 0}, return_prompt_token_ids=True, **choice
        )
        with connect(scripted) as channel:
            return list(pb.Stub(channel).Generate(request, metadata=[("authorization", "Bearer secret")], timeout=120))

    replies = generate(ASK)
    calls = {}
    for piece in (piece for reply in replies for piece in reply.tool_calls):
        calls.setdefault(piece.index, [piece.id, piece.name, ""])[2] += piece.arguments
    joined = ["".join(getattr(reply, part) for reply in replies) for part in ["reasoning", "text"]]
    forced = {"tool_choice": {"type": "function", "function": {"name": "weather"}}} if choice else {}
    expected = plain(scripted, tools=TOOLS, **forced).choices[0]
    assert (*joined, [*map(tuple, calls.values())], replies[-1].finish_reason) == summary(expected)
    assert replies[-1].usage.reasoning_tokens == 4

    sent = [dict(zip(["id", "name", "arguments"], call, strict=True)) for call in calls.values()]
    turn = {"role": "assistant", "reasoning": joined[0], "content": joined[1], "tool_calls": sent}
    result = {"role": "tool", "tool_call_id": calls[0][0], "content": "21"}
    second = plain(
        scripted, tools=TOOLS, messages=[*ASK, expected.message, result], extra_body={"return_token_ids": True}
    )
    assert list(generate([*ASK, turn, result])[0].prompt_token_ids) == second.prompt_token_ids
