"""Workers write a sample's tensor where it will be sent from, and give memory back when idle."""

import collections
import ctypes
import multiprocessing
import os
import time

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from parity import compare, drain, epochs, training_chain
from ringloader import DataLoader, _core
from ringloader._python.workers.placing import Placer

CHAIN = training_chain(80)
BATCHES = 8


class Photos(data.Dataset):
    def __init__(self, folder, make):
        self.paths, self.make = [path for path, _ in ImageFolder(folder).samples], make
        self.kept, self.calls = {}, 0

    def __len__(self):
        return 4 * BATCHES - 1

    def __getitem__(self, index):
        self.calls += 1
        image = Image.open(self.paths[index % len(self.paths)]).convert("RGB")
        return self.make(self, image, index)


def counting(monkeypatch, owner, name, counts=lambda result: result is not None):
    count, original = multiprocessing.Value("i", 0), getattr(owner, name)

    def call(*arguments):
        count.value += counts(result := original(*arguments))
        return result

    monkeypatch.setattr(owner, name, call)
    return count


def twice(_, image, index):
    return (tensor := CHAIN(image)), tensor


def with_a_spare(_, image, index):
    return CHAIN(image), CHAIN(image).mean(), CHAIN(image)


def changed_in_place(_, image, index):
    return CHAIN(image).mul_(index)


def sometimes_replaced(_, image, index):
    return CHAIN(image) + 1 if index % 4 == 2 else CHAIN(image)


def step_by_step(_, image, index):
    tensor = v1.functional.to_tensor(image.resize((80, 80)))
    return {"image": v1.functional.normalize(tensor, [0.5], [0.2]), "index": index}


FORESEEABLE = {  # With the fields that need no copy.
    twice: 1,
    with_a_spare: 2,
    changed_in_place: 1,
    sometimes_replaced: 1,
    step_by_step: 1,
}


@pytest.mark.parametrize("make", FORESEEABLE)
def test_all_batches_but_the_first_are_stacked_without_a_copy(photos, monkeypatch, make):
    stacked = counting(monkeypatch, Placer, "stack")
    compare(Photos(photos, make), epochs(1), path="hybrid", batch_size=4, num_workers=1)
    assert stacked.value == FORESEEABLE[make] * (BATCHES - 1)


def sometimes_transposed(_, image, index):
    return CHAIN(image).transpose(1, 2) if index == 9 else CHAIN(image)


def sometimes_swapped(_, image, index):
    return (CHAIN(image), CHAIN(image))[:: -1 if index == 9 else 1]


def sometimes_by_torch(_, image, index):
    return torch.ones(3, 80, 80) if index == 9 else CHAIN(image)


def kept_from_the_middle_on(self, image, index):
    tensor = self.kept.setdefault(index % 3, CHAIN(image)) if self.calls > 10 else CHAIN(image)
    return tensor.add_(1)


def late_by_one(self, image, index):
    earlier, self.kept[0] = self.kept.get(0), CHAIN(image)
    return earlier if index > 9 else self.kept.pop(0) if index < 9 else self.kept[0].clone()


def spoil(loader):
    batches = []
    for _ in range(2):
        for batch in loader:
            batches.append([tensor.clone() for tensor in batch])
            for tensor in batch:
                tensor.zero_()
    return batches


@pytest.mark.parametrize(
    "make",
    [
        sometimes_transposed,
        sometimes_swapped,
        sometimes_by_torch,
        kept_from_the_middle_on,
        late_by_one,
    ],
)
def test_a_wrong_forecast_changes_no_batch(photos, monkeypatch, make):
    stacked = counting(monkeypatch, Placer, "stack")
    options = {"batch_size": 4, "num_workers": 1, "persistent_workers": True}
    compare(Photos(photos, make), spoil, path="hybrid", **options)
    assert stacked.value > 0


def of_any_size(_, image, index):
    return v1.functional.to_tensor(image.resize((80 + index, 81)))


def test_samples_that_are_sent_as_they_are_begin_in_the_slot(photos, monkeypatch):
    placed = counting(monkeypatch, Placer, "_memory_for")
    dataset = Photos(photos, of_any_size)
    compare(dataset, epochs(1), path="hybrid", batch_size=4, num_workers=1, collate_fn=list)
    assert placed.value == len(dataset) - 4


def kept_in_later_epochs(self, image, index):
    tensor = of_any_size(self, image, index)
    return self.kept.setdefault(index, tensor) if self.calls > len(self) else tensor


def test_a_worker_sees_writes_to_a_sample_that_it_has_begun_to_keep(photos, monkeypatch):
    placed = counting(monkeypatch, Placer, "_memory_for")
    options = {"batch_size": 4, "num_workers": 1, "persistent_workers": True, "collate_fn": list}
    dataset = Photos(photos, kept_in_later_epochs)
    program = lambda loader: [spoil(loader), drain(loader)]  # noqa: E731
    _, (_, last) = compare(dataset, program, path="hybrid", **options)
    assert placed.value >= len(dataset)
    assert not any(tensor.any() for batch in last for tensor in batch)


def test_a_collate_function_that_changes_its_batch_leaves_the_samples_alone(photos):
    def collate(samples):
        return data.default_collate(samples).neg_(), samples[0].sum()

    dataset = Photos(photos, changed_in_place)
    compare(dataset, epochs(1), path="hybrid", batch_size=4, num_workers=1, collate_fn=collate)


class Doubled(collections.namedtuple("Doubled", "image")):
    def __new__(cls, image):
        return super().__new__(cls, image.mul_(2) if image.ndim == 4 else image)

    def __reduce__(self):
        return tuple, ((*self,),)


def test_a_container_that_changes_its_batch_leaves_the_samples_alone(photos):
    dataset = Photos(photos, lambda _, image, index: (Doubled(tensor := CHAIN(image)), tensor))
    compare(dataset, epochs(1), path="hybrid", batch_size=4, num_workers=1)


@pytest.mark.parametrize("path", ["hybrid", "python"])
def test_an_idle_worker_gives_its_memory_back_and_goes_on(photos, monkeypatch, path):
    name = "free_render_memory" if path == "hybrid" else "give_back_freed_memory"
    freed = counting(monkeypatch, _core, name, lambda _: True)

    def await_the_worker(loader, number):
        for _ in range(3000 * (type(loader) is DataLoader and number == 2)):
            if freed.value:
                break
            time.sleep(0.01)

    dataset = Photos(photos, step_by_step) if path == "hybrid" else [*range(8)]
    program = epochs(1, between=await_the_worker)
    compare(dataset, program, path=path, batch_size=4 if path == "hybrid" else None, num_workers=1)
    assert freed.value > 0


class Reuses(data.Dataset):
    """Says whether the heap still holds what a sample has freed."""

    class Counts(ctypes.Structure):
        _fields_ = (("values", ctypes.c_int * 10),)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        (mallinfo := ctypes.CDLL(None).mallinfo).restype = self.Counts
        arrays = [np.empty(24 << 20, np.uint8) for _ in range(4)]
        size = mallinfo().values[0]
        del arrays
        return mallinfo().values[0] >= size >= 96 << 20


def test_a_worker_keeps_what_its_samples_free():
    assert [*DataLoader(Reuses(), None, num_workers=1)] == [True, True]


@pytest.mark.parametrize("setting", [None, "MALLOC_TRIM_THRESHOLD_", "GLIBC_TUNABLES", "threads"])
def test_malloc_is_left_alone_where_the_user_has_tuned_it_or_has_threads(monkeypatch, setting):
    monkeypatch.setattr(os, "environ", {setting: "1"} if setting else {})
    tuned = counting(monkeypatch, _core, "keep_freed_memory", lambda _: True)
    threads = 2 if setting == "threads" else 1
    assert [*DataLoader([0, 1], None, num_workers=2, fetch_threads=threads)] == [0, 1]
    assert tuned.value == (0 if setting else 2)
