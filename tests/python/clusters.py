"""A real Ray cluster on loopback, for the tests and the benchmarks."""

import contextlib
import os
import random
import socket
import tempfile
import types
from pathlib import Path
from unittest import mock

import psutil

LOOPBACK_ONLY = Path(__file__).parents[2] / "scripts" / "loopback-only.sh"


@contextlib.contextmanager
def offline():
    """Ray would report usage, probe clouds' metadata, and look for a route to a public address."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError(f"run this through {LOOPBACK_ONLY}")
    # The paths of its sockets have to be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}\n")
        settings = {
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": home,
            "RAY_worker_niceness": "0",  # Or other tests would leave its actors no CPU time.
        }
        with mock.patch.dict(os.environ, settings):
            yield


@contextlib.contextmanager
def cluster_of(*cpus):
    """A head without CPUs, which this process joins, and a node for each number of `cpus`."""
    with offline():
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster(True, head_node_args={**node(0), "include_dashboard": False})
        try:
            ray.init(cluster.address)  # First, or an older Ray joins any node with this address.
            for count in cpus:
                cluster.add_node(**node(count))
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def processes_of(*nodes):
    started = [entry.process.pid for n in nodes for of in n.all_processes.values() for entry in of]
    roots = [psutil.Process(pid) for pid in started if psutil.pid_exists(pid)]
    return roots + [child for root in roots for child in root.children(recursive=True)]


def kill_processes(victim):
    """With its actors, which would outlive their raylet by some seconds."""
    for process in processes_of(victim):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def kill_node(cluster, victim):
    kill_processes(victim)
    state = random.getstate()  # Ray draws from it here.
    cluster.remove_node(victim, allow_graceful=False)
    random.setstate(state)


def node(cpus):
    return {"num_cpus": cpus, "num_gpus": 0, "object_store_memory": 400 << 20}


def run_ray_command():
    """`ray`, which under `offline()` would refuse to join a cluster, even on loopback."""
    from ray.scripts import scripts

    # For that check alone. The rest of Ray reads the same setting, and so looks for no route.
    constants = vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True}
    scripts.ray_constants = types.SimpleNamespace(**constants)
    scripts.main()


if __name__ == "__main__":
    run_ray_command()
