"""Further routers in front of workers that already run."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

from tests.e2e.cluster import HTTP, Service, wait_for

GRPCURL = Path(sys.executable).with_name("grpcurl")


def router_command(build_dir, models, workers, *flags):
    """Flags that follow replace these, apart from lists and --model, which grow."""
    fixed = ["--grpc-port=0", "--disaggregation=always", "--worker-timeout-seconds=60"]
    fixed += [f"--workers={','.join(worker.address for worker in workers)}"]
    return [build_dir / "bin/baton-router", *(f"--model={model}" for model in models), *fixed, *flags]


@contextlib.contextmanager
def running_router(command, stem, workers, env=None):
    """Starts once `workers` are ready, and must stop cleanly."""
    router = Service(command, stem, env)
    try:
        router.wait_ready()
        wait_for(lambda: router.metrics()("baton_workers", state="ready") == len(workers), "the workers")
        wait_for(lambda: HTTP.get(f"{router.url}/health").is_success, "a healthy router")
        yield router
    finally:
        code = router.stop()
    assert code == 0


def generate_over_grpc(router, request, metadata=None):
    """What grpcurl prints of the replies, or of the error."""
    headers = [part for name, value in (metadata or {}).items() for part in ("-H", f"{name}: {value}")]
    call = [f"127.0.0.1:{router.ports['grpc_port']}", "baton.v1.Inference/Generate"]
    command = [GRPCURL, "-plaintext", *headers, "-d", json.dumps(request), *call]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120).stdout
