"""Half of the workers are in another network namespace, and the link to it is cut under load.

The test runs this file as a program inside a private user and network namespace, so it needs no privilege and touches
no interface of the machine.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.cluster import Cluster
from tests.e2e.traffic import TINY_CONFIG, TINY_FLAGS, Traffic, assert_same, dirty

UNSHARE = ["unshare", "--map-root-user", "--net"]
NEAR, FAR = "192.0.2.1", "192.0.2.2"


def test_a_partition_costs_a_pause_and_heals(build_dir, tmp_path, pytestconfig):
    probe = [*UNSHARE, "ip", "link", "add", "type", "veth"]
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])) or subprocess.run(probe).returncode != 0:
        pytest.skip("this user cannot join network namespaces with a veth pair")
    command = [*UNSHARE, sys.executable, "-m", "tests.e2e.test_partition", build_dir / "bin", tmp_path]
    subprocess.run(command, cwd=pytestconfig.rootpath, env=os.environ | {"no_proxy": "*"}, check=True)


def ip(arguments, prefix=()):
    subprocess.run([*prefix, "ip", *arguments.split()], check=True)


@contextlib.contextmanager
def far_side():
    """Makes a namespace that a veth pair joins to this one, and gives the prefix that runs a command in it."""
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdin.write(b"\n")
        holder.stdin.flush()
        holder.stdout.readline()  # Only cat echoes, so the namespace exists.
        enter = ["nsenter", f"--target={holder.pid}", "--net"]
        ip(f"link add name near type veth peer name far netns {holder.pid}")
        for link, address, prefix in [("near", NEAR, ()), ("far", FAR, enter)]:
            ip(f"address add {address}/24 dev {link}", prefix)
            ip(f"link set dev {link} up", prefix)
            ip("link set dev lo up", prefix)
        yield enter


class SplitCluster(Cluster):
    """A prefill and a decode worker on each side, with the router on the near one."""

    def __init__(self, bin_dir, folder, model, enter):
        self._enter = enter
        sides = [[f"--host={NEAR}"], [f"--host={FAR}"]]
        super().__init__(
            bin_dir,
            folder,
            model,
            prefill=sides,
            decode=sides,
            workers=[*TINY_FLAGS, "--device=cpu", "--peer-timeout-seconds=3", "--kv-lease-seconds=4"],
            router=["--worker-timeout-seconds=4"],
            env={"UCX_TLS": "tcp"},
        )

    def _command(self, role, flags):
        return (self._enter if f"--host={FAR}" in flags else []) + super()._command(role, flags)


def main(bin_dir, folder):
    (folder / "config.json").write_text(json.dumps(TINY_CONFIG))
    with far_side() as enter, SplitCluster(bin_dir, folder, folder, enter) as cluster:
        far_workers = [cluster.prefill[1], cluster.decode[1]]
        dirty(cluster)
        with Traffic(cluster) as traffic:
            traffic.run(20)
            ip("link set dev far down", enter)
            traffic.run(20)
            traffic.wait_until_at_most(0)
            for worker in far_workers:
                cluster.wait_state(worker, "lost")
            ip("link set dev far up", enter)
            for worker in far_workers:
                cluster.wait_state(worker, "ready")
                traffic.run_until_served_by(worker)
        assert cluster.router.metrics()("baton_migrations_total") > 0
        cluster.wait_idle()

    (folder / "calm").mkdir()
    flags = [*TINY_FLAGS, "--device=cpu", "--no-enable-prefix-caching"]
    with Cluster(bin_dir, folder / "calm", folder, prefill=[], workers=flags) as calm:
        assert_same(traffic.replies, calm)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
