#!/usr/bin/env python3
"""Compares Baton's top-k with torch.topk, on the same GPU. It needs PyTorch with CUDA.

    tests/bench/top_k.py build/bin

Both choose among normally distributed fp32 scores, and are replayed from a graph. torch.topk is spared its sort.
Fails unless Baton is 4 times as fast in geometric mean, and nowhere slower.
"""

import argparse
import re
import statistics
import sys
from pathlib import Path

import torch
from torch_peer import baton_kernels, microseconds

LAUNCHES = 32
TARGET = 4


def torch_microseconds(k: int, rows: int, count: int) -> float:
    scores = torch.randn(rows, count, device="cuda")

    def choose() -> None:
        for _ in range(LAUNCHES):
            torch.topk(scores, k, sorted=False)

    return float(microseconds(choose)) / LAUNCHES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin", type=Path, help="the folder of baton-bench-kernels")
    ours = baton_kernels(parser.parse_args().bin, "top_k", "top-k")

    print(f"\nPyTorch {torch.__version__}")
    ratios: list[float] = []
    for row in ours:
        theirs = torch_microseconds(*map(int, re.findall(r"\d+", row["shape"])))
        ratios.append(theirs / row["us"])
        print(f"{row['shape']}: Baton {row['us']:.1f} us, torch.topk {theirs:.1f}: {ratios[-1]:.2f} x")
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.2f} x, least {min(ratios):.2f} x")
    return 0 if mean >= TARGET and min(ratios) >= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
