#!/usr/bin/env python3
"""Measures one worker behind a router, against the ceilings of the same GPU.

    tests/bench/serving.py build/bin
    tests/bench/serving.py --shape 1b build/bin --quantization fp8

The weights are random, so nothing is downloaded. It needs about 35 GiB of GPU memory, and the GPU to itself.
"""

import argparse
import contextlib
import http.client
import json
import random
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dummy_cluster import BenchmarkError, run_script

HEADS = 32
KV_HEADS = 8
VOCABULARY = 128_256
KV_TOKENS = 131_072
DECODE_PROMPT_TOKENS = 128
DECODE_TOKENS = 256
PREFILL_TOKENS = 4096
ROUNDS = 5
START_SECONDS = 120
STOP_SECONDS = 30


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    intermediate: int
    is_tied: bool

    @property
    def head_dim(self) -> int:
        return self.hidden // HEADS

    @property
    def layer_weights(self) -> int:
        return self.layers * self.hidden * ((2 * HEADS + 2 * KV_HEADS) * self.head_dim + 3 * self.intermediate)

    @property
    def head_weights(self) -> int:
        return VOCABULARY * self.hidden

    def config(self) -> dict[str, Any]:
        return {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_act": "silu",
            "num_hidden_layers": self.layers,
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS,
            "vocab_size": VOCABULARY,
            "max_position_embeddings": KV_TOKENS,
            "rms_norm_eps": 1e-5,
            "rope_theta": 500_000.0,
            "tie_word_embeddings": self.is_tied,
        }

    def prefill_flops(self, tokens: int) -> int:
        """Counts only the causal half of attention, and the head for the last token alone."""
        attention = 2 * tokens * tokens * self.hidden * self.layers
        return 2 * tokens * self.layer_weights + attention + 2 * self.head_weights


# Llama-3.1-8B and Llama-3.2-1B.
SHAPES = {"8b": Shape(32, 4096, 14336, is_tied=False), "1b": Shape(16, 2048, 8192, is_tied=True)}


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
def serve_folder(baton: Path, folder: Path, extra_flags: list[str]) -> Iterator[int]:
    """Runs one decode worker behind a router, and gives the router's port."""
    with tempfile.TemporaryFile("w+") as log:
        port = free_port()
        flags = f"--device cuda --prefill-workers 0 --decode-workers 1 --port {port} --grpc-port 0"
        command = [str(baton), "serve", str(folder), *flags.split(), f"--kv-cache-tokens={KV_TOKENS}", *extra_flags]
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise BenchmarkError(f"baton serve did not become ready:\n{log.read()}")
                time.sleep(0.02)
            yield port
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


@contextlib.contextmanager
def serve(baton: Path, shape: Shape, extra_flags: list[str]) -> Iterator[int]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(shape.config()))
        with serve_folder(baton, Path(folder), ["--load-format=dummy", *extra_flags]) as port:
            yield port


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


def read_ceiling(baton: Path) -> tuple[str, float]:
    """The GPU's name, and the bytes that it reads in a second."""
    with tempfile.NamedTemporaryFile() as file:
        command = [str(baton), "bench", "kernels", "--suite=sampling", f"--json={file.name}"]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            raise BenchmarkError(result.stderr.strip())
        figures = json.load(file)
    return figures["gpu"], figures["read_gb_per_s"] * 1e9


def gpu_bytes_in_use() -> int:
    command = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.run(command, capture_output=True, check=True).stdout) << 20


def measure(baton: Path, shape: Shape, serve_flags: list[str]) -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--quantization")
    parser.add_argument("--kv-cache-dtype", default="auto")
    types = parser.parse_known_args(serve_flags)[0]
    # A step reads every matrix once, but only one row of the embedding table.
    read_bytes = (1 if types.quantization else 2) * shape.layer_weights + 2 * shape.head_weights
    weight_bytes = read_bytes + (0 if shape.is_tied else 2 * shape.head_weights)
    kv_values = KV_TOKENS * shape.layers * 2 * KV_HEADS * shape.head_dim
    kv_bytes = kv_values * (1 if types.kv_cache_dtype.startswith("fp8") else 2)

    gpu, ceiling = read_ceiling(baton)
    limit = read_bytes / ceiling
    print(f"{gpu} reads {ceiling / 1e9:,.0f} GB/s, so the weights in {limit * 1e3:.2f} ms")
    in_use_before = gpu_bytes_in_use()
    with serve(baton, shape, serve_flags) as port:
        streams = time_rounds(port, DECODE_PROMPT_TOKENS, DECODE_TOKENS)
        prefill = statistics.median(first for first, _ in time_rounds(port, PREFILL_TOKENS, 1))
        other_bytes = gpu_bytes_in_use() - in_use_before - weight_bytes - kv_bytes
    token = statistics.median((last - first) / (DECODE_TOKENS - 1) for first, last in streams)

    print(f"one stream: {token * 1e3:.3f} ms a token, {limit / token:.1%} of the weight-read limit")
    tflops = shape.prefill_flops(PREFILL_TOKENS) / prefill / 1e12
    print(f"prefill of {PREFILL_TOKENS:,} tokens: {prefill * 1e3:.1f} ms to the first token, {tflops:.0f} TFLOP/s")
    print(f"GPU memory that is neither weights nor KV: {other_bytes / 2**30:.2f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", choices=SHAPES, default="8b")
    parser.add_argument("bin", type=Path, help="the folder of baton and its services")
    parser.add_argument("serve_flags", nargs=argparse.REMAINDER, help="further flags for baton serve")
    arguments = parser.parse_args()
    measure(arguments.bin.resolve() / "baton", SHAPES[arguments.shape], arguments.serve_flags)


if __name__ == "__main__":
    run_script(main)
