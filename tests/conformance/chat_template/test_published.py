"""Published templates give the prompts that they give in transformers, and fail where they fail there.

They belong to their models' makers, so they are not in the repository. Hugging Face's trl ships exact copies, and
BATON_TEST_TEMPLATES may name a folder with more.
"""

import itertools
import json
import os
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests.conformance.chat_template.conversations import (
    AGENT_CONVERSATIONS,
    CONVERSATIONS,
    LOOSE_TOOLS,
    MORE_TOOLS,
    TOOLS,
    say,
)

# How the names of trl's templates start.
FAMILIES = (
    *("cohere", "deepseek", "diffusion_gemma", "gemma", "glm", "gptoss", "idefics", "inkling", "laguna", "lfm"),
    *("llama3", "llava", "mistral", "muse", "nemotron", "olmo", "phi", "qwen2", "qwen3", "smol"),
)
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
VARIABLES = [
    {},
    {"enable_thinking": False, "thinking": False},
    {"enable_thinking": True, "thinking": True, "reasoning_effort": "high", "preserve_thinking": True},
]
# add_generation_prompt and continue_final_message.
ENDINGS = [(True, False), (False, False), (True, False), (False, True), (True, False)]


def requests():
    """Each conversation with each set of tools. The other choices take turns, with periods that share no factor."""
    combinations = itertools.product(
        CONVERSATIONS + AGENT_CONVERSATIONS, [[], [say("system", "Be brief.")]], [None, TOOLS, MORE_TOOLS, LOOSE_TOOLS]
    )
    for (messages, system, tools), variables, (prompt, resume) in zip(
        combinations, itertools.cycle(VARIABLES), itertools.cycle(ENDINGS), strict=False
    ):
        options = {"tools": tools, "add_generation_prompt": prompt, "continue_final_message": resume}
        # Through JSON, as in a request, so that no two messages are one object.
        yield json.loads(json.dumps(system + messages)), options, TOKENS | variables


def reference(template, messages, options, variables):
    """The prompt, or None if transformers raises."""
    try:
        return render_jinja_template([messages], chat_template=template, **options, **variables)[0][0]
    except Exception:
        return None


def same_prompts(render, folder, template):
    """Compares every request, and returns the prompts of those that render."""
    folder.mkdir()
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    prompts = []
    for messages, options, variables in requests():
        while True:
            expected = reference(template, messages, options, variables)
            answer = render(folder, messages=messages, chat_template_kwargs=variables, **options)
            # Some templates print the date, which may have changed meanwhile.
            if answer.get("prompt") == expected or reference(template, messages, options, variables) == expected:
                break
        assert answer.get("prompt") == expected, (folder.name, messages, options, variables, answer)
        if expected is not None:
            prompts.append(expected)
    return prompts


@pytest.fixture(scope="module")
def published(wheel):
    """The templates in trl by name, less the variants that it has changed for training."""
    with wheel("trl") as archive:
        names = [name for name in archive.namelist() if name.endswith(".jinja") and "_training" not in name]
        return {Path(name).stem: archive.read(name).decode() for name in names}


def test_the_families_cover_every_template(published):
    assert [name for name in published if not name.startswith(FAMILIES)] == []
    assert len(set(published.values())) >= 100


@pytest.mark.parametrize("family", FAMILIES)
def test_family(render, published, tmp_path, family):
    names = [name for name in published if name.startswith(family)]
    assert names
    for name in names:
        assert same_prompts(render, tmp_path / name, published[name]), f"{name} renders no request"


@pytest.mark.parametrize("name", ["llama3_1", "qwen3", "mistral_medium_3_5", "deepseekv4_1_flash", "gemma4", "gptoss"])
def test_the_requests_reach_tools_calls_and_results(render, published, tmp_path, name):
    prompts = same_prompts(render, tmp_path / name, published[name])
    for text in ["Books a trip.", "1e-07", "result of book", "{{ 7 * 7 }} {% endfor %}"]:
        assert any(text in prompt for prompt in prompts), text


def test_only_templates_that_drop_a_string_ask_for_parts(render, published, tmp_path):
    """Gemma 4, GLM and Mistral take parts too, but do not render them as they render a string."""
    answers = {
        name: render(tmp_path, template=text, messages=[say("user", "Hello")]) for name, text in published.items()
    }
    rendered = {name: answer for name, answer in answers.items() if "prompt" in answer}
    assert {"gemma4", "glm4moe", "idefics3"} <= set(rendered)
    for name, answer in rendered.items():
        assert answer["parts"] == ("Hello" not in answer["prompt"]), name


def other_templates():
    if folder := os.environ.get("BATON_TEST_TEMPLATES"):
        paths = sorted(Path(folder).glob("*.jinja"))
        assert paths, f"BATON_TEST_TEMPLATES is {folder}, which holds no .jinja file"
        return [pytest.param(path, id=path.stem) for path in paths]
    return [pytest.param(None, marks=pytest.mark.skip(reason="BATON_TEST_TEMPLATES is not set"))]


@pytest.mark.parametrize("path", other_templates())
def test_other_template(render, tmp_path, path):
    if not same_prompts(render, tmp_path / path.stem, path.read_text(encoding="utf-8")):
        pytest.skip("neither transformers nor Baton renders any request")
