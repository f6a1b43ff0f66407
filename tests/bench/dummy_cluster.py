"""Real processes that serve a model with made-up weights, for benchmarks."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = 60
# So small that the services, not the model, take the time. It lacks a vocabulary and a length.
SMALLEST_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}

LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class BenchmarkError(Exception):
    pass


def run_script(main: Callable[[], None]) -> None:
    """Ends with one line, not a traceback, if the benchmark cannot be run."""
    try:
        main()
    except (BenchmarkError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: error: {error}")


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
    """A router, one prefill worker and two decode workers, which `stack` ends. `files` join the model's folder."""

    def __init__(
        self, stack: contextlib.ExitStack, bin_dir: Path, device: str, config: Any, files: Iterable[Path] = ()
    ) -> None:
        self._stack, self._bin_dir = stack, bin_dir
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (self._folder / "config.json").write_text(json.dumps(config))
        for file in files:
            shutil.copy(file, self._folder)
        flags = ["--load-format=dummy", f"--device={device}", "--threads=1", "--kv-cache-tokens=4096"]
        self.prefill = self._start("prefill", *flags)
        self.decode = [self._start("decode", *flags) for _ in range(2)]
        addresses = ",".join(worker.address for worker in [self.prefill, *self.decode])
        self.router = self._start("router", "--grpc-port=0", "--disaggregation=always", f"--workers={addresses}")
        self.url = f"http://{self.router.address}"
        wait_for(lambda: all(worker["state"] == "ready" for worker in self.workers()), "the workers")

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

    def workers(self) -> Any:
        with LOOPBACK.open(f"{self.url}/status", timeout=TIMEOUT_SECONDS) as reply:
            return json.load(reply)["workers"]

    def stream(self, route: str, body: Any) -> Generator[Any, None, None]:
        """Sends a streamed request and yields its events."""
        data = json.dumps(body | {"stream": True}).encode()
        with LOOPBACK.open(f"{self.url}{route}", data, TIMEOUT_SECONDS) as reply:
            for line in reply:
                if not line.startswith(b"data: {"):
                    continue
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    raise BenchmarkError(event["error"]["message"])
                yield event
