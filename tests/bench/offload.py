#!/usr/bin/env python3
"""Compares restoring a prompt's KV from host memory with computing it, by the time to the first token.

    tests/bench/offload.py build/bin
    tests/bench/offload.py --device cpu --shape small --tokens 1024 build/bin

The weights are random, so nothing is downloaded. The default needs about 20 GiB of GPU memory and 8 GiB of the host's.
It fails unless every restored prompt gives the same tokens and logprobs, and restoring is at least 5 times faster.
"""

import argparse
import json
import random
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from dummy_cluster import LOOPBACK, TIMEOUT_SECONDS, BenchmarkError, run_script
from serving import KV_HEADS, SHAPES, VOCABULARY, Shape, serve

ALL_SHAPES = SHAPES | {"small": Shape(layers=4, hidden=1024, intermediate=2048, is_tied=True)}
BLOCK_TOKENS = 64
OUTPUT_TOKENS = 8
# One more prompt than the pool holds takes turns, so each has been wholly evicted by the time it returns.
PROMPTS_IN_POOL = 2
PROMPTS_ON_HOST = 8
REQUIRED_RATIO = 5


@dataclass(frozen=True)
class Answer:
    first_token_seconds: float
    cached_tokens: int
    tokens: list[tuple[int, float]]  # With their logprobs.


def ask(port: int, prompt: list[int]) -> Answer:
    body = {"prompt": prompt, "max_tokens": OUTPUT_TOKENS, "temperature": 0, "ignore_eos": True, "logprobs": 0}
    data = json.dumps(body | {"stream": True, "return_token_ids": True, "return_trace": True}).encode()
    start = time.perf_counter()
    with LOOPBACK.open(f"http://127.0.0.1:{port}/v1/completions", data, TIMEOUT_SECONDS) as reply:
        lines = [(time.perf_counter(), line) for line in reply if line.startswith(b"data: {")]

    events = [json.loads(line.removeprefix(b"data: ")) for _, line in lines]
    if "error" in events[-1]:
        raise BenchmarkError(events[-1]["error"]["message"])
    tokens: list[tuple[int, float]] = []
    for choice in (choice for event in events for choice in event["choices"]):
        tokens += zip(choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True)
    return Answer(lines[0][0] - start, events[-1]["trace"]["cached_tokens"], tokens)


def measure(port: int, tokens: int) -> list[tuple[float, float]]:
    """For each of some new prompts, the seconds to the first token when it is computed, and when it is restored."""
    # The last token is always computed, since its logits are needed.
    prompts = [[random.randrange(VOCABULARY) for _ in range(tokens + 1)] for _ in range(PROMPTS_IN_POOL + 1)]
    computed = [ask(port, prompt) for prompt in prompts]
    restored = [ask(port, prompt) for prompt in prompts]
    times = []
    for cold, warm in zip(computed, restored, strict=True):
        if (cold.cached_tokens, warm.cached_tokens) != (0, tokens):
            raise BenchmarkError(f"{cold.cached_tokens} and then {warm.cached_tokens} of {tokens} tokens were cached")
        if cold.tokens != warm.tokens:
            raise BenchmarkError(f"a restored prompt gave {warm.tokens} in place of {cold.tokens}")
        times.append((cold.first_token_seconds, warm.first_token_seconds))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of baton and its services")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shape", default="8b", choices=ALL_SHAPES)
    parser.add_argument("--tokens", type=int, default=8192, help=f"a multiple of {BLOCK_TOKENS}")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 101), metavar="1..100")
    options = parser.parse_args()
    if options.tokens <= 0 or options.tokens % BLOCK_TOKENS:
        parser.error(f"--tokens is {options.tokens} but must be a positive multiple of {BLOCK_TOKENS}")

    shape = ALL_SHAPES[options.shape]
    kv_bytes = options.tokens * shape.layers * 2 * KV_HEADS * shape.head_dim * 2
    flags = [
        f"--device={options.device}",
        f"--block-size={BLOCK_TOKENS}",
        f"--kv-cache-tokens={PROMPTS_IN_POOL * options.tokens + BLOCK_TOKENS}",
        f"--kv-offloading-size={PROMPTS_ON_HOST * kv_bytes / 2**30}",
    ]
    with serve(options.bin_dir / "baton", shape, flags) as port:
        times = [pair for _ in range(options.rounds) for pair in measure(port, options.tokens)]

    computed, restored = (statistics.median(column) for column in zip(*times, strict=True))
    print(f"{options.tokens:,} tokens, {kv_bytes / 2**20:,.0f} MiB of KV; the same answer for all {len(times)} prompts")
    print("| | Median first token, ms | Longest, ms |\n| --- | ---: | ---: |")
    print(f"| Computed | {1000 * computed:.1f} | {1000 * max(cold for cold, _ in times):.1f} |")
    print(f"| Restored | {1000 * restored:.1f} | {1000 * max(warm for _, warm in times):.1f} |")
    print(f"Restoring is {computed / restored:.1f} times faster.")
    if computed < REQUIRED_RATIO * restored:
        raise BenchmarkError(f"that is less than {REQUIRED_RATIO} times")


if __name__ == "__main__":
    run_script(main)
