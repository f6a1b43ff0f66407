"""A model whose next token depends on its last alone, so that it recites reasoning and tool calls."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from tests.e2e.traffic import TINY_CONFIG

END = "<|end|>"
# Each script follows the token that its first entry names. No token may come twice.
SCRIPTS = [
    ["<|plain|>", "Hello", " there.", END],
    ["<|after|>", "It is", " sunny.", END],
    [
        *["<|ask|>", "<think>", "\nI need", " the weather.\n", "</think>", "\n\nLet me look.\n"],
        *["<tool_call>", '\n{"name": "wea', 'ther", "arguments": {"city": "Zür', 'ich"}}\n', "</tool_call>"],
        *['\n<tool_call>{"name": "time", ', '"arguments": {}}</tool_call>', END],
    ],
]
SPECIAL = {END, "<|plain|>", "<|after|>", "<|ask|>", "<think>", "</think>", "<tool_call>", "</tool_call>"}
TEMPLATE = """
{%- if tools %}Tools: {{ tools | tojson }}{% endif %}
{%- for message in messages %}
    {{- '[' + message.role + ']' }}
    {%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
    {{- message.tool_call_id | default('') }}{{ message.content }}
    {%- for call in message.tool_calls | default([]) %}
        {{- call.id }}<tool_call>{"name": "{{ call.function.name }}", "arguments":
        {{- call.function.arguments | tojson }}}
    {%- endfor %}<|end|>
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|after|>' if messages[-1].role == 'tool' else '<|ask|>' if tools or enable_thinking else '<|plain|>' }}
{%- endif %}"""

REASONING = "I need the weather."
CONTENT = "Let me look."
CALLS = [("weather", {"city": "Zürich"}), ("time", {})]
SCHEMAS = {
    "weather": {
        "type": "object",
        "properties": {"city": {"enum": ["Zürich", "Lagos"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
    "time": {"type": "object", "properties": {}},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"The {name}.", "parameters": schema}}
    for name, schema in SCHEMAS.items()
]


def write_tokenizer(folder):
    bytes_ = {character: index for index, character in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(bytes_, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    for piece in dict.fromkeys(piece for script in SCRIPTS for piece in script):
        tokenizer.add_tokens([AddedToken(piece, special=piece in SPECIAL, normalized=False)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def write_scripted_model(folder):
    tokenizer = write_tokenizer(folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    config = TINY_CONFIG | {"num_hidden_layers": 1, "eos_token_id": tokenizer.token_to_id(END)}
    (folder / "config.json").write_text(json.dumps(config))

    width, vocabulary = config["hidden_size"], config["vocab_size"]
    random = np.random.default_rng(1)
    embedding = random.choice([-1.0, 1.0], (vocabulary, width))
    head = random.normal(0, 0.02, (vocabulary, width))
    for script in SCRIPTS:
        ids = [tokenizer.token_to_id(piece) for piece in script]
        head[ids[1:]] += embedding[ids[:-1]]
    # With its projections zero, the one layer adds nothing.
    shapes = {"self_attn.k_proj": width // 2, "self_attn.v_proj": width // 2}
    shapes |= dict.fromkeys(
        ["self_attn.q_proj", "self_attn.o_proj", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"], width
    )
    tensors = {f"model.layers.0.{name}.weight": np.zeros((rows, width)) for name, rows in shapes.items()}
    for norm in ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]:
        tensors[f"model.{norm}.weight"] = np.ones(width)
    tensors |= {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    save_file({name: tensor.astype(np.float32) for name, tensor in tensors.items()}, folder / "model.safetensors")
    return folder
