#!/usr/bin/env python3
"""Measures how long a client waits when a worker is killed or frozen, with every timeout at its default.

    tests/bench/recovery.py build/bin

The model is tiny and its weights are random, so the figures leave out the time to compute a real prompt again.
"""

import argparse
import contextlib
import functools
import random
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dummy_cluster import BenchmarkError, Cluster, Service, run_script

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 1024,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "vocab_size": 512,
}
PROMPT_TOKENS = 128
OUTPUT_TOKENS = 300
FAULTS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}


def busy_decode_worker(cluster: Cluster) -> Service:
    running = {worker["address"]: worker["load"]["running_sequences"] for worker in cluster.workers()}
    return max(cluster.decode, key=lambda worker: running[worker.address])


def stream(cluster: Cluster, max_tokens: int) -> Iterator[Any]:
    prompt = [random.randrange(512) for _ in range(PROMPT_TOKENS)]
    body = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "return_trace": True}
    yield from cluster.stream("/v1/completions", body)


def longest_pause(events: Iterator[Any]) -> tuple[float, Any]:
    """The longest wait for one of the remaining events, in seconds, and the request's trace."""
    longest, before, trace = 0.0, time.monotonic(), None
    for event in events:
        now = time.monotonic()
        longest, before, trace = max(longest, now - before), now, event.get("trace")
    return longest, trace


def fail_decode(cluster: Cluster, fault: signal.Signals) -> float:
    """The fault comes in the middle of a stream."""
    events = stream(cluster, OUTPUT_TOKENS)
    for _ in range(10):
        next(events)
    busy_decode_worker(cluster).process.send_signal(fault)
    pause, trace = longest_pause(events)
    if trace["migrations"] != 1:
        raise BenchmarkError("the stream ended before the fault; run it on a quieter machine")
    return pause


def fail_prefill(cluster: Cluster, fault: signal.Signals) -> float:
    """The fault comes as a request is sent, which is the worst moment for a freeze."""
    cluster.prefill.process.send_signal(fault)
    return longest_pause(stream(cluster, 2))[0]


def measure(bin_dir: Path, device: str, scenario: Callable[[Cluster], float]) -> float:
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack, bin_dir, device, CONFIG)
        for _ in cluster.decode:
            list(stream(cluster, 2))  # Pairs the workers, which take turns.
        return scenario(cluster)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of baton-router, baton-prefill and baton-decode")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 101), metavar="1..100")
    options = parser.parse_args()

    scenarios: dict[str, Callable[[Cluster], float]] = {"none": lambda c: longest_pause(stream(c, OUTPUT_TOKENS))[0]}
    for name, fault in FAULTS.items():
        scenarios[f"{name} a decode worker"] = functools.partial(fail_decode, fault=fault)
        scenarios[f"{name} a prefill worker"] = functools.partial(fail_prefill, fault=fault)
    print("| Fault | Median pause, s | Longest, s |\n| --- | --- | --- |")
    for name, scenario in scenarios.items():
        pauses = [measure(options.bin_dir, options.device, scenario) for _ in range(options.rounds)]
        print(f"| {name} | {statistics.median(pauses):.2f} | {max(pauses):.2f} |", flush=True)


if __name__ == "__main__":
    run_script(main)
