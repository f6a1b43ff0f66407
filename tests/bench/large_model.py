#!/usr/bin/env python3
"""Serves a published model's shape with made-up weights, and times one stream at each prompt length.

    tests/bench/large_model.py build/bin MODEL_FOLDER [--layers 8] [--split] [--prompts 4096 131072]

Only the folder's config.json is read. With --split, a prefill and a decode worker share the device.
"""

import argparse
import json
import shlex
import tempfile
import time
from pathlib import Path

from dummy_cluster import LOOPBACK, TIMEOUT_SECONDS, BenchmarkError, run_script
from under_load import Program, Router, serve

NEW_TOKENS = 128
# These have an entry for each layer.
LAYER_LISTS = ("compress_ratios", "layer_types", "mlp_layer_types")


def measure(router: Router, prompt_tokens: int, seed: int) -> str:
    prompt = [(seed + 7919 * index * index) % 30_011 for index in range(prompt_tokens)]
    body = {"prompt": prompt, "max_tokens": NEW_TOKENS, "ignore_eos": True, "stream": True, "return_trace": True}
    start = time.perf_counter()
    with LOOPBACK.open(f"{router.url}/v1/completions", json.dumps(body).encode(), 5 * TIMEOUT_SECONDS) as reply:
        events = [(time.perf_counter(), json.loads(line[6:])) for line in reply if line.startswith(b"data: {")]
    last = events[-1][1]
    if "trace" not in last or last["trace"]["cached_tokens"]:
        raise BenchmarkError(f"the stream ended with {last}")
    # The first token may come from the prefill worker, ahead of the hand-off.
    arrivals = [at for at, event in events if event["choices"]]
    gaps = sorted(later - earlier for earlier, later in zip(arrivals[1:], arrivals[2:], strict=False))
    text = f"{prompt_tokens:9,} tokens: first token after {arrivals[0] - start:.2f} s"
    text += f", then {1e3 * gaps[len(gaps) // 2]:.2f} ms a step"
    if transfer := last["trace"].get("transfer"):
        text += f"; {transfer['bytes'] / prompt_tokens:,.0f} bytes of KV moved for each token"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of Baton's programs")
    parser.add_argument("model", type=Path)
    parser.add_argument("--layers", type=int, help="keep only the first ones")
    parser.add_argument("--split", action="store_true")
    parser.add_argument("--prompts", type=int, nargs="+", default=[4096])
    parser.add_argument("--worker-flags", type=shlex.split, default=[])
    options = parser.parse_args()

    config = json.loads((options.model / "config.json").read_text())
    if options.layers:
        config |= {name: config[name][: options.layers] for name in LAYER_LISTS if name in config}
        config["num_hidden_layers"] = options.layers
    roles = ["prefill", "decode"] if options.split else ["decode"]
    flags = ["--load-format=dummy", f"--kv-cache-tokens={max(options.prompts) + 8 * NEW_TOKENS}"]
    workers = [Program(role, [*flags, f"--colocated-workers={len(roles)}", *options.worker_flags]) for role in roles]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        start = time.perf_counter()
        with serve(options.bin_dir, Path(folder), workers, ["--disaggregation=always"] * options.split) as router:
            print(f"{config['num_hidden_layers']} layers, ready after {time.perf_counter() - start:.1f} s", flush=True)
            measure(router, 256, seed=0)  # Warms up.
            for seed, prompt_tokens in enumerate(options.prompts, 1):
                print(measure(router, prompt_tokens, seed), flush=True)


if __name__ == "__main__":
    run_script(main)
