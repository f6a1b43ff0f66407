"""Real routers and workers on loopback, for the end-to-end tests."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families


class OwnConnections(httpx.BaseTransport):
    """A new connection for each request, since the tests' servers come and go.

    Each also has its own pool. In a shared one, a thread may close a connection that another has just been given
    (encode/httpcore#1110).
    """

    _TLS = httpx.create_ssl_context()  # Making one costs more than most requests do.

    def handle_request(self, request):
        pool = httpx.HTTPTransport(verify=self._TLS, limits=httpx.Limits(max_keepalive_connections=0))
        return pool.handle_request(request)


HTTP = httpx.Client(timeout=120, transport=OwnConnections())


def wait_for(condition, what="a condition", seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def process_fields(pid):
    """The state and the parent, or nothing if the process is gone."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    return []


def is_running(pid):
    return process_fields(pid)[:1] not in ([], ["Z"])


def children_of(parent):
    return [int(path.name) for path in Path("/proc").glob("[0-9]*") if process_fields(path.name)[1:] == [str(parent)]]


class Scrape:
    """One reading of /metrics. Call it with a name and labels for the sum of the samples that match."""

    def __init__(self, url):
        families = text_string_to_metric_families(HTTP.get(f"{url}/metrics").raise_for_status().text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        values = [s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items()]
        assert values, f"{name} {labels} is not exported"
        return sum(values)


class Service:
    """One process, which picks its own ports. Its log is the file `log`."""

    def __init__(self, command, stem, env=None, port=None):
        self.log = stem.with_suffix(".log")
        self._ready_file = stem.with_suffix(".json")
        self._command = [*map(str, command), f"--port={port or 0}", f"--ready-file={self._ready_file}"]
        self._env = {**os.environ, **(env or {})}
        self._spawn()

    def _spawn(self, *flags):
        self._ready_file.unlink(missing_ok=True)
        with self.log.open("a") as log:
            self.process = subprocess.Popen([*self._command, *flags], stdout=log, stderr=log, env=self._env)

    def restart(self):
        """Starts it again, once it has ended, on the ports that it had."""
        assert self.process.poll() is not None
        self._spawn(*(f"--{name.replace('_', '-')}={port}" for name, port in self.ports.items() if name != "pid"))
        return self.wait_ready()

    def wait_ready(self):
        wait_for(lambda: self._ready_file.exists() or self.process.poll() is not None, self.log.stem)
        assert self.process.poll() is None, self.log.read_text()
        self.ports = json.loads(self._ready_file.read_text())
        host = next((flag.removeprefix("--host=") for flag in self._command if flag.startswith("--host=")), "127.0.0.1")
        self.address = f"{host}:{self.ports['port']}"
        self.url = f"http://{host}:{self.ports.get('metrics_port', self.ports['port'])}"
        return self

    def metrics(self):
        return Scrape(self.url)

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def resident_bytes(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def freeze(self):
        """Returns once every thread has stopped."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Ends it as an operator would, and returns its exit code."""
        self.thaw()
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.kill()


class Cluster:
    """A router in front of workers. `prefill` and `decode` hold each worker's own further flags."""

    def __init__(self, bin_dir, folder, model, *, prefill=((),), decode=((),), workers=(), router=(), env=None):
        self.model = str(model)
        self.services = []
        self._bin_dir, self._folder, self._env = bin_dir, folder, env
        common = ["--metrics-port=0", "--kv-cache-tokens=8192", "--peer-timeout-seconds=60", *workers]
        try:
            self.prefill = [self._start("prefill", *common, *flags) for flags in prefill]
            self.decode = [self._start("decode", *common, *flags) for flags in decode]
            addresses = ",".join(worker.wait_ready().address for worker in self.prefill + self.decode)
            # The tests' processes share few cores, so a silent worker is more likely starved than dead.
            fixed = ["--grpc-port=0", "--disaggregation=always", "--worker-timeout-seconds=60"]
            self.router = self._start("router", *fixed, f"--workers={addresses}", *router).wait_ready()
            self.url = self.router.url
            self.grpc_address = f"127.0.0.1:{self.router.ports['grpc_port']}"
            count = len(prefill) + len(decode)
            wait_for(lambda: self.router.metrics()("baton_workers", state="ready") == count, "the workers")
        except BaseException:
            for service in self.services:
                service.kill()
            raise

    def _command(self, role, flags):
        return [self._bin_dir / f"baton-{role}", "--model", self.model, *flags]

    def _start(self, role, *flags):
        command = self._command(role, flags)
        self.services.append(Service(command, self._folder / f"{role}{len(self.services)}", self._env))
        return self.services[-1]

    def status_of(self, worker):
        """The worker's entry in the router's /status."""

        def entries():
            return [w for w in HTTP.get(f"{self.url}/status").json()["workers"] if w["address"] == worker.address]

        # A worker that has just answered its dial is for a moment neither connecting nor attached.
        return wait_for(entries, f"{worker.log.stem} to be listed")[0]

    def wait_state(self, worker, state):
        wait_for(lambda: self.status_of(worker)["state"] == state, f"{worker.log.stem} to be {state}")

    def wait_idle(self):
        """Waits until no living worker holds a block or a sequence, and the router's gauges agree."""

        def is_idle():
            scrapes = [w.metrics() for w in self.prefill + self.decode if w.process.poll() is None]
            busy = sum(scrape("baton_kv_blocks", state="in_use") + scrape("baton_sequences") for scrape in scrapes)
            router = self.router.metrics()
            gauges = ["vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"]
            return busy + sum(map(router, gauges)) == 0

        wait_for(is_idle, "an idle cluster", seconds=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Stops every service. One that crashed, will not stop cleanly or has a sanitizer's report fails the test."""
        ended = [(service, service.process.poll() == -signal.SIGKILL) for service in reversed(self.services)]
        unclean = [service for service, killed in ended if not killed and service.stop() != 0]
        # No exit code tells of a process that was killed, or of a worker's other ranks.
        unclean += [s for s in self.services if s not in unclean and b"Sanitizer: " in s.log.read_bytes()]
        assert not unclean, "\n".join(f"exit {s.process.returncode}: {s.log.read_text()}" for s in unclean)
