"""Writes a random LoRA adapter, as PEFT would save it, for a model of the Llama family."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file


def write_adapter(folder: Path, config: dict[str, Any], rank: int, seed: int) -> Path:
    """It adapts every matrix of every layer, and strongly enough to change each token's logprob."""
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    head_dim = config.get("head_dim") or hidden // config["num_attention_heads"]
    q, kv = head_dim * config["num_attention_heads"], head_dim * config["num_key_value_heads"]
    shapes = {
        "self_attn": {"q": (q, hidden), "k": (kv, hidden), "v": (kv, hidden), "o": (hidden, q)},
        "mlp": {"gate": (mlp, hidden), "up": (mlp, hidden), "down": (hidden, mlp)},
    }
    random = np.random.default_rng(seed)

    def matrix(rows: int, columns: int) -> Any:
        return (random.standard_normal((rows, columns), np.float32) * 0.5 * columns**-0.5).astype(np.float16)

    tensors = {}
    for layer in range(config["num_hidden_layers"]):
        for block, projections in shapes.items():
            for name, (outputs, inputs) in projections.items():
                module = f"base_model.model.model.layers.{layer}.{block}.{name}_proj"
                tensors[f"{module}.lora_A.weight"] = matrix(rank, inputs)
                tensors[f"{module}.lora_B.weight"] = matrix(outputs, rank)
    folder.mkdir(parents=True)
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": rank, "lora_alpha": rank}))
    return folder
