"""Fixtures that start real processes."""

import json
import socket
from pathlib import Path

import pytest

from tests.e2e.cluster import Cluster
from tests.e2e.scripted_model import write_scripted_model
from tests.e2e.stubs import generate_client
from tests.e2e.traffic import TINY_CONFIG, TINY_FLAGS


def pytest_addoption(parser):
    parser.addoption("--older-build", type=Path, help="the programs that the rolling upgrade starts from")
    parser.addoption("--chaos-seed", type=int, default=1, help="chooses the chaos run's faults")
    parser.addoption("--chaos-ranks", type=int, default=1, help="of each worker in the chaos run: 1 or 2")
    parser.addoption("--chaos-requests", type=int, default=120, help="the least that the chaos run sends")
    parser.addoption("--chaos-faults", type=int, default=6, help="the least that the chaos run injects")


@pytest.fixture
def dead_address():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture(scope="session")
def start_cluster(build_dir, default_model, tmp_path_factory):
    """Use as `with start_cluster(...) as cluster`. It takes the keywords of Cluster."""

    def start(model=default_model, **options):
        return Cluster(build_dir / "bin", tmp_path_factory.mktemp("cluster"), model, **options)

    return start


@pytest.fixture(scope="session")
def cluster(start_cluster):
    """The default model on one prefill and one decode worker, with every prompt sent away."""
    with start_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def scripted_model(tmp_path_factory):
    return write_scripted_model(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="session", params=["split", "unsplit"])
def scripted(request, start_cluster, scripted_model):
    """The scripted model, under the name "scripted" and the key "secret"."""
    router = ["--served-model-name=scripted", "--api-key=secret"]
    prefill = [[]] if request.param == "split" else []
    with start_cluster(scripted_model, prefill=prefill, workers=["--threads=1"], router=router) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def pb(tmp_path_factory):
    """The messages of baton.v1.Inference, with its stub as `Stub`."""
    include = Path(__file__).resolve().parents[2] / "proto"
    return generate_client(include, ["baton/v1/inference.proto"], "Inference", tmp_path_factory.mktemp("stubs"))


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not Path("/dev/nvidiactl").exists():
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture(scope="module")
def start_on_device(start_cluster, device):
    """Like start_cluster, with all the ranks of every worker on the one device."""

    def start(model, workers, **options):
        sharing = [] if "--kv-transport=nccl" in workers else ["--ranks-share-gpu"]  # Those have one rank.
        return start_cluster(model, workers=[*workers, f"--device={device}", *sharing], **options)

    return start


@pytest.fixture(scope="module")
def start_tiny(start_on_device, tmp_path_factory):
    """Like start_cluster, for a tiny model with made-up weights and no tokenizer, in pools of a few requests."""
    model = tmp_path_factory.mktemp("tiny")
    (model / "config.json").write_text(json.dumps(TINY_CONFIG))

    def start(*flags, **options):
        return start_on_device(model, workers=[*TINY_FLAGS, *flags], **options)

    return start


@pytest.fixture(scope="module")
def calm(start_tiny):
    """The tiny model on one unsplit worker with no cache, to which nothing happens."""
    with start_tiny("--no-enable-prefix-caching", prefill=[]) as cluster:
        yield cluster
