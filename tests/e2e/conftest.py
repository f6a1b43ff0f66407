"""Fixtures that start real processes."""

from pathlib import Path

import pytest

from tests.e2e.cluster import Cluster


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


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not Path("/dev/nvidiactl").exists():
        pytest.skip("there is no GPU")
    return request.param
