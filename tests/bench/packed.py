#!/usr/bin/env python3
"""Compares one model's speed in bf16 and in each packed format, through the router.

    tests/bench/packed.py build/bin [--shape 1b]
    tests/bench/packed.py build/bin --device cuda [--formats bf16 int4]

The weights are random, so nothing is downloaded. The shape of Llama-3.1-8B needs 17 GiB of memory.
"""

import argparse
import json
import math
import statistics
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dummy_cluster import run_script
from serving import DECODE_PROMPT_TOKENS, DECODE_TOKENS, SHAPES
from under_load import Program, bench, serve

FORMATS: dict[str, Any] = {
    "bf16": None,
    "int8": {"quant_method": "gptq", "bits": 8, "group_size": -1},
    "int4": {"quant_method": "awq", "group_size": 128},
    "MXFP4": {"quant_method": "mxfp4"},
    "NVFP4": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
}


def measure(
    options: argparse.Namespace, quantization: Any, *own_flags: str, device: str = "cpu"
) -> tuple[float, float]:
    """Tokens a second, of the prompt and then of one stream."""
    tokens = 1024 * math.ceil((options.input_len + options.output_len) / 1024)
    flags = ["--load-format=dummy", f"--device={device}", f"--max-model-len={tokens}", f"--kv-cache-tokens={tokens}"]
    flags += own_flags
    load = ["--num-prompts=1", "--temperature=0", f"--input-len={options.input_len}"]
    load += [f"--output-len={options.output_len}"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = SHAPES[options.shape].config() | {"quantization_config": quantization}
        (folder / "config.json").write_text(json.dumps(config))
        with serve(options.bin_dir, folder, [Program("decode", [*flags, "--no-enable-prefix-caching"])]) as router:
            points = [bench(options.bin_dir, router.url, load) for _ in range(options.rounds)]
    first, later = (statistics.median(point[f"median_{key}_ms"] for point in points) for key in ("ttft", "tpot"))
    return 1000 * options.input_len / first, 1000 / later


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of Baton's programs")
    parser.add_argument("--shape", choices=SHAPES, default="8b")
    parser.add_argument("--input-len", type=int, default=64)
    parser.add_argument("--output-len", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3)
    return parser


def report(rows: Iterable[tuple[str, tuple[float, float]]]) -> None:
    print("tokens/s, and their ratio to the first row's")
    first = None
    for name, (prefill, stream) in rows:
        first = first or (prefill, stream)
        print(f"{name:8} prefill {prefill:7.1f} ({prefill / first[0]:.2f})", end="")
        print(f"   one stream {stream:6.2f} ({stream / first[1]:.2f})", flush=True)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--formats", choices=FORMATS, nargs="+", default=list(FORMATS))
    if parser.parse_args().device == "cuda":
        parser.set_defaults(input_len=DECODE_PROMPT_TOKENS, output_len=DECODE_TOKENS)
    options = parser.parse_args()
    report((name, measure(options, FORMATS[name], device=options.device)) for name in options.formats)


if __name__ == "__main__":
    run_script(main)
