#!/usr/bin/env python3
"""Compares Baton's paged prefill attention with cuDNN's unpaged one, on the same GPU. It needs PyTorch with CUDA.

    tests/bench/cudnn_attention.py build/bin

Both are causal, with 32 heads of 128 over 8 KV heads, on values uniform in +-2, and replayed from a graph.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

HEADS = 32
KV_HEADS = 8
HEAD_DIM = 128
LAUNCHES = 8
ROUNDS = 5


def random_heads(tokens: int, heads: int) -> torch.Tensor:
    return torch.empty(1, tokens, heads, HEAD_DIM, device="cuda", dtype=torch.bfloat16).uniform_(-2, 2).transpose(1, 2)


def cudnn_microseconds(tokens: int) -> float:
    """Times as `baton bench kernels` does."""
    queries = random_heads(tokens, HEADS)
    layers = [(random_heads(tokens, KV_HEADS), random_heads(tokens, KV_HEADS)) for _ in range(LAUNCHES)]

    def attend() -> None:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            for keys, values in layers:
                torch.nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)

    attend()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        attend()
    rounds: list[float] = []
    for _ in range(ROUNDS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        rounds.append(start.elapsed_time(end) * 1e3 / LAUNCHES)
    return statistics.median(rounds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin", type=Path, help="the folder of baton")
    baton = parser.parse_args().bin.resolve() / "baton"
    with tempfile.NamedTemporaryFile() as file:
        if code := subprocess.run([baton, "bench", "kernels", "--suite=attention", f"--json={file.name}"]).returncode:
            return code
        ours = [row for row in json.load(file)["kernels"] if row["kernel"] == "prefill attention"]

    print(f"\ncuDNN {torch.backends.cudnn.version()}, through PyTorch {torch.__version__}")
    for row in ours:
        ratio = cudnn_microseconds(int(row["shape"])) / row["us"]
        theirs = row["tflops"] / ratio
        print(f"{row['shape']} tokens: Baton {row['tflops']:.0f} TFLOP/s, cuDNN {theirs:.0f}: {ratio:.2f} x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
