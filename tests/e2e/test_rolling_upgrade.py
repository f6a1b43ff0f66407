"""Every worker and both routers are replaced under load, one at a time, as a Deployment would replace them.

Workers come and go through one DNS name. The routers see a hosts file of the test's own, in a private mount namespace.
"""

import itertools
import json
import shutil
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from safetensors.numpy import save_file

from tests.e2e.cluster import HTTP, Service, wait_for
from tests.e2e.traffic import TINY_CONFIG, TINY_FLAGS, VOCABULARY, ask, assert_same, new_request

NAME = "workers.baton.test"
FLAGS = [*(flag for flag in TINY_FLAGS if "load-format" not in flag), "--device=cpu", "--kv-cache-tokens=4096"]
WITH_HOSTS = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']
CLIENTS = 6


def write_model(folder, seed):
    width, head = TINY_CONFIG["hidden_size"], TINY_CONFIG["hidden_size"] // TINY_CONFIG["num_attention_heads"]
    layer = {f"mlp.{name}_proj": (width, width) for name in ["gate", "up", "down"]}
    layer |= {f"self_attn.{name}_proj": (head if name in "kv" else width, width) for name in "qkvo"}
    layer |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    shapes = {"model.embed_tokens": (VOCABULARY, width), "lm_head": (VOCABULARY, width), "model.norm": (width,)}
    for index, name in itertools.product(range(TINY_CONFIG["num_hidden_layers"]), layer):
        shapes[f"model.layers.{index}.{name}"] = layer[name]
    generator = numpy.random.default_rng(seed)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(TINY_CONFIG))
    tensors = {f"{name}.weight": generator.normal(0, 0.3, shape).astype("float32") for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    return folder


class Deployment:
    """Two routers behind a load balancer, and two workers of each role behind NAME, each at an address of its own."""

    def __init__(self, folder):
        self.routers, self.workers = [], {"prefill": [], "decode": []}
        self._folder, self._hosts = folder, folder / "hosts"
        self._services, self._port = [], None
        self._lock, self._outstanding = threading.Lock(), Counter()

    def _start(self, role, command, env=None):
        self._services.append(Service(command, self._folder / f"{role}{len(self._services)}", env, port=self._port))
        return self._services[-1].wait_ready()

    def _publish(self):
        """In place, since the routers have this very file mounted, and never shorter, so that it is never empty."""
        lines = [f"{worker.address.split(':')[0]} {NAME}\n" for worker in itertools.chain(*self.workers.values())]
        self._hosts.touch()
        with self._hosts.open("r+") as file:
            file.write("".join(lines).ljust(1024, "\n"))

    def add_worker(self, role, bin_dir, model, *flags):
        host = f"127.0.1.{len(self._services) + 1}"
        command = [bin_dir / f"baton-{role}", f"--model={model}", f"--host={host}", "--metrics-port=0", *FLAGS]
        worker = self._start(role, [*command, "--peer-timeout-seconds=60", *flags])
        self._port = worker.ports["port"]
        self.workers[role].append(worker)
        self._publish()
        return worker

    def add_router(self, bin_dir, model):
        flags = [f"--model={model}", f"--workers={NAME}:{self._port}", "--grpc-port=0", "--disaggregation=always"]
        command = [*WITH_HOSTS, self._hosts, bin_dir / "baton-router", *flags, "--worker-timeout-seconds=60"]
        router = Service(command, self._folder / f"router{len(self._services)}", {"RESOLV_MULTI": "on"})
        self._services.append(router)
        self._wait_until_attached(router.wait_ready())
        with self._lock:
            self.routers.append(router)

    def _wait_until_attached(self, router):
        def ready():
            return {w["address"] for w in HTTP.get(f"{router.url}/status").json()["workers"] if w["state"] == "ready"}

        wanted = {worker.address for worker in itertools.chain(*self.workers.values())}
        wait_for(lambda: wanted <= ready(), f"{router.log.stem} to find every worker")

    def roll_workers(self, role, bin_dir, model):
        new = [self.add_worker(role, bin_dir, model) for _ in range(2)]
        for router in self.routers:
            self._wait_until_attached(router)
        for old in [worker for worker in self.workers[role] if worker not in new]:
            # A worker that has left DNS keeps its streams until it has drained.
            self.workers[role].remove(old)
            self._publish()
            assert old.stop() == 0, old.log.read_text()

    def roll_routers(self, bin_dir, model):
        for old in list(self.routers):
            self.add_router(bin_dir, model)
            with self._lock:
                self.routers.remove(old)

            def has_taken_its_requests(router=old):
                sent = self._outstanding[router]
                scrape = router.metrics()
                return scrape("vllm:num_requests_running") + scrape("vllm:num_requests_waiting") >= sent

            # What --drain-delay-seconds allows for, without a guess at how long it takes.
            wait_for(has_taken_its_requests, "the load balancer to move on")
            assert old.stop() == 0, old.log.read_text()

    def ask(self, body):
        with self._lock:
            router = min(self.routers, key=self._outstanding.__getitem__)
            self._outstanding[router] += 1
        try:
            return ask(router, body)
        finally:
            with self._lock:
                self._outstanding[router] -= 1

    def kill(self):
        for service in self._services:
            service.kill()


class Load:
    """Clients that each send one long request after another. `replies` is whole once the `with` block has ended."""

    def __init__(self, deployment):
        self.replies = []
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(CLIENTS)
        self._clients = [self._pool.submit(self._run, deployment) for _ in range(CLIENTS)]

    def _run(self, deployment):
        while not self._stop.is_set():
            self.replies.append(deployment.ask(new_request(60, max_tokens=400)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop.set()
        for client in self._clients:
            client.result()


@pytest.fixture
def deployment(tmp_path):
    (probe := tmp_path / "probe").touch()
    if not shutil.which("unshare") or subprocess.run([*WITH_HOSTS, probe, "true"]).returncode != 0:
        pytest.skip("this user cannot mount a hosts file in a namespace")
    deployment = Deployment(tmp_path)
    yield deployment
    deployment.kill()


def deploy(deployment, bin_dir, model, *worker_flags):
    for role in ["prefill", "decode"] * 2:
        deployment.add_worker(role, bin_dir, model, *worker_flags)
    for _ in range(2):
        deployment.add_router(bin_dir, model)


def versions(deployment):
    statuses = [HTTP.get(f"{router.url}/status").json() for router in deployment.routers]
    ready = [worker for status in statuses for worker in status["workers"] if worker["state"] == "ready"]
    return {service["version"] for service in statuses + ready}


@pytest.fixture
def older_build(request, build_dir, tmp_path):
    """--older-build, or else these programs under another version number."""
    if folder := request.config.getoption("--older-build"):
        return folder
    version = subprocess.check_output([build_dir / "bin/baton-router", "--version"]).split()[-1]
    # Beside a link to the libraries, which a bundle's programs look for there.
    (tmp_path / "older/bin").mkdir(parents=True)
    (tmp_path / "older/lib").symlink_to(build_dir / "lib")
    for role in ["router", "prefill", "decode"]:
        program = shutil.copy(build_dir / f"bin/baton-{role}", tmp_path / f"older/bin/baton-{role}")
        program.write_bytes(program.read_bytes().replace(version + b"\0", b"0.0.0".ljust(len(version), b"0") + b"\0"))
    return tmp_path / "older/bin"


def test_to_another_build(deployment, build_dir, older_build, start_cluster, tmp_path):
    model = write_model(tmp_path / "model", seed=1)
    # With no time to finish its streams, an old worker hands them over to the new build.
    deploy(deployment, older_build, model, "--drain-timeout-seconds=0")
    before = versions(deployment)
    with Load(deployment) as load:
        deployment.roll_workers("decode", build_dir / "bin", model)
        deployment.roll_routers(build_dir / "bin", model)
        deployment.roll_workers("prefill", build_dir / "bin", model)
    assert not before & versions(deployment)
    print(len(load.replies), "requests,", sum(bool(r.trace and r.trace["migrations"]) for r in load.replies), "moved")
    with start_cluster(model, prefill=[], workers=FLAGS) as calm:
        assert_same(load.replies, calm)


def test_to_other_weights(deployment, build_dir, start_cluster, tmp_path):
    old_model, new_model = write_model(tmp_path / "old", seed=1), write_model(tmp_path / "new", seed=2)
    deploy(deployment, build_dir / "bin", old_model)
    old_decoders = {worker.address for worker in deployment.workers["decode"]}
    with Load(deployment) as load:
        deployment.roll_workers("decode", build_dir / "bin", new_model)
        unpaired = deployment.ask(new_request(60))
        deployment.roll_routers(build_dir / "bin", new_model)
        deployment.roll_workers("prefill", build_dir / "bin", new_model)
        paired = deployment.ask(new_request(60))
    replies = [*load.replies, unpaired, paired]
    assert [reply.error for reply in replies if reply.error] == []
    assert unpaired.trace["prefill_worker"] is None
    assert paired.trace["prefill_worker"] is not None
    print(len(replies), "requests")
    for model, is_old in [(old_model, True), (new_model, False)]:
        share = [reply for reply in replies if (reply.trace["decode_worker"] in old_decoders) == is_old]
        assert share
        with start_cluster(model, prefill=[], workers=FLAGS) as calm:
            assert_same(share, calm)
