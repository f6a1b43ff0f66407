#!/usr/bin/env python3
"""Measures what splitting buys on two CPU cores, when long prompts arrive during streams.

    tests/bench/split.py build/bin FOLDER

FOLDER is a model's. Each layout has one worker pinned to each core, and gets the same requests at the same times. The
default rates keep SmolLM2-135M well within what either layout can serve on cores that prefill 380 tokens/s.
"""

import argparse
import json
import os
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path

from dummy_cluster import run_script
from under_load import Program, bench, serve

STREAM = {"input_length": 32, "output_length": 128}
LONG_ANSWER_TOKENS = 8
WORKER_FLAGS = ["--device=cpu", "--threads=1", "--kv-cache-tokens=16384", "--peer-timeout-seconds=60"]

# Smaller steps are the remedy that an unsplit worker has, so they belong in the comparison.
LAYOUTS: dict[str, tuple[Sequence[str], Sequence[str]]] = {
    "1 prefill, 1 decode": (["prefill", "decode"], []),
    "2 unsplit": (["decode", "decode"], []),
    "2 unsplit, 64 tokens a step": (["decode", "decode"], ["--max-num-batched-tokens=64", "--max-num-seqs=64"]),
}


def write_trace(options: argparse.Namespace, path: Path) -> None:
    """Two Poisson processes, each with exactly its expected number of arrivals."""
    generator = random.Random(options.seed)
    long_prompt = {"input_length": options.long_tokens, "output_length": LONG_ANSWER_TOKENS}
    rows = [
        shape | {"timestamp": round(generator.uniform(0, options.seconds * 1000))}
        for shape, rate in [(STREAM, options.stream_rate), (long_prompt, options.long_rate)]
        for _ in range(round(rate * options.seconds))
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def measure(options: argparse.Namespace, trace: Path, name: str) -> str:
    roles, flags = LAYOUTS[name]
    workers = [Program(role, [*WORKER_FLAGS, *flags], core) for role, core in zip(roles, options.cores, strict=True)]
    with serve(options.bin_dir, options.model, workers) as router:
        # Faults the weights in, and pairs the workers.
        bench(options.bin_dir, router.url, ["--num-prompts=2", "--input-len=128", "--output-len=4"])
        load = [f"--dataset-path={trace}", "--num-prompts=1m", "--temperature=0", "--goodput", *options.goodput]
        point = bench(options.bin_dir, router.url, load)
    # Chunks, because a pause is no shorter for ending with two tokens.
    keys = ["median_chunk_gap_ms", "p99_chunk_gap_ms", "max_chunk_gap_ms", "median_ttft_ms", "p99_ttft_ms"]
    latencies = " | ".join(f"{point[key]:,.0f}" for key in keys)
    return f"| {name} | {latencies} | {point['good']} of {point['completed']} | {point['request_goodput']:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of Baton's programs")
    parser.add_argument("model", type=Path, metavar="FOLDER")
    parser.add_argument("--cores", type=int, nargs=2, default=sorted(os.sched_getaffinity(0))[:2])
    parser.add_argument("--seconds", type=float, default=55, help="of arrivals, for each layout")
    parser.add_argument("--stream-rate", type=float, default=0.7, help="streams a second")
    parser.add_argument("--long-rate", type=float, default=0.3, help="long prompts a second")
    parser.add_argument("--long-tokens", type=int, default=512)
    parser.add_argument("--goodput", nargs="+", default=["ttft:5000", "tpot:50", "chunk_gap:500"], metavar="KEY:MS")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if len(set(options.cores)) != 2:
        parser.error("it needs two different cores")
    if round(options.stream_rate * options.seconds) < 1:
        parser.error("no stream would arrive; raise --seconds or --stream-rate")

    print(f"Times are in ms. A good request is within {', '.join(options.goodput)}.\n")
    print("| Workers | Median gap | P99 gap | Longest gap | Median TTFT | P99 TTFT | Good | Goodput, requests/s |")
    print("| --- |" + " ---: |" * 7, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.jsonl"
        write_trace(options, trace)
        for name in LAYOUTS:
            print(measure(options, trace, name), flush=True)


if __name__ == "__main__":
    run_script(main)
