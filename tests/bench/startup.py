#!/usr/bin/env python3
"""Measures the time from launching `baton serve` to its first token, with the checkpoint in the page cache.

    tests/bench/startup.py build/bin

It writes a checkpoint of Llama-3.1-8B's shape, 16 GB of made-up values, into the temporary folder.
"""

import argparse
import json
import math
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from dummy_cluster import run_script
from serving import KV_HEADS, SHAPES, VOCABULARY, Shape, serve_folder, time_completion


def tensor_shapes(shape: Shape) -> Iterator[tuple[str, list[int]]]:
    hidden, mlp, kv = shape.hidden, shape.intermediate, KV_HEADS * shape.head_dim
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_proj": [hidden, hidden],
        "self_attn.k_proj": [kv, hidden],
        "self_attn.v_proj": [kv, hidden],
        "self_attn.o_proj": [hidden, hidden],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [mlp, hidden],
        "mlp.up_proj": [mlp, hidden],
        "mlp.down_proj": [hidden, mlp],
    }
    yield "model.embed_tokens", [VOCABULARY, hidden]
    for index in range(shape.layers):
        yield from ((f"model.layers.{index}.{name}", sizes) for name, sizes in layer.items())
    yield "model.norm", [hidden]
    if not shape.is_tied:
        yield "lm_head", [VOCABULARY, hidden]


def write_checkpoint(folder: Path, shape: Shape) -> None:
    header, end = {}, 0
    for name, sizes in tensor_shapes(shape):
        start, end = end, end + 2 * math.prod(sizes)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": sizes, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    # The high byte of each value keeps its sign, and makes its size about 1/64.
    values = bytearray(random.randbytes(16 << 20))
    values[1::2] = values[1::2].translate(bytes(byte & 0x80 | 0x3C for byte in range(256)))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for start in range(0, end, len(values)):
            file.write(memoryview(values)[: end - start])
    (folder / "config.json").write_text(json.dumps(shape.config()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", choices=SHAPES, default="8b")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("bin", type=Path, help="the folder of baton and its services")
    parser.add_argument("serve_flags", nargs=argparse.REMAINDER, help="further flags for baton serve")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(Path(folder), SHAPES[arguments.shape])
        for _ in range(arguments.rounds):
            start = time.perf_counter()
            with serve_folder(arguments.bin.resolve() / "baton", Path(folder), arguments.serve_flags) as port:
                time_completion(port, prompt_tokens=16, new_tokens=1)
                print(f"launch to first token: {time.perf_counter() - start:.2f} s", flush=True)


if __name__ == "__main__":
    run_script(main)
