#!/usr/bin/env python3
"""Measures the share of its time that a GPU spends between steps while streams decode, by its own clock.

    tests/bench/idle.py [--streams 256] build/bin [--quantization fp8]

One unsplit worker stands behind a router. The weights are random. It needs about 35 GiB of GPU memory.
"""

import argparse
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dummy_cluster import LOOPBACK, TIMEOUT_SECONDS, run_script, wait_for
from peer import Row
from serving import KV_TOKENS, SHAPES, VOCABULARY, free_port
from under_load import Program, bench, serve
from vllm_peer import write_model

PROMPT_TOKENS, OUTPUT_TOKENS = 128, 384
# Of each stream's rows. Before and after, not every stream runs.
FIRST_TOKEN, LAST_TOKEN = 32, 352
SAMPLE = re.compile(r'^baton_(?:device_seconds|computed_tokens|steps)_total(?:{\w+="(\w+)"})? (\S+)$', re.MULTILINE)


def counters_after(port: int, rows: int) -> dict[str, float]:
    """By their label's value, as soon as this many rows have been decoded."""
    counters: dict[str, float] = {}

    def has_come() -> bool:
        with LOOPBACK.open(f"http://127.0.0.1:{port}/metrics", timeout=TIMEOUT_SECONDS) as reply:
            counters.update({label or "steps": float(value) for label, value in SAMPLE.findall(reply.read().decode())})
        return bool(counters["decode"] >= rows)

    wait_for(has_come, f"{rows} decoded rows")
    return counters


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", choices=SHAPES, default="8b")
    parser.add_argument("--streams", type=int, default=256)
    parser.add_argument("bin_dir", type=Path, help="the folder of Baton's programs")
    parser.add_argument("worker_flags", nargs=argparse.REMAINDER, help="more for baton-decode")
    options = parser.parse_args()

    port, row = free_port(), Row(options.streams, PROMPT_TOKENS, OUTPUT_TOKENS)
    flags = ["--device=cuda", "--load-format=dummy", f"--kv-cache-tokens={KV_TOKENS}", f"--metrics-port={port}"]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        write_model(Path(folder), SHAPES[options.shape])
        with serve(options.bin_dir, Path(folder), [Program("decode", flags + options.worker_flags)]) as router:
            load = pool.submit(bench, options.bin_dir, router.url, row.flags(row.streams, VOCABULARY))
            first, last = (counters_after(port, tokens * row.streams) for tokens in (FIRST_TOKEN, LAST_TOKEN))
            row.check_counts("Baton", load.result(), row.streams)

    steps, rows, busy, idle = (last[key] - first[key] for key in ("steps", "decode", "busy", "idle"))
    print(f"{steps:.0f} steps of {rows / steps:.0f} rows took {busy / steps * 1e3:.2f} ms each")
    print(f"idle between them: {idle / steps * 1e6:.1f} us a step, {idle / (busy + idle):.2%} of the time")


if __name__ == "__main__":
    run_script(main)
