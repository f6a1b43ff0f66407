"""Whole prompts equal those of transformers' apply_chat_template, from the same model folder."""

import itertools
import json
import shutil

import pytest
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from tests.conformance.chat_template.conversations import CONVERSATIONS, TOOLS, say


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
