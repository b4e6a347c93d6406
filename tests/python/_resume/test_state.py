"""A loader's state: what it holds, which loaders take it, and its stored format."""

import copy
import json
import threading

import numpy as np
import pytest
import torch
from torch.utils import data

import ringloader
from parity import assert_same, drain
from places import TESTS
from resumable import (
    WORKERS,
    Counting,
    Eager,
    Noisy,
    Positioned,
    Stream,
    seeded,
    small_pictures,
)
from resuming import events, seed_all, stop
from ringloader import DataLoader
from ringloader._resume import encoding
from ringloader.datasets import TarShards
from tar_files import archive

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shuffle": None, "sampler": Eager()}, "BatchSampler of RandomSampler"),
        ({"generator": seeded()}, "generator"),
        ({"dataset": Noisy(23)}, r"len\(dataset\) = 22"),
        ({"dataset": Stream(), "shuffle": None}, "map-style"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(change, words):
    arguments = {"dataset": Noisy(), "batch_size": 3, "shuffle": True}
    drain(loader := DataLoader(**arguments), limit=2)
    with pytest.raises(ValueError, match=words):
        DataLoader(**arguments | change).load_state_dict(loader.state_dict())


def test_a_sampler_that_gives_another_order_is_refused():
    samplers = (data.DistributedSampler(range(22), 1, 0, seed=seed) for seed in (1, 2))
    loader, resumed = (DataLoader(Noisy(), 3, sampler=sampler) for sampler in samplers)
    drain(loader, limit=2)
    resumed.load_state_dict(loader.state_dict())
    for _ in range(2):
        with pytest.raises(ValueError, match="other indices"):
            iter(resumed)
    resumed.load_state_dict({})
    assert len(list(resumed)) == 8


@pytest.mark.parametrize(
    ("damage", "error", "words"),
    [
        (lambda state: [state], TypeError, "should be a dict"),
        (lambda state: {"_num_yielded": 3}, ValueError, "not one that"),
        (lambda state: state | {"ringloader": 3}, ValueError, "format 3"),
        (lambda state: state | {"loader": {}}, ValueError, "damaged"),
        (lambda state: state | {"place": {"pulled": 1}}, ValueError, "damaged"),
        (lambda state: state | {"dials": {"$": ["bytes", "AAAA"]}}, ValueError, "damaged"),
    ],
)
def test_what_is_no_state_is_refused(damage, error, words):
    drain(loader := DataLoader(Noisy(), 3), limit=2)
    with pytest.raises(error, match=words):
        loader.load_state_dict(damage(loader.state_dict()))


class CannotSave(Positioned):
    def state_dict(self):
        return {"lock": threading.Lock()}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "make", [CannotSave, lambda: data.datapipes.iter.IterableWrapper(range(9))]
)
def test_saving_never_fails(make, workers):
    loader, resumed = (DataLoader(make(), 2, num_workers=workers) for _ in range(2))
    whole = len(list(DataLoader(make(), 2, num_workers=workers)))
    drain(loader, limit=2)
    with pytest.warns(RuntimeWarning, match="was not saved"):
        state = json.dumps(loader.state_dict())
    with pytest.warns(RuntimeWarning, match="begins its epoch again"):
        resumed.load_state_dict(json.loads(state))
    assert len(list(resumed)) == whole


def test_another_ranks_state_gives_the_place(monkeypatch):
    def loader_of(rank):
        monkeypatch.setenv("RANK", str(rank))
        return DataLoader(
            Noisy(), 2, sampler=data.DistributedSampler(range(22), 2, rank), num_workers=2
        )

    monkeypatch.setenv("WORLD_SIZE", "2")
    drain(first := loader_of(0), limit=2)
    state, second = first.state_dict(), loader_of(1)
    expected = [batch[0] for batch in second][2:]
    second.load_state_dict(state)
    assert_same([batch[0] for batch in second], expected)


def test_a_rank_with_its_own_seed_does_not_take_anothers(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    first, second = (
        DataLoader(Noisy(), 2, True, num_workers=1, generator=torch.Generator().manual_seed(rank))
        for rank in range(2)
    )
    next(iterator := iter(first))
    state, theirs = first.state_dict(), [*iter(iterator.__next__, None), *first]
    monkeypatch.setenv("RANK", "1")
    with pytest.warns(RuntimeWarning, match="state of rank 0"):
        second.load_state_dict(state)
    pairs = list(zip([*second, *second], theirs, strict=True))
    assert sum(torch.equal(a[0], b[0]) or torch.equal(a[1], b[1]) for a, b in pairs) < 3


def test_the_state_does_not_grow_with_the_dataset():
    sizes = []
    for length in (1000, 1_000_000):
        loader = DataLoader(data.TensorDataset(torch.arange(length)), 100, True, num_workers=2)
        drain(loader, limit=length // 200)
        sizes.append(len(json.dumps(loader.state_dict())))
    assert max(sizes) < 6000


def test_stock_loaders_get_no_state_dict_from_install():
    ringloader.install()
    try:
        assert not hasattr(data.DataLoader([1]), "state_dict")
    finally:
        ringloader.uninstall()


def test_plain_data_gives_back_what_went_in():
    arrays = [np.arange(6.0).reshape(2, 3), np.uint8(3), torch.ones(2, 1).bfloat16(), torch.ones(0)]
    value = {"a": [*arrays, torch.tensor(2)], "$": {1: (b"x", None, {2.5})}, "c": (*range(99),)}
    assert_same(encoding.decode(json.loads(json.dumps(encoding.encode(value)))), value)


def released_loaders(cls):
    """The states in the fixture are from after the third batch of the second epoch, with seed 0."""
    return {
        "native": cls(small_pictures(), 33, True, generator=seeded(), **WORKERS["persistent"]),
        "python": cls(Noisy(), 3, sampler=Eager(), num_workers=2),
        "sampler": cls(Noisy(), 3, sampler=Counting(), num_workers=1),
        "replayed": cls(Stream(), 3, num_workers=2),
        "positioned": cls(Positioned(), 3, **WORKERS["persistent"]),
    }


def up_to_the_fixture(loader):
    seed_all(0)
    list(events(loader, epochs=1))
    iterator = iter(loader)
    for _ in range(3):
        next(iterator)
    return iterator


@pytest.mark.parametrize("version", [1, 2])
def test_states_of_each_format_load(version):
    states = json.loads((TESTS / "fixtures" / f"states-{version}.json").read_text())
    ours = released_loaders(DataLoader)
    for name, stock in released_loaders(data.DataLoader).items():
        iterator = up_to_the_fixture(stock)
        expected = list(iter(iterator.__next__, None))
        ours[name].load_state_dict(copy.deepcopy(states[name]))
        assert_same(list(ours[name]), expected, name)
        stop(stock)


def stored_loader(kind, folder, size=3, workers=2):
    """As above, but from after the third batch of the first epoch."""
    if kind == "sampler":
        sampler = data.DistributedSampler(range(22), 1, 0, seed=3)
        return DataLoader(
            data.TensorDataset(torch.arange(22)), size, sampler=sampler, num_workers=workers
        )
    for shard in range(2):
        members = ((f"{n}.cls", b"%d" % n) for n in range(11 * shard, 11 * shard + 11))
        (folder / f"{shard}.tar").write_bytes(archive(members))
    dataset = TarShards(folder / "{0,1}.tar", fields=["cls"], shuffle=4)
    return DataLoader(dataset, size, num_workers=workers)


@pytest.mark.parametrize("kind", ["sampler", "shards"])
@pytest.mark.parametrize("version", [1, 2])
def test_stored_states_of_shards_and_samplers_load(tmp_path, version, kind):
    state = json.loads((TESTS / "fixtures" / f"layouts-{version}.json").read_text())[kind]
    seed_all(0)
    expected = list(stored_loader(kind, tmp_path))[3:]
    (same := stored_loader(kind, tmp_path)).load_state_dict(state)
    assert_same(list(same), expected)
    other = stored_loader(kind, tmp_path, 5, 0)
    if (version, kind) == (1, "shards"):
        with pytest.raises(ValueError, match="batch_size = 3, which is now 5"):
            other.load_state_dict(state)
    else:
        other.load_state_dict(state)
        assert_same(*(torch.cat([b[0] for b in each]).sort()[0] for each in (other, expected)))
