"""Starts workers behind a router, and runs `baton bench serve` against it."""

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dummy_cluster import LOOPBACK, TIMEOUT_SECONDS, BenchmarkError, wait_for


@dataclass(frozen=True)
class Program:
    role: str
    flags: Sequence[str] = ()
    core: int | None = None


@dataclass(frozen=True)
class Router:
    pid: int
    url: str
    grpc_url: str

    def cpu_seconds(self) -> float:
        """Of all its threads, in the kernel and out of it."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def start(stack: contextlib.ExitStack, bin_dir: Path, model: Path, program: Program) -> Any:
    """Returns the content of its ready file."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    ready, log = folder / "ready.json", folder / "log"
    command = [str(bin_dir / f"baton-{program.role}"), f"--model={model}", "--port=0", f"--ready-file={ready}"]
    if program.core is not None:
        command = ["taskset", "--cpu-list", str(program.core), *command]
    with log.open("w") as output:
        process = stack.enter_context(subprocess.Popen([*command, *program.flags], stderr=output))
    stack.callback(process.kill)
    wait_for(lambda: ready.exists() or process.poll() is not None, f"baton-{program.role}")
    if process.poll() is not None:
        raise BenchmarkError(log.read_text().strip())
    return json.loads(ready.read_text())


def ready_workers(router: Router) -> int:
    with LOOPBACK.open(f"{router.url}/status", timeout=TIMEOUT_SECONDS) as reply:
        return sum(worker["state"] == "ready" for worker in json.load(reply)["workers"])


@contextlib.contextmanager
def serve(bin_dir: Path, model: Path, workers: Sequence[Program], router_flags: Sequence[str] = ()) -> Iterator[Router]:
    with contextlib.ExitStack() as stack:
        addresses = ",".join(f"127.0.0.1:{start(stack, bin_dir, model, worker)['port']}" for worker in workers)
        flags = ["--grpc-port=0", f"--workers={addresses}", "--worker-timeout-seconds=60", *router_flags]
        ports = start(stack, bin_dir, model, Program("router", flags))
        router = Router(ports["pid"], f"http://127.0.0.1:{ports['port']}", f"grpc://127.0.0.1:{ports['grpc_port']}")
        wait_for(lambda: ready_workers(router) == len(workers), "the workers")
        yield router


def bench(bin_dir: Path, url: str, flags: Sequence[str]) -> Any:
    """The figures of one point, at which every request must succeed. Its progress and warnings go to stderr."""
    command = [str(bin_dir / "baton"), "bench", "serve", f"--url={url}", "--json", *flags]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        raise BenchmarkError(f"baton bench serve ended with code {result.returncode}")
    [point] = json.loads(result.stdout)["points"]
    if point["failed"]:
        raise BenchmarkError(f"{point['failed']} requests failed: {point['failures'][0]['example']}")
    return point
