"""The built-in templates give the prompts of DeepSeek's own encoders, of which SGLang ships copies."""

import itertools
import json

import pytest

from tests.conformance.chat_template.conversations import (
    AGENT_CONVERSATIONS,
    ASK,
    BOOK,
    CONVERSATIONS,
    MORE_TOOLS,
    NOW,
    agent_turns,
    say,
    tool_turns,
)

ENCODERS = {"deepseek_v32": "encoding_dsv32", "deepseek_v4": "encoding_dsv4"}


@pytest.fixture(params=ENCODERS)
def model(request, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": request.param}))
    return request.param


def with_arguments(messages, convert):
    """The router gives a template each call's arguments as values, and the encoders take text."""
    messages = json.loads(json.dumps(messages))
    for call in itertools.chain.from_iterable(message.get("tool_calls", []) for message in messages):
        given = call["function"]["arguments"]
        call["function"]["arguments"] = convert(json.loads(given) if isinstance(given, str) else given)
    return messages


def conversations():
    call, first, second = agent_turns(NOW, BOOK)
    for messages in [*CONVERSATIONS, *AGENT_CONVERSATIONS, [ASK, call, second, first, ASK]]:
        # The router joins parts, and renames the developer's role.
        if all(not isinstance(turn.get("content"), list) and turn["role"] != "developer" for turn in messages):
            yield messages


def test_all_but_the_tools_introduction_is_deepseeks(render, wheel, model, tmp_path):
    encoder = {}
    with wheel("sglang") as archive:
        exec(archive.read(f"sglang/srt/entrypoints/openai/{ENCODERS[model]}.py"), encoder)
    compared = 0
    for messages, system, tools, thinks in itertools.product(
        conversations(), ["", "Be brief."], [None, MORE_TOOLS], [False, True]
    ):
        theirs = [say("system", system, tools=tools), *with_arguments(messages, json.dumps)]
        try:
            expected = encoder["encode_messages"](theirs, "thinking" if thinks else "chat")
        except encoder.get("DS32EncodingError", ()):
            continue  # It refuses a last answer that has no reasoning.
        ours = [say("system", system)] * bool(system) + with_arguments(messages, dict)
        prompt = render(
            tmp_path,
            messages=ours,
            tools=tools,
            chat_template_kwargs={"thinking": thinks},
            add_generation_prompt=messages[-1]["role"] != "assistant",
        )["prompt"]
        if tools:
            start, end = prompt.index("## Tools"), prompt.index("<｜User｜>")
            assert all(json.dumps(tool["function"], ensure_ascii=False) in prompt[start:end] for tool in tools)
            prompt = prompt[:start] + encoder["render_tools"]([tool["function"] for tool in tools]) + prompt[end:]
        assert prompt == expected
        compared += 1
    assert compared > 120


def test_a_models_own_template_comes_first(render, model, tmp_path):
    (tmp_path / "chat_template.jinja").write_text("own")
    assert render(tmp_path, messages=[ASK])["prompt"] == "own"


def test_what_the_format_cannot_hold_is_named(render, model, tmp_path):
    assert "must be a JSON object" in render(tmp_path, messages=tool_turns("", "[1"))["error"]
    assert "no role critic" in render(tmp_path, messages=[say("critic", "Hm")])["error"]
