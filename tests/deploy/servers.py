"""Other people's servers, each on a loopback address of its own."""

import contextlib
import json
import random
import secrets
import socket
import ssl
import subprocess

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.deploy.chart import TOOLS
from tests.e2e.cluster import wait_for


def own_host():
    """Other processes bind and connect from 127.0.0.1, so a port that is free here stays free."""
    return "127." + ".".join(str(random.SystemRandom().randint(2, 254)) for _ in range(3))


def free_ports(host, count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((host, 0))).getsockname()[1] for _ in range(count)]


class Process:
    """Killed at the end of its `with` block."""

    def __init__(self, command, log, env=None):
        self.log = log
        with log.open("w") as file:
            self.popen = subprocess.Popen(command, stdout=file, stderr=file, env=env or {})

    def wait_until(self, condition, what):
        """A refused connection counts as not yet."""

        def holds():
            assert self.popen.poll() is None, self.log.read_text()[-4000:]
            with contextlib.suppress(httpx.TransportError):
                return condition()

        return wait_for(holds, what)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.popen.kill()
        self.popen.wait()


def _etcd_command(folder, url, peer_url):
    listeners = [f"--listen-client-urls={url}", f"--advertise-client-urls={url}", f"--listen-peer-urls={peer_url}"]
    members = [f"--initial-advertise-peer-urls={peer_url}", f"--initial-cluster=default={peer_url}"]
    return [TOOLS / "etcd", f"--data-dir={folder / 'etcd'}", *listeners, *members]


def _apiserver_command(folder, host, port, etcd_url, token):
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    (folder / "accounts.key").write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*pem))
    return [
        TOOLS / "kube-apiserver",
        f"--etcd-servers={etcd_url}",
        f"--bind-address={host}",
        f"--advertise-address={host}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",  # Endpoints may not be on loopback.
        f"--cert-dir={folder}",
        f"--token-auth-file={folder / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        f"--service-account-key-file={folder / 'accounts.key'}",
        f"--service-account-signing-key-file={folder / 'accounts.key'}",
        "--service-cluster-ip-range=192.0.2.0/24",
    ]


@contextlib.contextmanager
def kubernetes(folder):
    """An API server with no controller and no node. Gives an HTTP client, whose `kubeconfig` is a file for Helm."""
    host, token = own_host(), secrets.token_hex()
    port, *etcd_ports = free_ports(host, 3)
    url, (etcd_url, peer_url) = f"https://{host}:{port}", [f"http://{host}:{port}" for port in etcd_ports]
    with contextlib.ExitStack() as stack:
        etcd = stack.enter_context(Process(_etcd_command(folder, etcd_url, peer_url), folder / "etcd.log"))
        etcd.wait_until(lambda: httpx.get(f"{etcd_url}/health", trust_env=False).is_success, "etcd")
        command = _apiserver_command(folder, host, port, etcd_url, token)
        server = stack.enter_context(Process(command, folder / "apiserver.log"))
        # The server makes its own certificate, and writes the key after it.
        server.wait_until((folder / "apiserver.key").exists, "the API server's certificate")
        certificate = str(folder / "apiserver.crt")
        options = {"verify": ssl.create_default_context(cafile=certificate), "trust_env": False, "timeout": 60}
        api = stack.enter_context(httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, **options))
        server.wait_until(lambda: api.get("/readyz").is_success, "the API server")
        # Its own Service shows that it can give out cluster addresses.
        server.wait_until(lambda: api.get("/api/v1/namespaces/default/services/kubernetes").is_success, "a Service")

        api.kubeconfig = folder / "kubeconfig"
        config = {
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": certificate}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        api.kubeconfig.touch(0o600)
        api.kubeconfig.write_text(json.dumps(config))
        yield api


class Prometheus(Process):
    def __init__(self, folder, scrape_configs):
        config = folder / "prometheus.yml"
        config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": scrape_configs}))
        host = own_host()
        address = f"{host}:{free_ports(host, 1)[0]}"
        flags = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'data'}", f"--web.listen-address={address}"]
        super().__init__([TOOLS / "prometheus", *flags], folder / "prometheus.log")
        self._api = httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=60)

    def __exit__(self, *_):
        self._api.close()
        super().__exit__()

    def now(self, expression):
        """Each series as (labels, value). There are none while Prometheus starts."""
        reply = self._api.get("/query", params={"query": expression})
        if reply.status_code == 503:
            return []
        assert reply.is_success, f"{expression}: {reply.text}"
        return [(series["metric"], float(series["value"][1])) for series in reply.json()["data"]["result"]]

    def query(self, expression):
        """The same, once there is a series: a scrape that times out on a busy machine hides its target for a while."""
        return self.wait_until(lambda: self.now(expression), expression)
