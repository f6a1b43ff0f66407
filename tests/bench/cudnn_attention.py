#!/usr/bin/env python3
"""Compares Baton's paged prefill attention with cuDNN's unpaged one, on the same GPU. It needs PyTorch with CUDA.

    tests/bench/cudnn_attention.py build/bin

Both are causal, with 32 heads of 128 over 8 KV heads, on values uniform in +-2, and replayed from a graph.
"""

import argparse
import sys
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_peer import baton_kernels, microseconds

HEADS = 32
KV_HEADS = 8
HEAD_DIM = 128
LAUNCHES = 8


def random_heads(tokens: int, heads: int) -> torch.Tensor:
    return torch.empty(1, tokens, heads, HEAD_DIM, device="cuda", dtype=torch.bfloat16).uniform_(-2, 2).transpose(1, 2)


def cudnn_microseconds(tokens: int) -> float:
    queries = random_heads(tokens, HEADS)
    layers = [(random_heads(tokens, KV_HEADS), random_heads(tokens, KV_HEADS)) for _ in range(LAUNCHES)]

    def attend() -> None:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            for keys, values in layers:
                torch.nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)

    return float(microseconds(attend)) / LAUNCHES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin", type=Path, help="the folder of baton")
    ours = baton_kernels(parser.parse_args().bin, "attention", "prefill attention")

    print(f"\ncuDNN {torch.backends.cudnn.version()}, through PyTorch {torch.__version__}")
    for row in ours:
        ratio = cudnn_microseconds(int(row["shape"])) / row["us"]
        theirs = row["tflops"] / ratio
        print(f"{row['shape']} tokens: Baton {row['tflops']:.0f} TFLOP/s, cuDNN {theirs:.0f}: {ratio:.2f} x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
