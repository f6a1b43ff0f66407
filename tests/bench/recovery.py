#!/usr/bin/env python3
"""Measures how long a client waits when a worker is killed or frozen, with every timeout at its default.

    tests/bench/recovery.py build/bin

The model is tiny and its weights are random, so the figures leave out the time to compute a real prompt again.
"""

import argparse
import contextlib
import functools
import json
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 1024,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "vocab_size": 512,
}
PROMPT_TOKENS = 128
OUTPUT_TOKENS = 300
TIMEOUT_SECONDS = 60
FAULTS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}

LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class BenchmarkError(Exception):
    pass


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"timed out waiting for {what}")
        time.sleep(0.02)


@dataclass(frozen=True)
class Service:
    process: subprocess.Popen[bytes]
    address: str


class Cluster:
    """A router, one prefill worker and two decode workers, which `stack` ends."""

    def __init__(self, stack: contextlib.ExitStack, bin_dir: Path, device: str) -> None:
        self._stack, self._bin_dir = stack, bin_dir
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (self._folder / "config.json").write_text(json.dumps(CONFIG))
        flags = ["--load-format=dummy", f"--device={device}", "--threads=1", "--kv-cache-tokens=4096"]
        self.prefill = self._start("prefill", *flags)
        self.decode = [self._start("decode", *flags) for _ in range(2)]
        addresses = ",".join(worker.address for worker in [self.prefill, *self.decode])
        self._url = "http://" + self._start("router", "--grpc-port=0", f"--workers={addresses}").address
        wait_for(lambda: all(worker["state"] == "ready" for worker in self._workers()), "the workers")

    def _start(self, role: str, *flags: str) -> Service:
        ready, log = self._folder / "ready.json", self._folder / f"{role}.log"
        ready.unlink(missing_ok=True)
        command = [str(self._bin_dir / f"baton-{role}"), f"--model={self._folder}", "--port=0", f"--ready-file={ready}"]
        with log.open("w") as output:
            process = self._stack.enter_context(subprocess.Popen([*command, *flags], stderr=output))
        self._stack.callback(process.kill)
        wait_for(lambda: ready.exists() or process.poll() is not None, f"baton-{role}")
        if process.poll() is not None:
            raise BenchmarkError(log.read_text().strip())
        return Service(process, f"127.0.0.1:{json.loads(ready.read_text())['port']}")

    def _workers(self) -> Any:
        with LOOPBACK.open(f"{self._url}/status", timeout=TIMEOUT_SECONDS) as reply:
            return json.load(reply)["workers"]

    def busy_decode_worker(self) -> Service:
        running = {worker["address"]: worker["load"]["running_sequences"] for worker in self._workers()}
        return max(self.decode, key=lambda worker: running[worker.address])

    def stream(self, max_tokens: int) -> Iterator[Any]:
        prompt = [random.randrange(512) for _ in range(PROMPT_TOKENS)]
        body = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "stream": True, "return_trace": True}
        with LOOPBACK.open(f"{self._url}/v1/completions", json.dumps(body).encode(), TIMEOUT_SECONDS) as reply:
            for line in reply:
                if not line.startswith(b"data: {"):
                    continue
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    raise BenchmarkError(event["error"]["message"])
                yield event


def longest_pause(events: Iterator[Any]) -> tuple[float, Any]:
    """The longest wait for one of the remaining events, in seconds, and the request's trace."""
    longest, before, trace = 0.0, time.monotonic(), None
    for event in events:
        now = time.monotonic()
        longest, before, trace = max(longest, now - before), now, event.get("trace")
    return longest, trace


def fail_decode(cluster: Cluster, fault: signal.Signals) -> float:
    """The fault comes in the middle of a stream."""
    events = cluster.stream(OUTPUT_TOKENS)
    for _ in range(10):
        next(events)
    cluster.busy_decode_worker().process.send_signal(fault)
    pause, trace = longest_pause(events)
    if trace["migrations"] != 1:
        raise BenchmarkError("the stream ended before the fault; run it on a quieter machine")
    return pause


def fail_prefill(cluster: Cluster, fault: signal.Signals) -> float:
    """The fault comes as a request is sent, which is the worst moment for a freeze."""
    cluster.prefill.process.send_signal(fault)
    return longest_pause(cluster.stream(2))[0]


def measure(bin_dir: Path, device: str, scenario: Callable[[Cluster], float]) -> float:
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack, bin_dir, device)
        for _ in cluster.decode:
            list(cluster.stream(2))  # Pairs the workers, which take turns.
        return scenario(cluster)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of baton-router, baton-prefill and baton-decode")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 101), metavar="1..100")
    options = parser.parse_args()

    scenarios: dict[str, Callable[[Cluster], float]] = {"none": lambda c: longest_pause(c.stream(OUTPUT_TOKENS))[0]}
    for name, fault in FAULTS.items():
        scenarios[f"{name} a decode worker"] = functools.partial(fail_decode, fault=fault)
        scenarios[f"{name} a prefill worker"] = functools.partial(fail_prefill, fault=fault)
    print("| Fault | Median pause, s | Longest, s |\n| --- | --- | --- |")
    try:
        for name, scenario in scenarios.items():
            pauses = [measure(options.bin_dir, options.device, scenario) for _ in range(options.rounds)]
            print(f"| {name} | {statistics.median(pauses):.2f} | {max(pauses):.2f} |", flush=True)
    except (BenchmarkError, OSError) as error:
        print(f"recovery.py: error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
