#!/usr/bin/env python3
"""Shows whether memory and descriptors stay flat while a cluster serves many short requests.

    tests/bench/soak.py build/bin FOLDER

FOLDER is a model's, and only its tokenizer and chat template are used. Every request has its own connection and
prompt. A fifth each are streamed chats, plain completions, several samples with a stop string, clients that hang
up, and bad requests.
"""

import argparse
import contextlib
import json
import os
import random
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dummy_cluster import (
    LOOPBACK,
    SMALLEST_CONFIG,
    TIMEOUT_SECONDS,
    BenchmarkError,
    Cluster,
    Service,
    run_script,
    wait_for,
)

CONFIG = SMALLEST_CONFIG | {"max_position_embeddings": 4096}
CLIENTS = 16
ROUNDS = 10


def post(cluster: Cluster, body: bytes) -> int:
    try:
        with LOOPBACK.open(f"{cluster.url}/v1/completions", body, TIMEOUT_SECONDS) as reply:
            reply.read()
            return int(reply.status)
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def send(cluster: Cluster, number: int) -> None:
    generator = random.Random(number)
    text = " ".join(generator.randbytes(4).hex() for _ in range(generator.randint(1, 20)))
    body = {"prompt": text, "max_tokens": 3, "temperature": 0}
    status = expected = 200
    match number % 5:
        case 0:
            list(cluster.stream("/v1/chat/completions", body | {"messages": [{"role": "user", "content": text}]}))
        case 1:
            status = post(cluster, json.dumps(body | {"logprobs": 2}).encode())
        case 2:
            status = post(cluster, json.dumps(body | {"n": 2, "temperature": 1, "stop": ["e", text]}).encode())
        case 3:
            with contextlib.closing(cluster.stream("/v1/completions", body | {"max_tokens": 1000})) as events:
                next(events)
        case _:
            bad = [json.dumps(body)[:-9], json.dumps(body | {"prompt": [10**9]})][number % 2]
            status, expected = post(cluster, bad.encode()), 400
    if status != expected:
        raise BenchmarkError(f"request {number} got status {status} instead of {expected}")


def usage(service: Service) -> str:
    folder = Path(f"/proc/{service.process.pid}")
    resident_bytes = int((folder / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return f"{resident_bytes / 2**20:.1f} MiB, {len(os.listdir(folder / 'fd'))}"


def soak(cluster: Cluster, requests: int) -> None:
    services = [cluster.router, cluster.prefill, *cluster.decode]
    print("| Requests | Router: memory, descriptors | Prefill | Decode | Decode |\n" + "| --- " * 5 + "|")
    sent = 0
    with ThreadPoolExecutor(CLIENTS) as pool:
        for end in (requests * (i + 1) // ROUNDS for i in range(ROUNDS)):
            list(pool.map(lambda number: send(cluster, number), range(sent, end)))
            sent = end
            wait_for(lambda: not any(w["load"]["running_sequences"] for w in cluster.workers()), "an idle cluster")
            time.sleep(1)  # For the last connections to close.
            print(f"| {sent:,} |", " | ".join(map(usage, services)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of baton-router, baton-prefill and baton-decode")
    parser.add_argument("model", type=Path, help="a folder with config.json, a tokenizer and a chat template")
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    config = CONFIG | {"vocab_size": json.loads((options.model / "config.json").read_text())["vocab_size"]}
    files = [*options.model.glob("tokenizer*.json"), *options.model.glob("*.jinja")]
    with contextlib.ExitStack() as stack:
        soak(Cluster(stack, options.bin_dir, options.device, config, files), options.requests)


if __name__ == "__main__":
    run_script(main)
