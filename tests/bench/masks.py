#!/usr/bin/env python3
"""Compares the throughput of 64 streams under a JSON Schema with that of 64 free ones, on one worker.

    tests/bench/masks.py build/bin FOLDER [--worker-flags '--load-format dummy']

FOLDER is a model's, with its tokenizer. The schema is of a list too long to finish, so both write as many tokens.
"""

import argparse
import json
import statistics
from pathlib import Path

from dummy_cluster import BenchmarkError, run_script
from under_load import Program, bench, serve

FIELDS = {
    "name": {"type": "string", "maxLength": 24},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "role": {"enum": ["admin", "editor", "viewer"]},
    "tags": {"type": "array", "items": {"type": "string", "pattern": "[a-z]{2,8}"}, "maxItems": 3},
}
SCHEMA = {"type": "array", "minItems": 10000, "items": {"properties": FIELDS, "required": list(FIELDS)}}
BODIES = {"free": {}, "masked": {"structured_outputs": {"json": SCHEMA}, "ignore_eos": None}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of Baton's programs")
    parser.add_argument("model", type=Path, metavar="FOLDER")
    parser.add_argument("--worker-flags", default="", help="more for baton-decode, as one string")
    parser.add_argument("--streams", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=256, help="of each stream")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    speeds: dict[str, list[float]] = {name: [] for name in BODIES}
    with serve(options.bin_dir, options.model, [Program("decode", options.worker_flags.split())]) as router:

        def measure(name: str, streams: int, tokens: int) -> float:
            load = [f"--num-prompts={streams}", f"--max-concurrency={streams}", "--input-len=8"]
            body = json.dumps(BODIES[name] | {"temperature": 1})
            point = bench(options.bin_dir, router.url, [*load, f"--output-len={tokens}", f"--extra-body={body}"])
            if point["total_output_tokens"] != streams * tokens:
                raise BenchmarkError(f"the {name} streams wrote {point['total_output_tokens']:,} tokens")
            return float(point["output_throughput"])

        measure("masked", 1, 2)  # Compiles the schema.
        for name in list(BODIES) * options.rounds:
            speeds[name].append(measure(name, options.streams, options.tokens))
    free, masked = map(statistics.median, speeds.values())
    print(f"{free:,.0f} tokens/s free and {masked:,.0f} masked: a ratio of {masked / free:.3f}")


if __name__ == "__main__":
    run_script(main)
