#!/usr/bin/env python3
"""Compares the latencies that `baton bench plan` predicts with those of real workers on two CPU cores.

    tests/bench/plan_accuracy.py build/bin FOLDER

FOLDER is a model's. The costs are fitted once, to one prefill and one decode worker. Each fleet then gets a workload
that the fit has not seen, for real and in simulation, with the same lengths and arrival times. The machine must be
doing nothing else. The default rate suits SmolLM2-135M on cores that prefill 380 tokens/s.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dummy_cluster import run_script
from under_load import Program, bench, serve

WORKER_FLAGS = ["--device=cpu", "--threads=1", "--kv-cache-tokens=16384", "--peer-timeout-seconds=60"]
ROUTER_FLAGS = ["--disaggregation=always"]
# The costs are fitted to the first.
FLEETS = {"1 prefill + 1 decode": ["prefill", "decode"], "2 unsplit": ["decode", "decode"]}
FIGURES = {
    "median_ttft_ms": "Median time to first token",
    "median_itl_ms": "Median time between tokens",
    "median_tpot_ms": "Median time per output token",
    "median_e2el_ms": "Median end to end",
    "p90_ttft_ms": "P90 time to first token",
}
TARGET = 0.2  # For the medians.


def plan(bin_dir: Path, flags: Sequence[str]) -> str:
    command = [str(bin_dir / "baton"), "bench", "plan", *flags]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def compare(options: argparse.Namespace, roles: Sequence[str], costs: Path) -> tuple[Any, Any]:
    """The measured and the simulated figures."""
    workload = [
        f"--request-rate={options.rate}",
        f"--num-prompts={max(1, round(options.rate * options.seconds))}",
        f"--input-len={options.input_len}",
        f"--output-len={options.output_len}",
        "--random-range-ratio=0.7",
        f"--seed={options.seed}",
    ]
    workers = [Program(role, WORKER_FLAGS, core) for role, core in zip(roles, options.cores, strict=True)]
    with serve(options.bin_dir, options.model, workers, ROUTER_FLAGS) as router:
        # Faults each worker's weights in.
        bench(options.bin_dir, router.url, ["--num-prompts=2", "--input-len=32", "--output-len=4"])
        if not costs.exists():
            fit = [f"--url={router.url}", f"--save-costs={costs}", f"--fit-seconds={options.fit_seconds}"]
            print(plan(options.bin_dir, fit), end="", flush=True)
        measured = bench(options.bin_dir, router.url, workload)
    fleet = [f"--{role}-workers={roles.count(role)}" for role in ["prefill", "decode"]]
    report = json.loads(plan(options.bin_dir, ["--json", f"--costs={costs}", *fleet, *ROUTER_FLAGS, *workload]))
    return measured, report["fleets"][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of Baton's programs")
    parser.add_argument("model", type=Path, metavar="FOLDER")
    parser.add_argument("--cores", type=int, nargs=2, default=sorted(os.sched_getaffinity(0))[:2])
    parser.add_argument("--fit-seconds", type=float, default=20)
    parser.add_argument("--seconds", type=float, default=26, help="of arrivals, for each fleet")
    parser.add_argument("--rate", type=float, default=1.5, help="requests a second")
    parser.add_argument("--input-len", type=int, default=120)
    parser.add_argument("--output-len", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if len(set(options.cores)) != 2:
        parser.error("it needs two different cores")

    with tempfile.TemporaryDirectory() as folder:
        results = {name: compare(options, roles, Path(folder) / "costs.json") for name, roles in FLEETS.items()}
    print("| Fleet | Figure | Measured, ms | Simulated, ms | Error |\n| --- | --- | ---: | ---: | ---: |")
    worst = 0.0
    for name, (measured, simulated) in results.items():
        for key, title in FIGURES.items():
            error = simulated[key] / measured[key] - 1
            print(f"| {name} | {title} | {measured[key]:,.1f} | {simulated[key]:,.1f} | {error:+.1%} |")
            if key.startswith("median"):
                worst = max(worst, abs(error))
    if worst > TARGET:
        sys.exit(f"A median is off by {worst:.1%}, and the target is {TARGET:.0%}.")


if __name__ == "__main__":
    run_script(main)
