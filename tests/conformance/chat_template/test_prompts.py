"""Whole prompts equal those of transformers' apply_chat_template, from the same model folder."""

import itertools
import json
import shutil

import pytest
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": 'It\'s <today> in "Zürich" & 東京',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Where", "enum": ["Zürich", "東京"]},
                    "days": {"type": "array", "description": "When", "items": {"type": "number", "minimum": 0.5}},
                },
                "required": ["city"],
            },
        },
    }
]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def tool_turns(content, arguments):
    call = {"id": "abc123def", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    result = say("tool", '{"celsius": 21}', tool_call_id="abc123def")
    return [say("user", "Weather?"), say("assistant", content, tool_calls=[call, call]), result, result]


CONVERSATIONS = [
    [say("user", "Hello")],
    [say("user", "")],
    [say("user", " héllo 世界 🙂\r\n\u00a0"), say("assistant", "\n مرحبا \n"), say("user", "e\u0301\x00")],
    [say("user", "{{ 7 * 7 }} {% endfor %} {# x #} {0} %s <|im_end|>"), say("assistant", "{{ messages }} ")],
    [say("user", "a"), say("assistant", "<think>\nhm\n</think>\n\nb"), say("user", "c")],
    [say("user", "a"), say("assistant", "<think>\nhm\n</think>\n\nb")],
    [say("user", "a"), say("assistant", "b", reasoning_content="\nhm\n")],
    [say("user", [{"type": "text", "text": "a"}]), say("assistant", [{"type": "text", "text": "b"}])],
    [say("user", "a"), say("assistant", "b")] * 20,
    tool_turns("", {"city": "東京", "days": [1, 2.5], "exact": True, "note": None}),
    tool_turns(None, '{"city": "Zürich"}'),
    [*tool_turns("Looking.", '{"city": "Zürich"}'), say("assistant", "Warm."), say("user", "Thanks")],
]


def requests():
    for system, messages, tools, thinking, (prompt, resume) in itertools.product(
        [[], [say("system", "Be brief.")]],
        CONVERSATIONS,
        [None, TOOLS],
        [{}, {"enable_thinking": False, "thinking": False}, {"enable_thinking": True, "thinking": True}],
        [(True, False), (False, False), (False, True)],
    ):
        options = {"tools": tools, "add_generation_prompt": prompt, "continue_final_message": resume}
        # Through JSON, as in a request: transformers edits the last message, and with it any alias of that dict.
        yield json.loads(json.dumps(system + messages)), options, thinking


def assert_same_prompts(render, folder):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    rendered = refused = 0
    for messages, options, variables in requests():
        try:
            expected = tokenizer.apply_chat_template(messages, tokenize=False, **options, **variables)
            rendered += 1
        except Exception:
            expected = None
            refused += 1
        answer = render(folder, messages=messages, chat_template_kwargs=variables, **options)
        assert answer.get("prompt") == expected, (messages, options, variables, answer)
    assert rendered > refused


def add_tokenizer(folder):
    Tokenizer(models.BPE()).save(str(folder / "tokenizer.json"))


def test_default_model(render, default_model):
    assert_same_prompts(render, default_model)


@pytest.mark.parametrize("name", ["qwen3", "deepseek-v3.1"])
def test_published_template(render, shared_data, tmp_path, name):
    shutil.copy(shared_data / "chat-templates" / f"{name}-tokenizer_config.json", tmp_path / "tokenizer_config.json")
    add_tokenizer(tmp_path)
    assert_same_prompts(render, tmp_path)


def labelled(label):
    return label + "{{ bos_token }}|{{ eos_token }}|{{ image_token }}{{ messages[-1].content }}\r\n"


CONFIG = {"chat_template": labelled("config"), "bos_token": None, "eos_token": "</s>", "image_token": "<i>"}
TOKEN_MAP = {"bos_token": {"content": "<map>"}, "eos_token": "</map>"}
NAMED = [{"name": name, "template": labelled(name)} for name in ["rag", "tool_use", "default"]]


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": CONFIG | {"chat_template": NAMED}},
        {"tokenizer_config.json": CONFIG, "special_tokens_map.json": TOKEN_MAP},
        {"tokenizer_config.json": CONFIG | {"added_tokens_decoder": {}}, "special_tokens_map.json": TOKEN_MAP},
        {
            "tokenizer_config.json": CONFIG,
            "chat_template.jinja": labelled("file"),
            "additional_chat_templates/tool_use.jinja": labelled("tools"),
        },
    ],
)
def test_folder_layouts(render, tmp_path, files):
    for name, contents in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    add_tokenizer(tmp_path)
    assert_same_prompts(render, tmp_path)
