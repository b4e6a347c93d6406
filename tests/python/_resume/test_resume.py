"""A resumed loader gives what stock's gives without a break."""

import dataclasses
import random
import time

import pytest
import torch
from torch.utils import data
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler
from torchvision.datasets import ImageFolder

from parity import assert_same, compare, drain, training_chain
from resumable import (
    WORKERS,
    Counting,
    Eager,
    Noisy,
    Positioned,
    Stream,
    draws,
    seeded,
    small_pictures,
)
from resuming import check_a_killed_run, check_resuming, collate, seed_all
from ringloader import DataLoader

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


each_way = pytest.mark.parametrize("workers", WORKERS.values(), ids=WORKERS)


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


def test_persistent_workers_keep_a_sampler_that_is_replaced():
    def program(loader):
        first = list(loader)
        vars(loader)["batch_sampler"] = data.BatchSampler(Eager(), 2, False)
        return first, list(loader)

    table = data.TensorDataset(torch.arange(22))
    compare(table, program, path="native", shuffle=True, **WORKERS["persistent"])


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


def test_a_loader_that_is_running_can_go_back(dataset):
    loader = DataLoader(dataset, 4, True, **WORKERS["persistent"])
    iterator = iter(loader)
    next(iterator)
    state, rest = loader.state_dict(), [next(iterator) for _ in range(11)]
    loader.load_state_dict(state)
    assert_same(list(loader), rest)


@pytest.mark.parametrize("path", ["native", "hybrid"])
def test_a_killed_run_goes_on_in_a_new_process(photos, tmp_path, path):
    check_a_killed_run(photos, tmp_path, path)
