#!/usr/bin/env python3
"""Measures Baton at the shape of Llama-3.1-8B, through the router, against the ceilings of the same GPU.

    tests/bench/serving.py build/bin

The weights are random, so nothing is downloaded. It needs about 45 GiB of GPU memory.
"""

import argparse
import contextlib
import http.client
import json
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LAYERS = 32
HIDDEN = 4096
INTERMEDIATE = 14336
HEADS = 32
KV_HEADS = 8
HEAD_DIM = 128
VOCABULARY = 128_256

LAYER_WEIGHTS = LAYERS * HIDDEN * ((2 * HEADS + 2 * KV_HEADS) * HEAD_DIM + 3 * INTERMEDIATE)
HEAD_WEIGHTS = VOCABULARY * HIDDEN
# A step reads every matrix once, but only one row of the embedding table.
BYTES_READ_PER_TOKEN = 2 * (LAYER_WEIGHTS + HEAD_WEIGHTS)

DECODE_PROMPT_TOKENS = 128
DECODE_TOKENS = 256
PREFILL_TOKENS = 4096
ROUNDS = 5
START_SECONDS = 120
STOP_SECONDS = 30


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Figure:
    name: str
    measured: str
    value: float
    target: float
    unit: str

    def __str__(self) -> str:
        verdict = "met" if self.value >= self.target else "MISSED"
        return f"{self.name}: {self.measured}, {self.value:.1f}{self.unit} (target {self.target:.0f}: {verdict})"


def write_model(folder: Path) -> None:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_act": "silu",
        "num_hidden_layers": LAYERS,
        "hidden_size": HIDDEN,
        "intermediate_size": INTERMEDIATE,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_DIM,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 131_072,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500_000.0,
        "tie_word_embeddings": False,
    }
    (folder / "config.json").write_text(json.dumps(config))


def prefill_flops(tokens: int) -> int:
    """Counts only the causal half of attention, and the head for the last token alone."""
    attention = 2 * tokens * tokens * HEADS * HEAD_DIM * LAYERS
    return 2 * tokens * LAYER_WEIGHTS + attention + 2 * HEAD_WEIGHTS


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_healthy(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False


@contextlib.contextmanager
def serve(baton: Path, extra_flags: list[str]) -> Iterator[int]:
    """Runs one decode worker behind a router, and gives the router's port."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        write_model(Path(folder))
        port = free_port()
        flags = f"--load-format dummy --device cuda --prefill-workers 0 --decode-workers 1 --port {port} --grpc-port 0"
        command = [str(baton), "serve", folder, *flags.split(), "--kv-cache-tokens", "131072", *extra_flags]
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise BenchmarkError(f"baton serve did not become ready:\n{log.read()}")
                time.sleep(0.1)
            yield port
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


def time_completion(port: int, prompt_tokens: int, new_tokens: int) -> tuple[float, float]:
    """Streams the completion of a new random prompt. Returns the seconds to its first and to its last token."""
    request = {
        "prompt": [random.randrange(VOCABULARY) for _ in range(prompt_tokens)],
        "max_tokens": new_tokens,
        "temperature": 0,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    body = json.dumps(request).encode()
    arrivals: list[float] = []
    usage: dict[str, Any] = {}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        start = time.perf_counter()
        connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        if response.status != 200:
            raise BenchmarkError(f"the router answered {response.status}: {response.read().decode()}")
        for line in response:
            elapsed = time.perf_counter() - start
            if not line.startswith(b"data: {"):
                continue
            chunk = json.loads(line.removeprefix(b"data: "))
            if "error" in chunk:
                raise BenchmarkError(f"the stream failed: {chunk['error']}")
            if chunk["choices"]:
                arrivals.append(elapsed)
            usage = chunk.get("usage") or usage
    if usage.get("completion_tokens") != new_tokens or usage["prompt_tokens_details"]["cached_tokens"] != 0:
        raise BenchmarkError(f"expected {new_tokens} new tokens and none from the cache, but the usage is {usage}")
    return arrivals[0], arrivals[-1]


def time_rounds(port: int, prompt_tokens: int, new_tokens: int) -> list[tuple[float, float]]:
    """Leaves out a first round, which warms up."""
    return [time_completion(port, prompt_tokens, new_tokens) for _ in range(1 + ROUNDS)][1:]


def measure_kernels(tool: Path) -> Any:
    result = subprocess.run([tool, "kernels"], capture_output=True, text=True)
    if result.returncode != 0:
        raise BenchmarkError(result.stderr.strip())
    return json.loads(result.stdout)


def find_program(name: str, *folders: Path) -> Path:
    for folder in folders:
        if (folder / name).is_file():
            return (folder / name).resolve()
    raise BenchmarkError(f"{name} is not in {' or '.join(map(str, folders))}; build with CUDA and the tests")


def measure(bin_folder: Path, serve_flags: list[str]) -> list[Figure]:
    baton = find_program("baton", bin_folder)
    kernels = measure_kernels(find_program("cuda_bench", bin_folder, bin_folder / "../tests/bin"))
    limit = BYTES_READ_PER_TOKEN / (kernels["read_gb_per_s"] * 1e9)
    attention = next(case for case in kernels["decode_attention"] if (case["sequences"], case["context"]) == (64, 4096))
    print(f"{kernels['gpu']}: reads {kernels['read_gb_per_s']:,} GB/s, so the weights in {limit * 1e3:.2f} ms")

    with serve(baton, serve_flags) as port:
        streams = time_rounds(port, DECODE_PROMPT_TOKENS, DECODE_TOKENS)
        prefill = statistics.median(first for first, _ in time_rounds(port, PREFILL_TOKENS, 1))
    token = statistics.median((last - first) / (DECODE_TOKENS - 1) for first, last in streams)

    return [
        Figure("one stream", f"{token * 1e3:.2f} ms a token", 100 * limit / token, 70, "% of the weight-read limit"),
        Figure(
            f"prefill of {PREFILL_TOKENS:,} tokens",
            f"{prefill * 1e3:.1f} ms to the first token",
            prefill_flops(PREFILL_TOKENS) / prefill / 1e12,
            500,
            " TFLOP/s",
        ),
        Figure(
            "decode attention at 64 x 4,096",
            f"{attention['gb_per_s']:,} GB/s",
            100 * attention["of_ceiling"],
            85,
            "% of the memory ceiling",
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin", type=Path, help="holds baton; cuda_bench is there too, or in ../tests/bin")
    parser.add_argument("serve_flags", nargs=argparse.REMAINDER, help="further flags for baton serve")
    arguments = parser.parse_args()
    try:
        figures = measure(arguments.bin, arguments.serve_flags)
    except BenchmarkError as error:
        print(f"serving.py: {error}", file=sys.stderr)
        return 1
    print(*figures, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
