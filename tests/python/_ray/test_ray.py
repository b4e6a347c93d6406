"""`remote=`. What needs a cluster is in `ray_cases.py`, and runs where there is only loopback."""

import pickle
import subprocess
import sys

import pytest
import torch

import ringloader
from clusters import LOOPBACK_ONLY
from parity import assert_same, picture, training_chain
from places import TESTS
from ringloader import DataLoader, Ray, _core
from ringloader._ray.packed_batch import Packer, unpack


@pytest.mark.timeout(900)
@pytest.mark.parametrize("group", ["TestBatches", "TestLosses", "TestSlurm"])
def test_on_a_cluster(group):
    pytest.importorskip("ray")
    if subprocess.run([LOOPBACK_ONLY, "true"], check=False).returncode:
        pytest.skip("this user cannot make a network namespace")
    cases = f"{TESTS / 'ray_cases.py'}::{group}"
    command = [LOOPBACK_ONLY, sys.executable, "-m", "pytest", "-p", "no:cacheprovider", cases]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " skipped" not in done.stdout


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("workers", 0, ValueError),
        ("workers", 1.5, TypeError),
        ("cpus", 0, ValueError),
        ("local", -1, ValueError),
        ("timeout", None, ValueError),
        ("options", ["a"], TypeError),
        ("options", {"runtime_env": "a"}, TypeError),
        ("options", {"runtime_env": {"env_vars": ["a"]}}, TypeError),
        ("options", {"max_concurrency": 2}, ValueError),
        ("options", {"allow_out_of_order_execution": True}, ValueError),
        ("options", {"max_task_retries": -1}, ValueError),
        ("options", {"max_pending_calls": 1}, ValueError),
        ("options", {"lifetime": "detached"}, ValueError),
        ("options", {"name": "a", "get_if_exists": True}, ValueError),
    ],
)
def test_a_bad_argument_is_named(name, value, error):
    with pytest.raises(error, match=name):
        Ray(**{"workers": 1, name: value})


@pytest.mark.parametrize("first", range(4))
def test_the_nearest_limit_for_replies_counts(monkeypatch, first):
    pool, name = pytest.importorskip("ringloader._ray.pool"), "RAY_max_direct_call_object_size"
    given, of_job, own = ({name: str(at)} if at >= first else {} for at in range(3))
    monkeypatch.setenv(name, own.get(name, ""))
    found = pool._runtime_env({"env_vars": given}, {"env_vars": of_job})
    assert found == {"env_vars": {name: ["0", "1", "2", "8388608"][first]}}


def test_remote_has_to_be_a_ray():
    with pytest.raises(TypeError, match="remote should be"):
        DataLoader([1], remote="ray")


def test_no_workers_become_one_for_each_actor():
    remote, stock = Ray(3, local=1), torch.utils.data.DataLoader([1])
    loaders = DataLoader([1], remote=remote), ringloader.convert(stock, remote=remote)
    assert [loader.num_workers for loader in loaders] == [4, 4]
    assert DataLoader([1], num_workers=2, remote=remote).num_workers == 2
    assert repr(pickle.loads(pickle.dumps(loaders[0])).remote) == repr(remote)


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "ringloader._ray.pool", raising=False)
    with pytest.raises(ModuleNotFoundError, match=r"ringloader\[ray\]"):
        iter(DataLoader([1], remote=Ray(1)))


def images():
    return torch.stack([training_chain(96)(picture(120, 130, seed)) for seed in range(8)])


def erased():
    batch = images()
    batch[::2, :, 10:40, 10:40] = 0
    return batch


@pytest.mark.parametrize(
    ("make", "share"),
    [
        (images, 0.26),
        (erased, 0.28),
        (lambda: torch.tensor([0.0, -0.0, torch.nan, torch.inf]).repeat(9, 50, 50), 0.26),
        (lambda: images().contiguous(memory_format=torch.channels_last), 1.01),
        (lambda: images() + torch.rand(8, 3, 96, 96), 1.01),
        (lambda: images().double(), 1.01),
    ],
)
def test_a_batch_arrives_whole_in_a_share_of_its_bytes(make, share):
    batch = make()
    pickled, parts = parcel = Packer().pack({"x": batch, "view": batch[0], "y": torch.arange(8)})
    ring = _core.Ring()
    arrived = unpack(parcel, ring)
    assert_same(arrived, {"x": batch, "view": batch[0], "y": torch.arange(8)})
    assert (arrived["view"].data_ptr(), ring.leased) == (arrived["x"].data_ptr(), 1)
    assert len(pickled) + sum(len(p.data) + len(p.palettes) for p in parts) < share * batch.nbytes
