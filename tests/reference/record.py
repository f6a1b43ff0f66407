"""Records what transformers computes, so that the C++ tests can compare with it and need no PyTorch.

    ./dev record

rewrites cases/ and rope_tables.json. With --model FOLDER --output FOLDER it records a real model instead.
A case is a model's folder with two more files: logits.f32, the fp32 logits at every position, and reference.json,
the tokens and the error that transformers itself makes in bf16. In an FP8 case the logits are those of the
dequantised weights, and the error also has that of rounding inputs and KV to FP8. In a LoRA case they are
PEFT's, with the adapter that the folder also holds.
"""

import argparse
import copy
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fp8
import peft
import torch  # type: ignore[import-not-found, unused-ignore]
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

HERE = Path(__file__).resolve().parent
NUM_TOKENS = 100

TINY = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 256,
}

REAL_MODEL_TEXT = (
    "A relay team is only as fast as its hand-offs. The incoming runner calls out, the outgoing runner starts to "
    "accelerate without looking back, and for a few strides both hold the baton. If the pass comes 0.2 s late, the "
    "team loses about two metres.\n\ndef lost_metres(delay, speed=10.0):\n    return delay * speed\n\nCoaches "
    "therefore measure every exchange, and drill the slowest one first. Question: what should a team practise?"
)


@dataclass(frozen=True)
class Case:
    """A tiny random model. `config` overrides TINY."""

    model_type: str
    config: dict[str, Any] = field(default_factory=dict)
    dtype: torch.dtype = torch.bfloat16
    max_shard_size: str = "1GB"
    # Set to rewrite config.json as transformers 4 wrote it, with the RoPE type under this key.
    old_rope_key: str | None = None
    recipe: fp8.Recipe | None = None
    lora: dict[str, Any] | None = None  # A LoraConfig's fields.


def rope(kind: str, theta: float, **parameters: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta, **parameters}}


def llama3_rope(theta: float, original: int) -> dict[str, Any]:
    return rope(
        "llama3",
        theta,
        factor=8.0,
        low_freq_factor=1.0,
        high_freq_factor=4.0,
        original_max_position_embeddings=original,
    )


# Original contexts and windows are shorter than the sequence, so that each of them matters.
CASES = {
    "llama3_sharded": Case(
        "llama",
        {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, **llama3_rope(500.0, 32)},
        max_shard_size="80KB",
        old_rope_key="rope_type",
    ),
    "llama_tied_fp16": Case(
        "llama", {"tie_word_embeddings": True, "num_key_value_heads": 2, "rms_norm_eps": 0.05}, dtype=torch.float16
    ),
    "llama_linear_biases": Case(
        "llama", {"attention_bias": True, "mlp_bias": True, **rope("linear", 1000.0, factor=4.0)}, old_rope_key="type"
    ),
    "mistral_window": Case("mistral", {"num_attention_heads": 3, "head_dim": 64, "sliding_window": 21}),
    "qwen2_yarn_mixed_windows": Case(
        "qwen2",
        {
            "num_hidden_layers": 4,
            "use_sliding_window": True,
            "sliding_window": 24,
            "layer_types": ["sliding_attention", "full_attention", "full_attention", "sliding_attention"],
            **rope("yarn", 10000.0, factor=4.0, original_max_position_embeddings=64),
        },
    ),
    "qwen3_fp32": Case("qwen3", {"hidden_size": 48, "head_dim": 128, **rope("default", 1e6)}, dtype=torch.float32),
    "fp8_at_load": Case("llama", {"num_hidden_layers": 1}, recipe=fp8.AT_LOAD),
    "fp8_autofp8_tensor": Case("llama", recipe=fp8.AUTO_FP8),
    "fp8_compressed_channel": Case("qwen2", recipe=fp8.COMPRESSED_TENSORS),
    "fp8_deepseek_block": Case(
        "qwen3",
        {"num_hidden_layers": 1, "hidden_size": 128, "intermediate_size": 256, "head_dim": 128},
        recipe=fp8.DEEPSEEK,
    ),
    "fp8_modelopt_tensor": Case("llama", recipe=fp8.MODELOPT),
    "lora_llama": Case("llama", lora={"r": 16, "lora_alpha": 24, "target_modules": "all-linear"}),
    "lora_qwen3_patterns": Case(
        "qwen3",
        {"num_hidden_layers": 3, "head_dim": 32},
        lora={
            "r": 6,
            "lora_alpha": 2,
            "use_rslora": True,
            "target_modules": ["q_proj", "v_proj", "up_proj", "down_proj"],
            "layers_to_transform": [0, 2],
            "rank_pattern": {"v_proj": 21},
            "alpha_pattern": {r"layers\.2\..*up_proj": 5},
        },
    ),
}

# Settings of full-size models, whose late positions the tiny cases never reach.
ROPE_TABLES = [
    rope("default", 1e5),
    rope("linear", 1e5, factor=4.0),
    llama3_rope(5e5, 8192),
    rope("yarn", 1e6, factor=4.0, original_max_position_embeddings=32768),
    rope("yarn", 1.5e5, factor=32.0, original_max_position_embeddings=4096, truncate=False, beta_fast=16.0),
    rope("yarn", 1e4, factor=32.0, original_max_position_embeddings=4096, mscale=1.0, mscale_all_dim=0.7),
    rope("yarn", 1e4, factor=32.0, original_max_position_embeddings=4096, attention_factor=1.5, beta_slow=2.0),
]
ROPE_POSITIONS = [3, 1000, 131071]


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value) + "\n")


def randomise(model: torch.nn.Module) -> None:
    """At transformers' own initial scale attention is flat, biases are 0 and norms are 1, so faults would not show."""
    for name, parameter in model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(parameter, 0.5, 1.5)
        elif "bias" in name:
            torch.nn.init.normal_(parameter, std=0.5)
        else:
            torch.nn.init.normal_(parameter, std=parameter.shape[1] ** -0.5)


def respell_rope(path: Path, type_key: str) -> None:
    config = json.loads(path.read_text())
    scaling = config.pop("rope_parameters")
    scaling[type_key] = scaling.pop("rope_type")
    config |= {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}
    path.write_text(json.dumps(config, indent=2) + "\n")


def write_checkpoint(case: Case, folder: Path) -> None:
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(case.model_type, **(TINY | case.config)))
    randomise(model)
    model.to(case.dtype).save_pretrained(folder, max_shard_size=case.max_shard_size)
    if case.old_rope_key:
        respell_rope(folder / "config.json", case.old_rope_key)


def write_adapter(lora: dict[str, Any], folder: Path) -> None:
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(folder), peft.LoraConfig(**lora))
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            torch.nn.init.normal_(parameter, std=0.5 * parameter.shape[1] ** -0.5)
    config = model.peft_config["default"]
    config.base_model_name_or_path = folder.name
    config.target_modules = sorted(config.target_modules)
    model.save_pretrained(folder / "adapter", save_embedding_layers=False)
    (folder / "adapter/README.md").unlink()


def compute_logits(folder: Path, tokens: list[int], dtype: torch.dtype) -> torch.Tensor:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    if (folder / "adapter").exists():
        model = peft.PeftModel.from_pretrained(model, folder / "adapter")
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].float()


def measure(kind: str, error: torch.Tensor) -> dict[str, float]:
    return {f"{kind}_max_error": error.abs().max().item(), f"{kind}_rms_error": error.square().mean().sqrt().item()}


def write_reference(folder: Path, tokens: list[int], exact: torch.Tensor, fields: dict[str, Any]) -> None:
    (folder / "logits.f32").write_bytes(exact.numpy().astype("<f4").tobytes())
    write_json(folder / "reference.json", {"transformers": transformers.__version__, **fields, "tokens": tokens})
    print(folder.name, fields)


def record_logits(folder: Path, tokens: list[int]) -> None:
    exact = compute_logits(folder, tokens, torch.float32)
    write_reference(folder, tokens, exact, measure("bf16", compute_logits(folder, tokens, torch.bfloat16) - exact))


def record_fp8_logits(folder: Path, tokens: list[int], recipe: fp8.Recipe) -> None:
    # A loaded model may still map the file that is about to be rewritten.
    wide, narrow = (
        copy.deepcopy(AutoModelForCausalLM.from_pretrained(folder, dtype=dtype))
        for dtype in (torch.float32, torch.bfloat16)
    )
    dequantised = fp8.rewrite_checkpoint(folder, recipe)
    for model in (wide, narrow):
        model.load_state_dict(dequantised)
    with torch.no_grad():
        exact = wide(torch.tensor([tokens])).logits[0]
        errors = measure("fp8", fp8.simulate(narrow, recipe, torch.tensor([tokens])) - exact)
    flags = {"quantize_at_load": not recipe.config, "fp8_kv_cache": bool(recipe.kv_scale_names)}
    write_reference(folder, tokens, exact, flags | errors)


def record_cases(root: Path) -> None:
    shutil.rmtree(root, ignore_errors=True)
    for name, case in CASES.items():
        torch.manual_seed(0)
        write_checkpoint(case, root / name)
        if case.lora:
            write_adapter(case.lora, root / name)
        tokens = torch.randint(TINY["vocab_size"], (NUM_TOKENS,)).tolist()
        if case.recipe:
            record_fp8_logits(root / name, tokens, case.recipe)
        else:
            record_logits(root / name, tokens)


def record_rope_tables(path: Path) -> None:
    tables = []
    for parameters in ROPE_TABLES:
        config = {"max_position_embeddings": ROPE_POSITIONS[-1] + 1, "head_dim": 128, **parameters}
        embedding = LlamaRotaryEmbedding(AutoConfig.for_model("llama", **config))
        cos, sin = embedding(torch.zeros(1), torch.tensor([ROPE_POSITIONS]))
        # transformers stores each half twice.
        rows = torch.cat([cos[0].chunk(2, dim=1)[0], sin[0].chunk(2, dim=1)[0]], dim=1)
        tables.append({**config, "rows": rows.double().round(decimals=7).tolist()})
    write_json(path, {"positions": ROPE_POSITIONS, "tables": tables})


def record_real_model(model: Path, output: Path) -> None:
    output.mkdir(parents=True)
    for file in model.iterdir():
        (output / file.name).symlink_to(file.resolve())
    record_logits(output, AutoTokenizer.from_pretrained(model).encode(REAL_MODEL_TEXT))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, help="a real model's folder")
    parser.add_argument("--output", type=Path, help="a new folder for its case")
    arguments = parser.parse_args()
    if (arguments.model is None) != (arguments.output is None):
        parser.error("--model and --output go together")

    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    if arguments.model:
        record_real_model(arguments.model, arguments.output)
    else:
        record_cases(HERE / "cases")
        record_rope_tables(HERE / "rope_tables.json")


if __name__ == "__main__":
    main()
