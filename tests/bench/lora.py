#!/usr/bin/env python3
"""Compares the throughput of 64 streams over 8 rank-16 adapters with that of 64 on the base model, on one worker.

    tests/bench/lora.py build/bin FOLDER [--worker-flags '--load-format dummy']

FOLDER is a model's; with dummy weights its config.json is enough. The adapters are random and adapt every matrix.
"""

import argparse
import json
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dummy_cluster import run_script
from random_adapter import write_adapter
from under_load import Program, bench, serve


def compare(options: argparse.Namespace, folder: Path) -> None:
    config = json.loads((options.model / "config.json").read_text())
    names = [f"adapter{index}" for index in range(options.adapters)]
    flags = [*options.worker_flags.split(), "--no-enable-prefix-caching", "--lora-modules"]
    flags += [f"{name}={write_adapter(folder / name, config, options.rank, seed)}" for seed, name in enumerate(names)]
    streams = options.streams // len(names)
    load = [f"--num-prompts={streams}", f"--max-concurrency={streams}", "--temperature=0"]
    load += [f"--input-len={options.input_len}", f"--output-len={options.output_len}"]

    with serve(options.bin_dir, options.model, [Program("decode", flags)]) as router:

        def measure(models: list[str]) -> float:
            """With one load generator for each of the models, all at once."""
            with ThreadPoolExecutor(len(models)) as pool:
                points = list(pool.map(lambda m: bench(options.bin_dir, router.url, [*load, f"--model={m}"]), models))
            return float(sum(p["total_output_tokens"] for p in points) / max(p["duration"] for p in points))

        rounds = [(measure([str(options.model)] * len(names)), measure(names)) for _ in range(options.rounds)]
    base, adapted = map(statistics.median, zip(*rounds, strict=True))
    print(f"{base:,.0f} tokens/s on the base model and {adapted:,.0f} with adapters: a ratio of {adapted / base:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of Baton's programs")
    parser.add_argument("model", type=Path, metavar="FOLDER")
    parser.add_argument("--worker-flags", default="", help="more for baton-decode, as one string")
    parser.add_argument("--adapters", type=int, default=8)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--streams", type=int, default=64)
    parser.add_argument("--input-len", type=int, default=128)
    parser.add_argument("--output-len", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    run_script(main)
