"""A resumed loader gives what stock's gives without a break."""

import copy
import dataclasses
import json
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler
from torchvision import transforms
from torchvision.datasets import CIFAR10, ImageFolder

import ringloader
from parity import assert_same, compare, drain, training_chain
from resuming import check_resuming, collate, events, seed_all, stop
from ringloader import DataLoader
from ringloader._resume import plain

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

WORKERS = {
    "no workers": {},
    "workers": {"num_workers": 3},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}
each_way = pytest.mark.parametrize("workers", WORKERS.values(), ids=WORKERS)


def draws():
    return torch.rand(()).item(), random.gauss(0, 1), float(np.random.normal())


class Noisy(data.Dataset):
    def __init__(self, length=22, bad=None):
        self.length, self.bad, self.rng, self.loaded = length, bad, np.random.default_rng(5), []

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.loaded.append(index)
        if index == self.bad:
            raise KeyError(index)
        return index, *draws(), self.rng.random()


def small_pictures():
    dataset = CIFAR10.__new__(CIFAR10)
    dataset.data = np.random.default_rng(0).integers(0, 256, (200, 32, 32, 3), np.uint8)
    dataset.targets, dataset.target_transform = list(range(200)), None
    choice = transforms.RandomChoice(
        [transforms.RandomCrop(32, 4), transforms.RandomVerticalFlip()]
    )
    dataset.transform = transforms.Compose([choice, transforms.ToTensor()])
    return dataset


@each_way
@pytest.mark.parametrize("kind", ["files", "memory", "table", "hybrid", "python"])
def test_each_path_resumes_exactly(photos, kind, workers):
    def files():
        return ImageFolder(photos, training_chain())

    dataset, size, path, more = {
        "files": (files, 7, "native", {}),
        "memory": (small_pictures, 33, "native", {}),
        "table": (lambda: data.TensorDataset(torch.arange(50)), 4, "native", {"drop_last": True}),
        "hybrid": (files, 7, "hybrid", {"collate_fn": collate}),
        "python": (lambda: Noisy(bad=7), 3, "python", {}),
    }[kind]
    check_resuming(lambda cls: cls(dataset(), size, True, **workers, **more), path)


class Eager(data.Sampler):
    """It draws in `iter()`, from NumPy and from a generator of its own."""

    def __init__(self):
        self.own = random.Random(3)

    def __iter__(self):
        return iter([self.own.choice([i, 0]) for i in np.random.permutation(22).tolist()])


class Counting(data.Sampler):
    """Its position goes back to 0 at the end, and its order depends on a counter of its own."""

    def __init__(self):
        self.round = self.position = 0

    def __iter__(self):
        for index in random.Random(self.round).sample(range(22), 22)[self.position :]:
            self.position += 1
            yield index
        self.round, self.position = self.round + 1, 0

    def state_dict(self):
        return {"at": (self.round, self.position)}

    def load_state_dict(self, state):
        self.round, self.position = state["at"]


class Drawing(Counting):
    """Its order is not in its state."""

    def __iter__(self):
        for index in torch.randperm(22).tolist()[self.position :]:
            self.position += 1
            yield index
        self.position = 0


class Pooling(data.Sampler):
    """It pulls ahead of what it gives."""

    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        for pool in data.BatchSampler(self.sampler, 10, False):
            yield from sorted(pool)


def seeded():
    return torch.Generator().manual_seed(9)


SAMPLERS = {
    "in order": dict,
    "generator": lambda: {"shuffle": True, "generator": seeded()},
    "replacement": lambda: {"sampler": data.RandomSampler(range(22), True, 70, seeded())},
    "weighted": lambda: {"sampler": data.WeightedRandomSampler(range(22), 20)},
    "distributed": lambda: {"sampler": data.DistributedSampler(range(22), 1, 0)},
    "eager": lambda: {"sampler": Eager()},
    "stateful": lambda: {"sampler": Counting()},
    "stateful and drawing": lambda: {"sampler": Drawing()},
    "wrapped": lambda: {"sampler": Pooling(Counting())},
    "wrapped torchdata's": lambda: {
        "sampler": Pooling(StatefulDistributedSampler(range(22), 1, 0))
    },
    "torchdata's": lambda: {"sampler": StatefulDistributedSampler(range(22), 1, 0)},
}


@each_way
@pytest.mark.parametrize("name", SAMPLERS)
def test_each_sampler_resumes_exactly(name, workers):
    table = data.TensorDataset(torch.arange(22))
    check_resuming(lambda cls: cls(table, 3, **SAMPLERS[name](), **workers), "native")


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", ["eager", "stateful"])
def test_single_samples_resume_exactly(name, workers):
    check_resuming(
        lambda cls: cls(Noisy(), None, **SAMPLERS[name](), num_workers=workers), "python"
    )


@pytest.mark.parametrize("path", ["native", "python"])
def test_persistent_workers_resume_after_an_early_break(dataset, path):
    def make(cls):
        return cls(dataset if path == "native" else Noisy(), 3, True, **WORKERS["persistent"])

    check_resuming(make, path, cuts=[3, 4], limit=2)


def test_spawned_workers_resume():
    options = {"num_workers": 1, "multiprocessing_context": "spawn"}
    check_resuming(lambda cls: cls(Noisy(), 3, True, **options), "python", cuts=[2], epochs=1)


def test_skipped_samples_are_not_loaded():
    loader, resumed = (DataLoader(Noisy(), 3) for _ in range(2))
    drain(loader, limit=5)
    resumed.load_state_dict(loader.state_dict())
    assert resumed.state_dict() == loader.state_dict()
    list(resumed)
    assert resumed.dataset.loaded == list(range(15, 22))


@pytest.mark.parametrize(
    "options",
    [
        {"fetch_threads": 8},
        {"num_workers": 2, "fetch_threads": 4, "on_error": "skip"},
        {"num_workers": 3, "in_order": False},
    ],
    ids=str,
)
def test_batches_that_are_under_way_are_neither_lost_nor_repeated(options):
    loader, resumed = (DataLoader(Noisy(40), 2, True, **options) for _ in range(2))
    batches = drain(loader, limit=7)
    resumed.load_state_dict(loader.state_dict())
    assert sorted(torch.cat([batch[0] for batch in [*batches, *resumed]]).tolist()) == [*range(40)]


@each_way
def test_the_resumed_iter_leaves_the_global_generators_alone(workers):
    loader, resumed = (DataLoader(Noisy(), 3, sampler=Eager(), **workers) for _ in range(2))
    drain(loader, limit=1)
    seed_all(4)
    resumed.load_state_dict(loader.state_dict())
    iter(resumed)
    drawn = draws()
    seed_all(4)
    assert drawn == draws()


class Stream(data.IterableDataset):
    """Workers get shares of different lengths."""

    def share(self):
        info = data.get_worker_info()
        return range(100 * info.id, 100 * info.id + 6 + 7 * info.id) if info else range(17)

    def __iter__(self):
        share = list(self.share())
        random.shuffle(share)
        return ((item, np.random.random()) for item in share)


class Positioned(Stream):
    """Its count of passes would be lost in a replay."""

    position = passes = 0

    def __iter__(self):
        for item in self.share()[self.position :]:
            self.position += 1
            yield item + 1000 * self.passes, *draws()
        self.position, self.passes = 0, self.passes + 1

    def state_dict(self):
        return {"position": np.int64(self.position), "passes": self.passes}

    def load_state_dict(self, state):
        self.position, self.passes = int(state["position"]), state["passes"]


class SlowToSave(Positioned):
    def state_dict(self):
        time.sleep(0.003)
        return super().state_dict()


class Walker:
    def __init__(self, share):
        self.left = list(share)

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop(), *draws()

    def __iter__(self):
        return self

    def state_dict(self):
        return {"left": self.left}

    def load_state_dict(self, state):
        self.left = state["left"]


class WithAWalker(Stream):
    def __iter__(self):
        return Walker(self.share())


@each_way
@pytest.mark.parametrize("cls", [Stream, Positioned, SlowToSave, WithAWalker])
def test_an_iterable_dataset_resumes_exactly(cls, workers):
    check_resuming(lambda loader: loader(cls(), 3, **workers), "python")


class Tallying(Noisy):
    tally = 0

    def __getitem__(self, index):
        self.tally += index
        return self.tally

    def state_dict(self):
        return {"tally": self.tally}

    def load_state_dict(self, state):
        self.tally = state["tally"]


class SlowlyTallying(Tallying):
    def state_dict(self):
        time.sleep(0.003)
        return super().state_dict()


@dataclasses.dataclass(slots=True)
class Slotted:
    rng: random.Random

    def __call__(self, samples):
        return samples, self.rng.random()


@each_way
@pytest.mark.parametrize(
    "make", [Tallying, SlowlyTallying, lambda: data.Subset(Tallying(), range(20))]
)
def test_a_map_style_datasets_own_state_is_kept(make, workers):
    check_resuming(lambda cls: cls(make(), 3, True, **workers), "python")


def test_generators_are_found_in_slots_and_in_many_parts():
    def make(cls):
        parts = data.ConcatDataset([Noisy(1) for _ in range(40)])
        return cls(parts, 8, collate_fn=Slotted(random.Random(1)))

    check_resuming(make, "python")


class Points(data.Sampler):
    def __iter__(self):
        return ((row, row % 3) for row in range(9))


def test_indices_that_are_under_way_keep_their_type():
    table = torch.arange(81).view(9, 9)
    check_resuming(lambda cls: cls(table, None, sampler=Points(), num_workers=2), "python")


class Tidy(data.Sampler):
    closed = 0

    def __iter__(self):
        try:
            yield from range(self.closed, 22)
        finally:
            self.closed += 1


@each_way
@pytest.mark.parametrize("path", ["native", "python"])
def test_the_samplers_iterator_ends_when_stocks_does(path, workers):
    def program(loader):
        return [(next(iter(loader)), loader.sampler.closed) for _ in range(3)]

    dataset = data.TensorDataset(torch.arange(22)) if path == "native" else Noisy()
    compare(dataset, program, path=path, sampler=Tidy(), **workers)


def test_a_state_from_a_pass_that_was_left_warns():
    loader, resumed = (DataLoader(Positioned(), 1, **WORKERS["persistent"]) for _ in range(2))
    drain(loader, limit=1)
    drain(loader, limit=1)
    resumed.load_state_dict(loader.state_dict())
    with pytest.warns(RuntimeWarning, match="left early"):
        list(resumed)


class Unrepeatable(Stream):
    def __iter__(self):
        return (random.SystemRandom().random() for _ in range(9))


class Buffered(Stream):
    def __iter__(self):
        return (torch.rand(()) for _ in range(9))


@pytest.mark.parametrize(
    ("cls", "workers", "words"),
    [
        (Unrepeatable, 0, "another batch"),
        (Unrepeatable, 1, "another batch"),
        (Buffered, 0, "global"),
    ],
)
def test_a_replay_that_may_go_another_way_warns(cls, workers, words):
    loader, resumed = (DataLoader(cls(), 2, num_workers=workers) for _ in range(2))
    drain(loader, lambda *_: torch.rand(1), limit=3)
    resumed.load_state_dict(loader.state_dict())
    with pytest.warns(RuntimeWarning, match=words):
        assert len(list(resumed)) == 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"batch_size": 4}, "batch_size = 3, which is now 4"),
        ({"num_workers": 1}, "num_workers = 0"),
        ({"shuffle": False}, "BatchSampler of RandomSampler"),
        ({"drop_last": True}, "drop_last"),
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
        (lambda state: state | {"ringloader": 2}, ValueError, "format 2"),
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
    with pytest.warns(RuntimeWarning, match="state of rank 0"):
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


def test_a_loader_that_is_running_can_go_back(dataset):
    loader = DataLoader(dataset, 4, True, **WORKERS["persistent"])
    iterator = iter(loader)
    next(iterator)
    state, rest = loader.state_dict(), [next(iterator) for _ in range(11)]
    loader.load_state_dict(state)
    assert_same(list(loader), rest)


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
    assert_same(plain.decode(json.loads(json.dumps(plain.encode(value)))), value)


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


def test_states_of_format_1_load():
    states = json.loads((Path(__file__).parent / "fixtures" / "states-1.json").read_text())
    ours = released_loaders(DataLoader)
    for name, stock in released_loaders(data.DataLoader).items():
        iterator = up_to_the_fixture(stock)
        expected = list(iter(iterator.__next__, None))
        ours[name].load_state_dict(copy.deepcopy(states[name]))
        assert_same(list(ours[name]), expected, name)
        stop(stock)


@pytest.mark.parametrize("path", ["native", "hybrid"])
def test_a_killed_run_goes_on_in_a_new_process(photos, dataset, tmp_path, path):
    command = [sys.executable, Path(__file__).with_name("resuming.py"), photos, tmp_path, path]
    runs = [subprocess.run([*command, step], check=False).returncode for step in ("18", "0")]
    assert runs == [-9, 0]
    seed_all(18)
    expected = list(events(data.DataLoader(dataset, 4, True, num_workers=3)))
    assert_same([torch.load(tmp_path / f"{step}.pt") for step in range(1, 40)], expected)
