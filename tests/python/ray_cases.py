"""Tests on a real cluster with two worker nodes. `test_ray.py` runs them."""

import collections
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.utils import data
from torchvision.datasets import ImageFolder

import resumable
from clusters import cluster_of, kill_node, kill_processes, node, offline
from parity import assert_same, compare, drain, epochs, training_chain
from places import CHECKOUT, TESTS
from resumable import Noisy, Positioned, Stream
from resuming import check_a_killed_run, check_resuming, collate, seed_all
from ringloader import DataLoader, Ray

PERSISTENT = {"persistent_workers": True}
Pair = collections.namedtuple("Pair", "number draw")


@pytest.fixture(scope="class")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(TESTS))
        with cluster_of(1, 1) as cluster:
            import ray

            # As the classes of a script travel.
            for module in (sys.modules[__name__], resumable):
                ray.cloudpickle.register_pickle_by_value(module)
            yield cluster


@pytest.fixture(scope="class")
def remote(cluster):
    return Ray(2)


class Whereabouts(data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        import ray

        return ray.get_runtime_context().get_node_id(), os.getpid()


def whereabouts(remote):
    """The node and the process of each actor."""
    return [*map(tuple, DataLoader(Whereabouts(), None, remote=remote))][: remote._size()]


class Pairs(Noisy):
    def __getitem__(self, index):
        return Pair(index + self.offset, data.get_worker_info().seed % 1000 + torch.rand(()))


def set_offset(worker):
    data.get_worker_info().dataset.offset = 100 * worker


def set_global(worker):
    global WORKER
    WORKER = worker


class WithAnEpoch(Noisy):
    def __init__(self):
        super().__init__()
        self.epoch = torch.zeros(()).share_memory_()

    def __getitem__(self, index):
        return index + self.epoch


class Blobs(data.Dataset):
    def __init__(self, size, length=3):
        self.size, self.length = size, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return torch.randint(256, (self.size,), dtype=torch.uint8)


def stores_of(reference):
    """The nodes that have it in their object store."""
    from ray.experimental import get_object_locations

    return get_object_locations([reference])[reference]["node_ids"]


@pytest.fixture
def stored(monkeypatch):
    """For each answer that arrives, whether it has gone through Ray's object store."""

    from ringloader._ray.remote_worker import RemoteWorker

    def noting(link, answer, hand_over=RemoteWorker._hand_over):
        seen.append(bool(stores_of(link._tasks[0].answer)))
        hand_over(link, answer)

    seen = []
    monkeypatch.setattr(RemoteWorker, "_hand_over", noting)
    return seen


class TestBatches:
    def test_the_actors_are_on_both_worker_nodes(self, cluster, remote):
        assert {at for at, _ in whereabouts(remote)} == {n.node_id for n in cluster.worker_nodes}

    @pytest.mark.parametrize("options", [{"num_workers": 2}, {"num_workers": 5, **PERSISTENT}])
    @pytest.mark.parametrize("path", ["native", "hybrid"])
    def test_photographs_equal_stocks(self, photos, remote, path, options):
        dataset = ImageFolder(photos, training_chain(64))
        custom = {"collate_fn": collate} if path == "hybrid" else {}
        arguments = {"batch_size": 4, "shuffle": True, **options, **custom}
        loader, _ = compare(dataset, path=path, ours={"remote": remote}, **arguments)
        assert "2 Ray actors" in repr(loader.explain())
        assert loader.stats().seconds["augmenting"] > 0

    @pytest.mark.parametrize(
        ("make", "options"),
        [
            (lambda: Noisy(bad=7), {"batch_size": 3, "shuffle": True}),
            (Noisy, {"batch_size": None}),
            (Pairs, {"batch_size": 3, "worker_init_fn": set_offset}),
            (Stream, {"batch_size": 4}),
            (Positioned, {"batch_size": 4, "drop_last": True, **PERSISTENT}),
        ],
    )
    def test_python_code_gives_stocks_batches(self, remote, make, options):
        compare(make, path="python", ours={"remote": remote}, num_workers=3, **options)

    @pytest.mark.parametrize(("size", "is_stored"), [(7 << 20, False), (9 << 20, True)])
    def test_only_large_batches_take_the_object_store(self, remote, stored, size, is_stored):
        compare(Blobs(size), ours={"remote": remote}, num_workers=2)
        assert set(stored) == {is_stored}

    def test_the_users_runtime_env_is_kept(self, cluster, stored):
        from ray.runtime_env import RuntimeEnv

        own = Ray(1, options={"num_cpus": 0, "runtime_env": RuntimeEnv(env_vars={"OWN": "a"})})
        loader = DataLoader(Blobs(1 << 20), collate_fn=lambda b: (b, os.getenv("OWN")), remote=own)
        assert ([value for _, value in loader], stored) == (["a"] * 3, [False] * 3)

    def test_persistent_workers_run_on_after_a_break(self, dataset, remote):
        arguments = {"batch_size": 4, "num_workers": 2, **PERSISTENT}
        compare(dataset, epochs(3, limit=2), ours={"remote": remote}, **arguments)

    def test_persistent_workers_see_a_shared_epoch(self, remote):
        def program(loader):
            return [(loader.dataset.epoch.fill_(e).item(), drain(loader)) for e in (100, 200)]

        arguments = {"batch_size": 4, "num_workers": 2, **PERSISTENT}
        compare(WithAnEpoch, program, ours={"remote": remote}, **arguments)

    def test_a_factory_runs_only_in_the_actors(self, photos, dataset, remote):
        def factory(trainer=os.getpid()):  # noqa: B008
            assert os.getpid() != trainer
            return ImageFolder(photos, training_chain())

        stand_in, batches = remote.dataset(factory), []
        for make in (
            lambda: data.DataLoader(dataset, 4, True, num_workers=2),
            lambda: DataLoader(factory, 4, True, remote=remote),
            lambda: DataLoader(data.Subset(stand_in, range(45)), 4, True, remote=remote),
        ):
            seed_all(0)
            batches.append(list(make()))
        assert_same(batches[1:], [batches[0]] * 2)
        with pytest.raises(TypeError, match="only in Ray's actors"):
            stand_in[0]
        with pytest.raises(FileNotFoundError, match="nowhere"):
            DataLoader(lambda: ImageFolder("/nowhere"), remote=remote)

    def test_a_factory_draws_the_same_in_each_actor(self, remote):
        loader = DataLoader(lambda: data.random_split(range(40), [20, 20])[0], None, remote=remote)
        assert len(set(loader)) == 20

    def test_workers_that_share_globals_are_told_of(self, remote):
        with pytest.warns(RuntimeWarning, match="global variables"):
            list(DataLoader(Noisy(), num_workers=3, worker_init_fn=set_global, remote=remote))

    def test_a_bad_file_is_named_or_skipped(self, own_dataset, remote):
        Path(path := own_dataset.samples[5][0]).write_bytes(b"junk")
        with pytest.raises(OSError, match=Path(path).name):
            list(DataLoader(own_dataset, 4, remote=remote))
        loader = DataLoader(own_dataset, 4, on_error="skip", remote=remote)
        with pytest.warns(RuntimeWarning, match=Path(path).name):
            assert sum(len(labels) for _, labels in loader) == 44
        assert loader.stats().skipped == 1

    def test_what_cannot_be_pickled_is_refused(self, remote):
        dataset = Noisy()
        dataset.lock = threading.Lock()
        with pytest.raises(TypeError, match="function that makes it"):
            iter(DataLoader(dataset, remote=remote))

    @pytest.mark.parametrize("kind", ["files", "stream"])
    def test_it_resumes(self, dataset, remote, kind):
        def make(cls, **more):
            source = dataset if kind == "files" else Stream()
            return cls(source, 5, kind == "files", num_workers=3, **PERSISTENT, **more)

        check_resuming(make, "native" if kind == "files" else "python", ours={"remote": remote})

    def test_local_actors_help_and_missing_ones_are_told_of(self, cluster, remote, caplog):
        whereabouts(remote)  # Its actors hold all CPUs.
        starved = Ray(1, local=1)
        pool = starved._started()
        pool._answering(0, lambda: False)  # However long the local one takes to start.
        pool.timeout = 5
        assert {at for at, _ in whereabouts(starved)} == {cluster.head_node.node_id}
        assert "Only 1 of 2" in caplog.text


class Fatal(Noisy):
    def __getitem__(self, index):
        return os._exit(1) if index == 9 else index


class Unsaved(Stream):
    def state_dict(self):
        raise NotImplementedError

    def load_state_dict(self, state):
        raise NotImplementedError


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


class TestLosses:
    """In this order: other processes need the CPUs first, and the last tests take the nodes."""

    def check(self, remote, dataset, path, kill):
        """It strikes in the second epoch."""
        struck = []

        def strike(loader, count):
            if count == 3 and isinstance(loader, DataLoader):
                struck.append(kill())

        def program(loader):
            return [drain(loader), drain(loader, strike), drain(loader)]

        shuffle = not isinstance(dataset, data.IterableDataset)
        arguments = {"batch_size": 2, "shuffle": shuffle, "num_workers": 3, **PERSISTENT}
        compare(dataset, program, path=path, ours={"remote": remote}, **arguments)
        assert len(struck) == 1

    def test_the_example_runs(self, cluster, photos):
        script = CHECKOUT / "examples" / "remote.py"
        command = [sys.executable, script, photos, "--workers", "2", "--epochs", "1"]
        environment = os.environ | {"RAY_ADDRESS": cluster.address}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert (done.returncode, "2 Ray actors" in done.stdout) == (0, True), done.stderr

    def test_a_killed_run_goes_on_in_a_new_process(self, cluster, photos, tmp_path):
        check_a_killed_run(photos, tmp_path, "remote", RAY_ADDRESS=cluster.address)

    def test_the_jobs_runtime_env_is_kept(self, cluster):
        program = """
import os, ray, ringloader
name = "RAY_max_direct_call_object_size"
ray.init(runtime_env={"env_vars": {name: "123456"}, "config": {"setup_timeout_seconds": 77}})
remote = ringloader.Ray(1)
print(*ringloader.DataLoader([0], collate_fn=lambda _: os.environ[name], remote=remote))
print(ringloader._ray.pool._runtime_env({}, ray.get_runtime_context().runtime_env))
"""
        environment = os.environ | {"RAY_ADDRESS": cluster.address}
        output = subprocess.check_output([sys.executable, "-c", program], env=environment)
        assert b"123456\n" in output
        assert b"'setup_timeout_seconds': 77" in output

    @pytest.mark.parametrize("kind", [None, Stream, Positioned, Unsaved])
    def test_a_killed_actor_loses_and_repeats_nothing(self, dataset, remote, kind):
        (_, victim), _ = whereabouts(remote)
        source, path = (kind(), "python") if kind else (dataset, "native")
        self.check(remote, source, path, lambda: os.kill(victim, signal.SIGKILL))
        until(lambda: len({pid for _, pid in whereabouts(remote)} - {victim}) == 2)

    def test_a_batch_that_ends_each_actor_is_an_error(self, remote):
        with pytest.raises(RuntimeError, match="4 times at the same batch"):
            list(DataLoader(Fatal(), 2, remote=remote))
        until(lambda: len(set(whereabouts(remote))) == 2)

    def test_a_killed_node_loses_and_repeats_nothing(self, cluster, photos, remote, stored):
        victim = next(iter(cluster.worker_nodes))
        dataset = ImageFolder(photos, training_chain(224))
        self.check(remote, dataset, "native", lambda: kill_node(cluster, victim))
        assert set(stored) == {False}
        cluster.add_node(**node(1))
        until(lambda: len(set(whereabouts(remote))) == 2)

    def test_a_batch_that_is_lost_in_a_nodes_store_is_made_again(self, cluster, remote):
        import ray

        victim, on_victim, errors = next(iter(cluster.worker_nodes)), [], []

        def striking(reference, get=ray.get, **options):
            if isinstance(reference, ray.ObjectRef) and stores_of(reference) == [victim.node_id]:
                on_victim.append(reference)
            if on_victim[2:3] != [reference]:
                return get(reference, **options)
            kill_processes(victim)
            try:
                return get(reference, **options)
            except ray.exceptions.RayError as error:
                errors.append(error)
                raise

        with mock.patch.object(ray, "get", striking):
            compare(Blobs(9 << 20, 10), ours={"remote": remote}, num_workers=2)
        assert len(errors) == 1
        kill_node(cluster, victim)
        cluster.add_node(**node(1))
        until(lambda: len(set(whereabouts(remote))) == 2)

    def test_losing_all_nodes_is_an_error_that_lasts(self, cluster, dataset, remote):
        iterator = iter(loader := DataLoader(dataset, 2, remote=remote))
        remote._started().timeout = 5
        next(iterator)
        for victim in list(cluster.worker_nodes):
            kill_node(cluster, victim)
        for _ in range(2):
            with pytest.raises(RuntimeError, match="None of the loader's 2 Ray actors"):
                list(iterator)
        assert loader.state_dict()["place"]["pending"][0] == loader.stats().batches


class TestSlurm:
    def test_the_job_trains_with_stand_ins_for_slurm(self, photos, tmp_path):
        programs = {
            "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
            "scontrol": "echo $3",
            "ray": f'exec python {TESTS / "clusters.py"} "$@"',
        }
        for name, line in programs.items():
            (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{line}\n")
            (tmp_path / name).chmod(0o755)
        job = {
            "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "SLURM_JOB_ID": "1",
            "SLURM_JOB_NODELIST_HET_GROUP_0": "127.0.0.1",
            **{f"SLURM_JOB_NUM_NODES_HET_GROUP_{group}": "1" for group in (0, 1)},
            **dict.fromkeys(["GPUS_PER_NODE", "CPUS_PER_NODE"], "2"),
            "GLOO_SOCKET_IFNAME": "lo",
            "CUDA_VISIBLE_DEVICES": "",
            "PET_LOCAL_ADDR": "127.0.0.1",
        }
        command = ["examples/slurm.sh", photos, tmp_path / "saved", "--epochs=1", "--batch-size=6"]
        with offline():
            subprocess.run(command, env=os.environ | job, cwd=CHECKOUT, check=True)
        assert torch.load(tmp_path / "saved")["step"] == 4
