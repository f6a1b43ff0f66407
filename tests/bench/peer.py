"""What the comparisons with other servers share."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dummy_cluster import BenchmarkError
from serving import STOP_SECONDS, free_port, is_healthy

START_SECONDS = 600
# Enough to get past vLLM's API server's traceback to its engine's.
LOG_TAIL_LINES = 100


@dataclass(frozen=True)
class Row:
    streams: int
    input_tokens: int
    output_tokens: int

    def __str__(self) -> str:
        return f"{self.streams} at once, {self.input_tokens:,} in, {self.output_tokens:,} out"

    def flags(self, requests: int, vocabulary: int) -> list[str]:
        """For `baton bench serve`. Without a seed the prompts are new each time, so none is in a prefix cache."""
        work = f"--max-concurrency={self.streams} --input-len={self.input_tokens} --output-len={self.output_tokens}"
        prompts = f"--num-prompts={requests} --prompt-format=ids --vocab-size={vocabulary}"
        return f"{work} {prompts} --temperature=0 --ignore-eos --disable-tqdm".split()

    def check_counts(self, server: str, point: Any, requests: int) -> None:
        counts = point["total_input_tokens"], point["total_output_tokens"]
        if counts != (requests * self.input_tokens, requests * self.output_tokens):
            raise BenchmarkError(
                f"{server} counted {counts[0]:,} tokens in and {counts[1]:,} out for {requests} requests"
            )


@contextlib.contextmanager
def serve_peer(name: str, command: Sequence[str], log: Path, environment: Mapping[str, str]) -> Iterator[str]:
    """Adds --host and --port to `command`, and gives the server's URL once its /health answers."""
    port = free_port()
    with log.open("w") as output:
        command = [*command, "--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen(command, stdout=output, stderr=output, env={**os.environ, **environment})
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_healthy(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"{name} did not become ready")
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    except BenchmarkError as error:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:])
        raise BenchmarkError(f"{error}; its log ends:\n{tail}") from error
    finally:
        # Not a kill at first, which would leave vLLM's engine process holding the GPU.
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        process.kill()
