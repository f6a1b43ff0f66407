"""API keys, TLS for clients, mutual TLS between services, and cache_salt."""

import contextlib
import json
import queue
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import grpc
import httpx
import openai
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.e2e import test_cli
from tests.e2e.certificates import CLIENT, LOOPBACK, SERVER, Authority, Caller, Identity, Secret, key_pem
from tests.e2e.cluster import HTTP, Service, wait_for
from tests.e2e.traffic import TINY_CONFIG, TINY_FLAGS, new_request

program, baton = test_cli.program, test_cli.baton

KEY = "the-right-key"
EXPIRED = (-2, -1)
# grpcio insists on a name in a server's certificate. No service is dialled by this one.
MEMBER = "member.invalid"
WORKER_FLAGS = [*TINY_FLAGS, "--device=cpu", "--peer-timeout-seconds=60"]
NO_PROXY = [("grpc.enable_http_proxy", 0)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "config.json").write_text(json.dumps(TINY_CONFIG))
    return folder


@pytest.fixture(scope="module")
def cas(tmp_path_factory):
    """Separate authorities, of which two sign through an intermediate."""
    folder = tmp_path_factory.mktemp("cas")
    roots = {name: Authority(folder, name) for name in ("public", "clients", "cluster", "other")}
    chained = {name: Authority(folder, f"{name}-issuer", roots[name]) for name in ("public", "cluster")}
    return SimpleNamespace(**roots | chained)


def member(authority, **options):
    return authority.issue(SERVER, CLIENT, host=x509.DNSName(MEMBER), **options)


def wrong_identity(kind, right, other):
    """A client's certificate that a server which trusts `right` must refuse."""
    return {
        "none": lambda: None,
        "other CA": lambda: other.issue(CLIENT),
        "expired": lambda: right.issue(CLIENT, days=EXPIRED),
        "only for servers": lambda: right.issue(SERVER),
    }[kind]()


each_wrong_identity = pytest.mark.parametrize("kind", ["none", "other CA", "expired", "only for servers"])


class SecureCluster:
    """A router with a key, TLS and client certificates, in front of the workers that it is given."""

    def __init__(self, bin_dir, folder, model, cas):
        self._bin_dir, self._folder, self._model, self._cas = bin_dir, folder, model, cas
        self.services = []
        self.front = Secret(folder, cas.public.issue(SERVER, host=LOOPBACK), cas.clients)
        self.inside = Secret(folder, member(cas.cluster), cas.cluster)
        self.caller = Caller(cas.public, cas.clients.issue(CLIENT))

    def _start(self, role, *flags):
        command = [self._bin_dir / f"baton-{role}", f"--model={self._model}", *flags]
        self.services.append(Service(command, self._folder / f"{role}{len(self.services)}"))
        return self.services[-1]

    def start_worker(self, role, tls_flags=None):
        tls_flags = self.inside.cluster_flags() if tls_flags is None else tls_flags
        return self._start(role, "--metrics-port=0", *WORKER_FLAGS, *tls_flags)

    def start_router(self, workers, *flags):
        addresses = ",".join(worker.wait_ready().address for worker in workers)
        fixed = ["--grpc-port=0", "--disaggregation=always", "--worker-timeout-seconds=60", "--served-model-name=tiny"]
        secure = [f"--api-key={KEY}", *self.front.client_flags(), *self.inside.cluster_flags()]
        self.router = self._start("router", f"--workers={addresses}", *fixed, *secure, *flags).wait_ready()
        self.url = f"https://{self.router.address}"
        self.grpc_address = f"127.0.0.1:{self.router.ports['grpc_port']}"

    def start_pair(self, *router_flags):
        self.prefill, self.decode = self.start_worker("prefill"), self.start_worker("decode")
        self.start_router([self.prefill, self.decode], *router_flags)
        self.wait_ready(self.prefill, self.decode)

    def http(self, caller=None):
        return httpx.Client(verify=(caller or self.caller).context(), trust_env=False, timeout=120)

    def status(self):
        with self.http() as http:
            return http.get(f"{self.url}/status", headers={"Authorization": f"Bearer {KEY}"}).raise_for_status().json()

    def entry(self, worker):
        return next((entry for entry in self.status()["workers"] if entry["address"] == worker.address), {})

    def wait_ready(self, *workers):
        wait_for(lambda: all(self.entry(worker).get("state") == "ready" for worker in workers), "the workers")

    def wait_requests(self, count):
        wait_for(lambda: sum(map(self.status()["requests"].get, ("running", "waiting"))) == count, "the requests")

    def complete(self, caller=None, key=KEY):
        """Streams 20 tokens through the openai client, and returns the trace."""
        with openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key, http_client=self.http(caller), max_retries=0
        ) as client:
            extra = {"ignore_eos": True, "return_trace": True}
            arguments = {
                "prompt": new_request(40)["prompt"],
                "max_tokens": 20,
                "stream_options": {"include_usage": True},
            }
            chunks = list(client.completions.create(model="tiny", stream=True, extra_body=extra, **arguments))
        assert chunks[-1].usage.completion_tokens == 20
        return chunks[-1].trace

    def assert_split(self, trace):
        assert (trace["prefill_worker"], trace["decode_worker"]) == (self.prefill.address, self.decode.address)
        assert trace["migrations"] == 0


@contextlib.contextmanager
def secure_cluster(*arguments):
    cluster = SecureCluster(*arguments)
    try:
        yield cluster
    finally:
        codes = [service.stop() for service in reversed(cluster.services)]
    assert not any(codes), [service.log.read_text() for service in cluster.services]


@pytest.fixture(scope="module")
def secure(build_dir, tmp_path_factory, model, cas):
    with secure_cluster(build_dir / "bin", tmp_path_factory.mktemp("secure"), model, cas) as cluster:
        cluster.start_pair()
        yield cluster


@pytest.fixture
def fresh(build_dir, tmp_path, model, cas):
    """Nothing runs in it yet."""
    with secure_cluster(build_dir / "bin", tmp_path, model, cas) as cluster:
        yield cluster


def generate(pb, channel, key=KEY):
    sampling = {"max_tokens": 20, "ignore_eos": True}
    request = pb.GenerateRequest(prompt_token_ids=new_request(40)["prompt"], sampling=sampling, return_trace=True)
    metadata = [("authorization", f"Bearer {key}")] if key else []
    return pb.Stub(channel).Generate(request, metadata=metadata, timeout=120)


def finish(call):
    """Reads all 20 tokens, and returns the trace."""
    responses = list(call)
    assert sum(len(response.token_ids) for response in responses) == 20
    return {field: getattr(responses[-1].trace, field) for field in ("prefill_worker", "decode_worker", "migrations")}


def outcome(call):
    """OK if the call gives a first message, and otherwise its code."""
    try:
        next(call)
    except grpc.RpcError as error:
        return error.code()
    call.cancel()
    return grpc.StatusCode.OK


def worker_outcome(channel, method):
    """Opens one of a worker's streams. Pair gets an empty message, so that the worker has something to answer."""
    messages = queue.SimpleQueue()
    if method == "Pair":
        messages.put(b"")
    try:
        return outcome(
            channel.stream_stream(f"/baton.cluster.v1.Worker/{method}")(iter(messages.get, None), timeout=120)
        )
    finally:
        messages.put(None)


def handshake(cluster, port, context):
    """The version that is agreed on."""
    with (
        socket.create_connection(("127.0.0.1", cluster.router.ports[port]), timeout=120) as connection,
        context.wrap_socket(connection, server_hostname="127.0.0.1") as tls,
    ):
        return tls.version()


def test_a_split_request_works_with_everything_on(secure, pb):
    secure.assert_split(secure.complete())
    with secure.caller.channel(secure.grpc_address) as channel:
        secure.assert_split(finish(generate(pb, channel)))
    assert secure.decode.metrics()("baton_kv_transfer_bytes_total", direction="received") > 0


@pytest.mark.parametrize("key", ["wrong", KEY[:-1], KEY + "y"])
def test_a_wrong_key_is_refused(secure, pb, key):
    with pytest.raises(openai.AuthenticationError):
        secure.complete(key=key)
    with secure.caller.channel(secure.grpc_address) as channel:
        assert outcome(generate(pb, channel, key)) == grpc.StatusCode.UNAUTHENTICATED


def test_a_missing_key_is_refused_on_every_route_but_those_for_probes(secure, pb):
    with secure.http() as http:
        for route in ("v1/completions", "v1/chat/completions", "tokenize", "detokenize"):
            assert http.post(f"{secure.url}/{route}", json={"prompt": [1]}).status_code == 401, route
        for route, status in {"v1/models": 401, "status": 401, "health": 200, "live": 200, "metrics": 200}.items():
            assert http.get(f"{secure.url}/{route}").status_code == status, route
    with secure.caller.channel(secure.grpc_address) as channel:
        assert outcome(generate(pb, channel, key=None)) == grpc.StatusCode.UNAUTHENTICATED


@each_wrong_identity
def test_the_router_refuses_a_wrong_certificate(secure, pb, cas, kind):
    caller = Caller(cas.public, wrong_identity(kind, cas.clients, other=cas.cluster))
    with pytest.raises(openai.APIConnectionError):
        secure.complete(caller)
    with caller.channel(secure.grpc_address) as channel:
        assert outcome(generate(pb, channel)) == grpc.StatusCode.UNAVAILABLE
    wait_for(lambda: "a TLS handshake with 127.0.0.1 failed" in secure.router.log.read_text(), "the log")


def test_the_routers_own_certificate_is_accepted_only_from_its_own_address(secure, cas):
    def health(source, identity):
        transport = httpx.HTTPTransport(verify=Caller(cas.public, identity).context(), local_address=source)
        with httpx.Client(transport=transport, trust_env=False, timeout=120) as http:
            return http.get(f"{secure.url}/health").status_code

    assert health("127.0.0.1", secure.front) == health("127.0.0.2", secure.caller.identity) == 200
    for source, identity in [("127.0.0.2", secure.front), ("127.0.0.1", cas.public.issue(SERVER, host=LOOPBACK))]:
        with pytest.raises(httpx.TransportError):
            health(source, identity)


@each_wrong_identity
def test_workers_refuse_a_wrong_certificate(secure, cas, kind):
    caller = Caller(cas.cluster, wrong_identity(kind, cas.cluster, other=cas.clients))
    for worker in (secure.prefill, secure.decode):
        with caller.channel(worker.address, MEMBER) as channel:
            assert {worker_outcome(channel, method) for method in ("Attach", "Pair")} == {grpc.StatusCode.UNAVAILABLE}


def test_workers_answer_a_right_certificate(secure, cas):
    caller = Caller(cas.cluster, cas.cluster.issue(CLIENT))
    for worker, pair in [(secure.prefill, "INVALID_ARGUMENT"), (secure.decode, "FAILED_PRECONDITION")]:
        with caller.channel(worker.address, MEMBER) as channel:
            assert [worker_outcome(channel, method).name for method in ("Attach", "Pair")] == ["OK", pair]


def test_plaintext_gets_only_the_workers_probes_and_metrics(secure, pb):
    reply = HTTP.post(f"http://{secure.router.address}/v1/completions", json={"prompt": [1]})
    assert reply.status_code == 400
    assert "https://" in reply.json()["error"]["message"]
    with grpc.insecure_channel(secure.grpc_address, NO_PROXY) as channel:
        assert outcome(generate(pb, channel)) == grpc.StatusCode.UNAVAILABLE
    for worker in (secure.prefill, secure.decode):
        with grpc.insecure_channel(worker.address, NO_PROXY) as channel:
            assert worker_outcome(channel, "Attach") == grpc.StatusCode.UNAVAILABLE
        assert [HTTP.get(f"{worker.url}/{route}").status_code for route in ("health", "live", "metrics")] == [200] * 3
        assert HTTP.post(f"{worker.url}/v1/completions", json={"prompt": [1]}).status_code == 404


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1_1 is deprecated")
@pytest.mark.parametrize("port", ["port", "grpc_port"])
def test_tls_is_1_2_or_later(secure, port):
    def agree(version):
        context = secure.caller.context()
        context.set_ciphers("DEFAULT:@SECLEVEL=0")
        context.set_alpn_protocols(["h2", "http/1.1"])
        context.minimum_version = context.maximum_version = version
        return handshake(secure, port, context)

    assert [agree(ssl.TLSVersion.TLSv1_2), agree(ssl.TLSVersion.TLSv1_3)] == ["TLSv1.2", "TLSv1.3"]
    # Either way it is the server that ends it.
    with pytest.raises(OSError, match="alert protocol version|EOF|reset"):
        agree(ssl.TLSVersion.TLSv1_1)


@pytest.mark.parametrize(
    ("signer", "trusted", "explanation"),
    [("other", "cluster", "its certificate was refused"), ("cluster", "other", "refuses our certificate")],
)
def test_the_router_explains_a_refusal_until_the_files_are_mended(fresh, cas, tmp_path, signer, trusted, explanation):
    secret = Secret(tmp_path, member(getattr(cas, signer)), getattr(cas, trusted))
    worker = fresh.start_worker("decode", secret.cluster_flags())
    fresh.start_router([worker])
    wait_for(lambda: explanation in fresh.entry(worker).get("detail", ""), "/status")
    wait_for(lambda: explanation in fresh.router.log.read_text(), "the router's log")
    assert "would refuse --cluster-tls-cert" in worker.log.read_text()
    assert not fresh.status()["ready"]

    secret.replace(member(cas.cluster), cas.cluster)
    fresh.wait_ready(worker)


def test_the_router_never_falls_back_on_plaintext(fresh):
    worker = fresh.start_worker("decode", tls_flags=[])
    fresh.start_router([worker])
    wait_for(lambda: "without the --cluster-tls flags" in fresh.entry(worker).get("detail", ""), "/status")
    assert not fresh.status()["ready"]


def test_workers_that_distrust_each_other_do_not_pair(fresh, cas, tmp_path):
    fresh.inside.replace(member(cas.cluster), cas.cluster, cas.other)
    prefill = fresh.start_worker("prefill", Secret(tmp_path, member(cas.other), cas.cluster).cluster_flags())
    decode = fresh.start_worker("decode", Secret(tmp_path, member(cas.cluster), cas.cluster).cluster_flags())
    fresh.start_router([prefill, decode])
    fresh.wait_ready(prefill, decode)
    assert not fresh.complete()["prefill_worker"]
    wait_for(lambda: "its certificate was refused" in decode.log.read_text(), "the decode worker's log")


def test_every_certificate_and_ca_is_replaced_under_open_streams(fresh, pb, cas):
    fresh.start_pair()
    fresh.assert_split(fresh.complete())
    old, new = fresh.caller, Caller(cas.other, cas.other.issue(CLIENT))

    def serves(caller):
        with contextlib.suppress(httpx.TransportError), fresh.http(caller) as http:
            return http.get(f"{fresh.url}/live").is_success

    def trusts_new_ca(worker):
        with new.channel(worker.address, MEMBER) as channel:
            return worker_outcome(channel, "Attach") == grpc.StatusCode.OK

    fresh.decode.freeze()
    with ThreadPoolExecutor(1) as pool, old.channel(fresh.grpc_address) as channel:
        try:
            over_http, over_grpc = pool.submit(fresh.complete, old), generate(pb, channel)
            fresh.wait_requests(2)
            fresh.front.replace(cas.other.issue(SERVER, host=LOOPBACK), cas.other)
            fresh.inside.replace(member(cas.other), cas.other)
            wait_for(lambda: serves(new) and trusts_new_ca(fresh.prefill), "the new files")
        finally:
            fresh.decode.thaw()
        fresh.assert_split(over_http.result())
        fresh.assert_split(finish(over_grpc))

    fresh.caller = new
    with new.channel(fresh.grpc_address) as channel:
        fresh.assert_split(finish(generate(pb, channel)))
    revoked = Caller(cas.other, old.identity)
    assert not serves(revoked)
    with revoked.channel(fresh.grpc_address) as channel:
        assert outcome(generate(pb, channel)) == grpc.StatusCode.UNAVAILABLE

    # New connections between the services, which only the new files can make.
    wait_for(lambda: trusts_new_ca(fresh.decode), "the decode worker's new files")
    assert fresh.prefill.stop() == 0
    fresh.prefill.restart()
    wait_for(lambda: fresh.complete()["prefill_worker"], "a split request")


def test_bad_new_files_are_logged_and_the_old_ones_stay(fresh, pb, cas):
    fresh.start_pair()
    fresh.front.replace(cas.public.issue(SERVER, host=LOOPBACK, days=EXPIRED), cas.clients)
    fresh.inside.replace(Identity(member(cas.cluster).cert, member(cas.cluster).key), cas.cluster)
    wait_for(lambda: f"{fresh.front.cert}' expired at" in fresh.router.log.read_text(), "the router's log")
    for service in fresh.services:
        wait_for(lambda s=service: f"{fresh.inside.key}' is not the key" in s.log.read_text(), service.log.stem)

    # These are the first requests, so the workers pair now.
    fresh.assert_split(fresh.complete())
    with fresh.caller.channel(fresh.grpc_address) as channel:
        fresh.assert_split(finish(generate(pb, channel)))


def clients_of(port):
    """The ports from which connections to `port` are open, or were a moment ago."""
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    return {row[1].rpartition(":")[2] for row in rows if row[2].endswith(f":{port:04X}")}


def test_connection_age_does_not_cut_a_stream(fresh, pb):
    fresh.start_pair("--grpc-max-connection-age-seconds=1")
    fresh.decode.freeze()
    with fresh.caller.channel(fresh.grpc_address) as channel:
        call = generate(pb, channel)
        fresh.wait_requests(1)
        port = fresh.router.ports["grpc_port"]
        earlier, later = clients_of(port), set()

        def has_reconnected_twice():
            with contextlib.suppress(grpc.RpcError):
                channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=120)
            later.update(clients_of(port) - earlier)
            return len(later) >= 2

        wait_for(has_reconnected_twice, "the call's connection to be twice its greatest age")
        fresh.decode.thaw()
        fresh.assert_split(finish(call))


@pytest.mark.parametrize("disaggregation", ["always", "never"])
def test_cache_salt_separates_tenants(start_cluster, model, pb, disaggregation):
    prompt = new_request(70)["prompt"]
    with (
        start_cluster(model, workers=WORKER_FLAGS, router=[f"--disaggregation={disaggregation}"]) as cluster,
        openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="none", max_retries=0) as client,
        grpc.insecure_channel(cluster.grpc_address, NO_PROXY) as channel,
    ):

        def cached_over_http(salt):
            extra = {"cache_salt": salt, "return_trace": True, "ignore_eos": True}
            reply = client.completions.create(model=cluster.model, prompt=prompt, max_tokens=2, extra_body=extra)
            cached = reply.usage.prompt_tokens_details.cached_tokens
            assert cached or bool(reply.trace["prefill_worker"]) == (disaggregation == "always")
            cluster.wait_idle()
            return cached

        def cached_over_grpc(salt):
            request = pb.GenerateRequest(prompt_token_ids=prompt, cache_salt=salt, sampling={"max_tokens": 2})
            return list(pb.Stub(channel).Generate(request, timeout=120))[-1].usage.cached_tokens

        assert [cached_over_http(salt) for salt in ("a", "a", "b", None, "b", None, "a")] == [0, 64, 0, 0, 64, 64, 64]
        assert [cached_over_grpc(salt) for salt in ("a", "c")] == [64, 0]


def bad_files(cas, folder):
    """Yields a certificate, a key and a CA file, the index of the one at fault, and what the error says of it."""
    good, ca = member(cas.cluster), cas.cluster.pem

    def file(name, content):
        (folder / name).write_bytes(content)
        return folder / name

    text, cut = file("text", b"hello"), file("cut", good.cert.read_bytes()[:-100])
    locked = file("locked", key_pem(ec.generate_private_key(ec.SECP256R1()), b"password"))
    yield (folder / "missing", good.key, ca), 0, "No such file"
    yield (good.cert, folder, ca), 1, "not a regular file"
    yield (text, good.key, ca), 0, "no PEM certificate"
    yield (good.cert, text, ca), 1, "no PEM private key"
    yield (good.cert, good.key, text), 2, "no PEM certificate"
    yield (cut, good.key, ca), 0, "damaged"
    yield (good.cert, member(cas.cluster).key, ca), 1, "is not the key"
    yield (good.cert, locked, ca), 1, "encrypted"
    yield (good.cert, None, ca), 0, "needs"
    yield (None, None, ca), 2, "needs"
    for days, problem in [(EXPIRED, "expired at"), ((1, 2), "not valid until")]:
        untimely = member(cas.cluster, days=days)
        yield (untimely.cert, untimely.key, ca), 0, problem


CLIENT_FLAGS = ("--ssl-certfile", "--ssl-keyfile", "--ssl-ca-certs")
CLUSTER_FLAGS = ("--cluster-tls-cert", "--cluster-tls-key", "--cluster-tls-ca")


@pytest.fixture
def refusal(build_dir, model, dead_address):
    """The error with which a service refuses to start."""

    def run(role, *flags):
        own = (
            [f"--workers={dead_address}", "--grpc-port=0"] if role == "router" else ["--metrics-port=0", *WORKER_FLAGS]
        )
        command = [build_dir / f"bin/baton-{role}", f"--model={model}", "--port=0", *own, *flags]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode in (1, 2)
        return result.stderr

    return run


@pytest.mark.parametrize(("role", "names"), [("router", CLIENT_FLAGS), ("decode", CLUSTER_FLAGS)])
def test_bad_files_stop_a_service_at_once(refusal, cas, tmp_path, role, names):
    for files, index, problem in bad_files(cas, tmp_path):
        error = refusal(role, *(f"{name}={file}" for name, file in zip(names, files, strict=True) if file))
        assert f"{names[index]} '{files[index]}'" in error
        assert problem in error


def test_flags_that_would_protect_less_than_they_seem_to_are_refused(refusal, fresh):
    assert "needs --cluster-tls-ca" in refusal("router", *fresh.inside.cluster_flags()[:2])
    assert "needs --ssl-ca-certs" in refusal("router", *fresh.front.client_flags()[:2], "--ssl-cert-reqs=2")
    assert "must name a PEM file" in refusal("router", "--ssl-certfile", "", "--ssl-keyfile", "")


def test_vllms_flags_and_one_rsa_file_from_windows(fresh, pb, cas, tmp_path):
    identity = cas.public.issue(SERVER, host=LOOPBACK, key=rsa.generate_private_key(65537, 2048))
    both = tmp_path / "both.pem"
    both.write_bytes(b"\xef\xbb\xbf" + (identity.key.read_bytes() + identity.cert.read_bytes()).replace(b"\n", b"\r\n"))
    fresh.caller = Caller(cas.public)
    fresh.start_pair(f"--ssl-certfile={both}", f"--ssl-keyfile={both}", "--ssl-cert-reqs=0", "--enable-ssl-refresh")
    fresh.assert_split(fresh.complete())
    with fresh.caller.channel(fresh.grpc_address) as channel:
        fresh.assert_split(finish(generate(pb, channel)))


def test_the_commands_serve_and_call_over_tls(program, baton, default_model, cas, tmp_path):
    front = Secret(tmp_path, cas.public.issue(SERVER, host=x509.DNSName("localhost")), cas.clients)
    inside = Secret(tmp_path, cas.cluster.issue(SERVER, CLIENT), cas.cluster)
    flags = [*front.client_flags(), "--ssl-cert-reqs=2", *inside.cluster_flags(), f"--api-key={KEY}"]
    with test_cli.Serve(program, tmp_path, default_model, "--threads=1", *flags) as serve:
        port = serve.wait_ready().ports["port"]
        assert f"on https://127.0.0.1:{port}" in serve.log
        client = cas.clients.issue(CLIENT)
        address = [f"--url=https://localhost:{port}", f"--api-key={KEY}"]
        trust, show = [f"--ca-cert={cas.public.pem}"], [f"--client-cert={client.cert}", f"--client-key={client.key}"]
        bench = ["bench", "serve", "--num-prompts=2", "--random-input-len=8", "--random-output-len=2"]

        assert ": ready;" in baton("status", *address, *trust, *show).stdout
        chat = baton("chat", "--max-tokens=2", "--temperature=0", *address, *trust, *show, stdin=b"Hello\n")
        assert (chat.returncode, chat.stderr) == (0, "")
        assert chat.stdout.strip()
        measured = baton(*bench, *address, *trust, *show)
        assert measured.returncode == 0, measured.stderr

        for command in (["status"], bench):
            assert "--ca-cert" in baton(*command, *address, *show).stderr
            assert "--client-cert" in baton(*command, *address, *trust).stderr
            assert "need an https://" in baton(*command, f"--url=http://127.0.0.1:{port}", *trust).stderr
        serve.process.terminate()
        assert serve.process.wait(120) == 0
