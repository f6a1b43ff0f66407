#!/usr/bin/env python3
"""Compares one unsplit Baton worker behind its router with llama.cpp's server, on the same cores.

    tests/bench/llama_peer.py build/bin FOLDER --llama-server llama.cpp/build/bin/llama-server --gguf f16.gguf bf16.gguf

FOLDER is a model's, and each GGUF file is that model as llama.cpp's convert_hf_to_gguf.py writes it. The servers take
turns, round after round, with the same threads and greedy requests. Each figure is the median of its rounds.
"""

import argparse
import contextlib
import json
import os
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dummy_cluster import run_script
from peer import Row, serve_peer
from under_load import Program, bench, serve


@dataclass(frozen=True)
class Figure:
    title: str
    row: Row
    requests: int
    tokens_per_second: Callable[[Any], float]


STREAMS = 16
CONTEXT_TOKENS = 1024
FIGURES = [
    Figure("Prefill of 512 tokens", Row(1, 512, 1), 3, lambda point: 512e3 / point["median_ttft_ms"]),
    Figure("One stream, 128 in and 128 out", Row(1, 128, 128), 1, lambda point: 1e3 / point["median_tpot_ms"]),
    Figure("16 streams, 32 in and 96 out", Row(STREAMS, 32, 96), STREAMS, lambda point: point["output_throughput"]),
]
WARM_UP = Row(2, 16, 4)


def start_servers(stack: contextlib.ExitStack, options: argparse.Namespace) -> dict[str, str]:
    """Each one's URL by its name, Baton's first."""
    flags = ["--device=cpu", f"--threads={options.threads}", f"--kv-cache-tokens={STREAMS * CONTEXT_TOKENS}"]
    urls = {"Baton": stack.enter_context(serve(options.bin_dir, options.model, [Program("decode", flags)])).url}
    logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    for gguf in options.gguf:
        command = [options.llama_server, "--model", gguf, "--threads", options.threads, "--parallel", STREAMS]
        command += ["--ctx-size", STREAMS * CONTEXT_TOKENS, *options.llama_flags.split()]
        name = f"llama.cpp, {gguf.stem}"
        urls[name] = stack.enter_context(serve_peer(name, list(map(str, command)), logs / gguf.name, {}))
    return urls


def compare(options: argparse.Namespace) -> None:
    vocabulary = json.loads((options.model / "config.json").read_text())["vocab_size"]
    with contextlib.ExitStack() as stack:
        urls = start_servers(stack, options)
        for url in urls.values():
            bench(options.bin_dir, url, WARM_UP.flags(WARM_UP.streams, vocabulary))
        print(f"| Tokens/s | {' | '.join(urls)} | Baton / the best |\n| --- |{' ---: |' * (len(urls) + 1)}")
        for figure in FIGURES:
            rounds: dict[str, list[float]] = {name: [] for name in urls}
            for name in list(urls) * options.rounds:
                point = bench(options.bin_dir, urls[name], figure.row.flags(figure.requests, vocabulary))
                figure.row.check_counts(name, point, figure.requests)
                rounds[name].append(figure.tokens_per_second(point))
            ours, *theirs = map(statistics.median, rounds.values())
            cells = " | ".join(f"{speed:,.0f}" for speed in [ours, *theirs])
            print(f"| {figure.title} | {cells} | {ours / max(theirs):.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of Baton's programs")
    parser.add_argument("model", type=Path, metavar="FOLDER")
    parser.add_argument("--llama-server", type=Path, required=True, metavar="PROGRAM")
    parser.add_argument("--gguf", type=Path, nargs="+", required=True, metavar="FILE")
    parser.add_argument("--llama-flags", default="", help="more for llama-server, as one string")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    compare(parser.parse_args())


if __name__ == "__main__":
    run_script(main)
