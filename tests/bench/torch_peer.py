"""What the comparisons of Baton's kernels with PyTorch's have in common."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

ROUNDS = 5


def baton_kernels(folder: Path, suite: str, kernel: str) -> list[dict[str, Any]]:
    """Runs a suite of `baton bench kernels`, and returns its measurements of one kernel."""
    with tempfile.NamedTemporaryFile() as file:
        command = [str(folder.resolve() / "baton-bench-kernels"), f"--suite={suite}", f"--json={file.name}"]
        if code := subprocess.run(command).returncode:
            sys.exit(code)
        return [row for row in json.load(file)["kernels"] if row["kernel"] == kernel]


def microseconds(launch: Callable[[], None]) -> float:
    """Times a graph of `launch`, as `baton bench kernels` does."""
    launch()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch()
    rounds: list[float] = []
    for _ in range(ROUNDS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        rounds.append(start.elapsed_time(end) * 1e3)
    return statistics.median(rounds)
