"""FetchModel against a mock hub, and its cache against huggingface_hub's."""

import fcntl
import json
import os
import pty
import random
import resource
import shutil
import signal
import ssl
import subprocess
import tempfile
import time
from pathlib import Path

import huggingface_hub
import pytest

from tests.conformance.hub.mock_hub import REPO, MockHub, etag_of

WEIGHTS = random.Random(0).randbytes(1_500_000)
METADATA = {"config.json": b'{"a": 1}', "tokenizer.json": b"{}", "chat_template.jinja": b"{{ messages }}"}
MODEL = METADATA | {"model.safetensors": WEIGHTS}
CLUTTER = {"README.md": b"hello", "consolidated.safetensors": b"copy", "original/model.safetensors": b"copy"}
REPO_FOLDER = "models--owner--model"
NOBODY = 65534


class Client:
    """Runs the tool with an environment of its own."""

    def __init__(self, tool, hub, home):
        self.tool = tool
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.url}
        self.partial = self.cache / REPO_FOLDER / "blobs" / (etag_of(".safetensors", WEIGHTS) + ".incomplete")

    def start(self, *files, model=REPO, revision="main", env=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [self.tool, model, revision, *(files or ["weights"])]
        return subprocess.Popen(command, env=self.env | (env or {}), cwd=self.home, text=True, **(pipes | options))

    def fetch(self, *files, **options):
        """The snapshot's folder."""
        process = self.start(*files, **options)
        output, self.log = process.communicate()
        assert process.returncode == 0, self.log
        return Path(output.splitlines()[-1])

    def error(self, *files, **options):
        process = self.start(*files, **options)
        _, log = process.communicate()
        assert process.returncode == 1, log
        return log


@pytest.fixture
def hub():
    hub = MockHub()
    hub.publish(MODEL | CLUTTER)
    yield hub
    hub.close()


@pytest.fixture
def client(build_dir, hub, tmp_path):
    return Client(build_dir / "tests/bin/hub_fetch_tool", hub, tmp_path)


@pytest.fixture
def python_download(hub, client, monkeypatch):
    """huggingface_hub's download into the client's cache, whatever the environment of the test run says."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    return lambda name: huggingface_hub.hf_hub_download(
        REPO, name, cache_dir=client.cache, endpoint=hub.url, token=False
    )


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def spoil_downloads(hub, times=None, **changes):
    """Changes the replies to the first `times` downloads, or to all."""

    def fault(request, reply):
        if request.server == "store" and (times is None or len(hub.downloads()) <= times):
            vars(reply).update(changes)

    hub.fault = fault


def index_of(*shards):
    return json.dumps({"weight_map": {f"tensor{i}": shard for i, shard in enumerate(shards)}}).encode()


def test_fetches_only_what_is_asked_for(client):
    assert contents(client.fetch("metadata")) == METADATA
    assert contents(client.fetch("weights")) == MODEL


def test_fetches_the_shards_that_the_index_names(hub, client):
    shards = {"a.safetensors": b"first", "more/b.safetensors": b"second"}
    model = METADATA | shards | {"model.safetensors.index.json": index_of(*shards, "a.safetensors")}
    hub.publish(model | CLUTTER)
    assert contents(client.fetch()) == model


def test_fetches_an_adapter_and_finds_it_offline(hub, client):
    assert "it has no adapter_model.safetensors" in client.error("adapter")
    adapter = {"adapter_config.json": b"{}", "adapter_model.safetensors": WEIGHTS}
    hub.publish(adapter | CLUTTER)
    assert contents(client.fetch("adapter")) == adapter
    assert contents(client.fetch("adapter", env={"HF_HUB_OFFLINE": "1"})) == adapter


def test_a_warm_start_makes_one_request(hub, client):
    client.fetch()
    hub.requests.clear()
    client.fetch("metadata", "weights")
    assert len(hub.requests) == 1
    assert client.log == ""


def test_a_process_stays_on_its_snapshot_when_the_branch_moves(hub, client):
    process = client.start("metadata", "weights")
    first = process.stdout.readline()
    hub.publish(MODEL | {"config.json": b"{}"})
    assert process.communicate("\n")[0] == first
    assert contents(Path(first.strip())) == MODEL

    assert (client.fetch() / "config.json").read_bytes() == b"{}"
    assert len(hub.downloads()) == 1, "both snapshots share the weights"


def test_revisions_work_online_and_then_offline(hub, client):
    commit = hub.publish(MODEL | {"config.json": b"{}"}, ref="refs/pr/1")
    for env in ({}, {"HF_HUB_OFFLINE": "1"}):
        assert client.fetch(revision="refs/pr/1", env=env).name == commit
        assert client.fetch(revision=commit, env=env).name == commit


def test_follows_a_renamed_repository_with_the_token(hub, client):
    hub.token = "secret"
    assert contents(client.fetch(model="old-owner/model", env={"HF_TOKEN": "secret"})) == MODEL


def test_huggingface_hub_reads_our_cache(hub, client, python_download):
    snapshot = client.fetch()
    for name in MODEL:
        path = python_download(name)
        assert Path(path) == snapshot / name
        assert huggingface_hub.try_to_load_from_cache(REPO, name, cache_dir=client.cache) == path
    assert len(hub.downloads()) == 1
    absent = huggingface_hub.try_to_load_from_cache(REPO, "generation_config.json", cache_dir=client.cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    scan = huggingface_hub.scan_cache_dir(client.cache)
    assert not scan.warnings
    assert [(repo.repo_id, repo.nb_files, set(repo.refs)) for repo in scan.repos] == [(REPO, len(MODEL), {"main"})]


def test_we_read_huggingface_hubs_cache(hub, client, python_download):
    for name in MODEL:
        python_download(name)
    hub.requests.clear()
    assert contents(client.fetch(env={"HF_HUB_OFFLINE": "true"})) == MODEL
    assert hub.requests == []
    client.fetch()
    assert len(hub.requests) == 1


@pytest.mark.parametrize(
    ("env", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
        ({"HF_HOME": ""}, ".cache/huggingface/hub"),
    ],
)
def test_variables_choose_the_cache(client, env, cache):
    assert client.fetch("metadata", env=env).parents[2] == client.home / cache


def test_a_complete_cache_serves_when_the_hub_is_down(hub, client):
    client.fetch()
    hub.close()
    assert contents(client.fetch()) == MODEL
    assert "using the cached copy" in client.log


def test_offline_names_what_the_cache_lacks(client):
    offline = {"HF_HUB_OFFLINE": "1"}
    assert "lacks revision main, and HF_HUB_OFFLINE is set" in client.error(env=offline)
    snapshot = client.fetch("metadata")
    assert "lacks its weights" in client.error(env=offline)
    (snapshot / "tokenizer.json").resolve().unlink()
    assert "lacks tokenizer.json" in client.error(env=offline)
    assert contents(client.fetch()) == MODEL, "a dangling link is repaired"


def test_a_read_only_cache_serves_what_it_has(hub, client):
    # Root may write anywhere, so it runs the tool as another user, who cannot enter pytest's own folders.
    user = {"user": NOBODY} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        client.env["HF_HUB_CACHE"] = folder
        client.fetch("metadata")
        hub.publish(MODEL | {"config.json": b"{}"})
        subprocess.run(["chmod", "-R", "a=rX", folder], check=True)
        assert contents(client.fetch("metadata", **user)) == METADATA
        assert "the cache is read-only" in client.error("weights", **user)
        assert "set HF_HOME to a folder that this user can write" in client.error(model="old-owner/model", **user)


def test_resumes_after_a_kill(hub, client):
    spoil_downloads(hub, times=1, cut_at=700_000, stall=True)
    process = client.start()
    while not (client.partial.exists() and client.partial.stat().st_size == 700_000):
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.communicate()
    assert contents(client.fetch()) == MODEL
    assert [request.range for request in hub.downloads()] == [None, "bytes=700000-"]
    assert not client.partial.exists()


def test_resumes_for_as_long_as_bytes_arrive(hub, client):
    spoil_downloads(hub, cut_at=250_000)
    assert contents(client.fetch()) == MODEL
    assert len(hub.downloads()) == 6


def test_resumes_after_a_stall(hub, client):
    spoil_downloads(hub, times=1, cut_at=1, stall=True)
    assert contents(client.fetch(env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"})) == MODEL
    assert hub.downloads()[-1].range == "bytes=1-"


@pytest.mark.parametrize("left", [b"wrong bytes", WEIGHTS, WEIGHTS + b"more"], ids=["wrong", "whole", "long"])
def test_any_leftover_ends_in_the_right_file(client, left):
    client.partial.parent.mkdir(parents=True)
    client.partial.write_bytes(left)
    assert contents(client.fetch()) == MODEL


def test_starts_over_when_the_server_ignores_the_range(hub, client):
    client.partial.parent.mkdir(parents=True)
    client.partial.write_bytes(WEIGHTS[:1000])
    spoil_downloads(hub, code=200, headers={}, body=WEIGHTS)
    assert contents(client.fetch()) == MODEL
    assert len(hub.downloads()) == 1


def test_a_corrupt_download_never_enters_the_cache(hub, client):
    spoil_downloads(hub, body=WEIGHTS[::-1])
    assert "cannot download model.safetensors: it arrived corrupt twice" in client.error()
    assert contents(client.fetch("metadata")) == METADATA
    hub.fault = None
    assert contents(client.fetch()) == MODEL


def test_retries_are_bounded(hub, client):
    spoil_downloads(hub, code=503)
    assert "answered HTTP 503; gave up after 5 tries" in client.error()
    assert len(hub.downloads()) == 5


def test_processes_wait_for_the_lock_and_download_once(hub, client):
    client.fetch("metadata")
    path = client.cache / ".locks" / REPO_FOLDER / client.partial.with_suffix(".lock").name
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        processes = [client.start() for _ in range(4)]
        for process in processes:
            assert "Waiting for another process" in process.stderr.readline()
        assert hub.downloads() == []
        path.unlink()  # As Python's filelock may.
    (folder,) = {process.communicate()[0] for process in processes}
    assert contents(Path(folder.strip())) == MODEL
    assert len(hub.downloads()) == 1


def test_processes_can_race_from_an_empty_cache(hub, client):
    processes = [client.start() for _ in range(6)]
    assert len({process.communicate()[0] for process in processes}) == 1
    assert [process.returncode for process in processes] == [0] * 6
    fetched = [request.path for request in hub.requests if request.method == "GET" and "/resolve/" in request.path]
    assert len(fetched) == len(MODEL)


def test_the_token_opens_a_gated_model_and_stays_with_the_hub(hub, client):
    hub.token = "secret"
    assert "the model is gated" in client.error()
    assert "set HF_TOKEN" in client.error()
    client.cache.parent.mkdir(parents=True, exist_ok=True)
    (client.cache.parent / "token").write_bytes(b"secret\r\n")
    assert "check that your token" in client.error(env={"HF_TOKEN": "stale"})
    assert contents(client.fetch()) == MODEL
    assert {request.authorization for request in hub.requests if request.server == "store"} == {None}


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_goes_through_a_proxy(hub, client, variable):
    closed = MockHub()
    closed.close()
    assert contents(client.fetch("metadata", env={variable: hub.url, "HF_ENDPOINT": closed.url})) == METADATA


@pytest.mark.skipif(shutil.which("openssl") is None, reason="needs the openssl program")
def test_trusts_only_the_certificates_that_it_is_given(client):
    key, certificate = client.home / "key.pem", client.home / "certificate.pem"
    request = "req -x509 -nodes -newkey ed25519 -subj /CN=hub -addext subjectAltName=IP:127.0.0.1,IP:127.0.0.2"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hub = MockHub(tls)
    hub.publish(MODEL)
    client.env["HF_ENDPOINT"] = hub.url + "/"
    assert "set SSL_CERT_FILE" in client.error()
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        assert contents(client.fetch(env={variable: str(certificate), "HF_HOME": f"~/{variable}"})) == MODEL
    hub.close()


def test_progress_is_lines_in_a_log_and_a_bar_on_a_terminal(client):
    client.fetch()
    assert "Downloading model.safetensors: 100% of 1.4 MiB" in client.log
    assert "\033" not in client.log
    client.fetch(env={"HF_HOME": "~/quiet", "HF_HUB_DISABLE_PROGRESS_BARS": "1"})
    assert client.log == ""

    terminal, device = pty.openpty()
    client.fetch(env={"HF_HOME": "~/bar"}, stderr=device)
    assert b"\rmodel.safetensors [" in os.read(terminal, 4096)
    os.close(device)
    os.close(terminal)


def test_a_file_larger_than_the_disk_is_refused_at_once(hub, client):
    def enlarge(_, reply):
        if "X-Linked-Size" in reply.headers:
            reply.headers["X-Linked-Size"] = str(2**63)

    hub.fault = enlarge
    assert "free some space" in client.error()
    assert hub.downloads() == []


def test_a_disk_that_fills_is_named_and_the_download_resumes(hub, client):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "free some space" in client.error(preexec_fn=limit_file_size)
    assert contents(client.fetch()) == MODEL
    assert hub.downloads()[-1].range == "bytes=4096-"


def test_a_folder_is_used_as_it_is(hub, client):
    (client.home / REPO).mkdir(parents=True)
    assert client.fetch() == Path(REPO)
    assert client.fetch(model=f"~/{REPO}") == client.home / REPO
    (client.home / "model.gguf").touch()
    assert "is a file; give the folder" in client.error(model="model.gguf")
    assert hub.requests == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "owner/modle"}, "model owner/modle: there is no such folder here, and 127.0.0.1"),
        ({"model": "./modle"}, "model folder ./modle does not exist"),
        ({"model": "a/b/c"}, "model folder a/b/c does not exist"),
        ({"model": "https://127.0.0.1/owner/model"}, "is a URL"),
        ({"model": ""}, "name is empty"),
        ({"revision": "v9"}, "at v9: it has no such revision"),
        ({"revision": "../main"}, "must be a branch, a tag or a commit"),
        ({"env": {"HF_ENDPOINT": "127.0.0.1"}}, "must start with https://"),
        ({"env": {"HF_TOKEN": "two words"}}, "HF_TOKEN must hold one token"),
        ({"env": {"HF_HUB_ETAG_TIMEOUT": "soon"}}, 'HF_HUB_ETAG_TIMEOUT is "soon"'),
    ],
)
def test_a_wrong_argument_is_named(client, options, message):
    assert message in client.error(**options)
    assert not client.cache.exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"model.gguf": b""}, "it has no config.json"),
        (METADATA | {"pytorch_model.bin": b""}, "only files such as pytorch_model.bin"),
        (METADATA | {"model.safetensors.index.json": index_of("gone.safetensors")}, "download gone.safetensors"),
        (METADATA | {"model.safetensors.index.json": index_of("../up.safetensors")}, "outside its folder"),
        (METADATA | {"model.safetensors.index.json": b"{}"}, "has no weight_map"),
    ],
)
def test_an_unusable_repository_is_explained(hub, client, files, message):
    hub.publish(files)
    assert message in client.error()


def test_a_server_that_is_no_hub_is_named(hub, client):
    hub.fault = lambda _, reply: setattr(reply, "body", b"<html>Sign in to this network</html>")
    assert "did not answer as a Hugging Face hub does" in client.error()
