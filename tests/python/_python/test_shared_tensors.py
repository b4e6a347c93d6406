"""The trainer's writes to what a worker has returned show wherever they do under stock."""

import copy
import os

import pytest
import torch
from torch.utils import data
from torchvision import tv_tensors

from parity import compare, drain
from ringloader import DataLoader


class Returns(data.Dataset):
    def __init__(self, held, pick):
        self.held, self.pick = held, pick

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return next(iter([self.pick(self.held, index)]))  # The planner gives up on this.


def as_it_is(sample):
    return sample


def row(table, index):
    return [table[index]]


def write_to_all(loader, count=2):
    seen = []
    for _ in range(count):
        for fields in loader:
            fields[0] += 1
            seen.append([field.clone() for field in fields])
    return seen, loader.dataset.held


UNCOLLATED = {"path": "python", "batch_size": None, "collate_fn": as_it_is, "num_workers": 2}
PICKS = {
    "row": row,
    "column": lambda table, i: [table[:6, i]],
    "image": lambda table, i: [tv_tensors.Image(table[i].view(1, 100, -1))],
    "bytes": lambda table, i: [table[i].view(torch.int32)],
}


@pytest.mark.parametrize("pick", PICKS)
def test_a_shared_tensor_is_the_same_memory_in_the_trainer(pick):
    def make():
        return Returns(torch.zeros(6, 20_000).share_memory_(), PICKS[pick])

    _, (_, table) = compare(make, write_to_all, **UNCOLLATED)
    assert table.count_nonzero() >= 36


def test_also_under_spawn():
    options = {**UNCOLLATED, "num_workers": 1, "multiprocessing_context": "spawn"}
    _, (_, table) = compare(
        lambda: Returns(torch.zeros(6, 2), row), lambda x: write_to_all(x, 1), **options
    )
    assert table.sum() == 12


@pytest.mark.sanitized
@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize(
    "again", [{"persistent_workers": True}, {"sampler": [*range(6)] * 3}], ids=str
)
def test_a_worker_sees_writes_to_a_tensor_that_it_keeps(as_list, again):
    def make():
        table = [torch.zeros(20_000) for _ in range(6)]
        held = table if as_list else torch.stack(table)
        return Returns(held, lambda x, i: [x[i], torch.full((20_000 if i else 2,), i)])

    _, (seen, _) = compare(make, write_to_all, prefetch_factor=1, **UNCOLLATED, **again)
    assert seen[6][0][0] == 2


@pytest.mark.skipif(not hasattr(torch._C, "_storage_Use_Count"), reason="torch cannot tell")
def test_what_a_persistent_worker_does_not_keep_takes_no_shared_memory():
    dataset = Returns(None, lambda _, i: [torch.rand(20_000), *torch.rand(3, 2)])
    _, fields = compare(dataset, drain, persistent_workers=True, **UNCOLLATED)
    assert not any(field.is_shared() for sample in fields for field in sample)


VIEWS = {
    "windows": lambda table, i: [table[i, :50], table[i, 1:51], table[i, 99:]],
    "a row and a column": lambda table, i: [table[i], table[:, 7], table[:, 8]],
    "a part and then all": lambda table, i: [table[i, :2], table],
    "the same twice": lambda table, i: [table[i], table[i]],
}


@pytest.mark.parametrize("views", VIEWS)
@pytest.mark.parametrize("persistent", [False, True])
def test_small_views_that_overlap_still_do(views, persistent):
    dataset = Returns(None, lambda _, i: VIEWS[views](torch.zeros(100, 2000), i))
    _, (seen, _) = compare(dataset, write_to_all, persistent_workers=persistent, **UNCOLLATED)
    assert seen[0][1].count_nonzero() > 0


@pytest.mark.parametrize(
    "twice", [lambda d: data.ConcatDataset([d, d]), lambda d: data.Subset(d, [*range(6)] * 2)]
)
def test_a_dataset_that_repeats_a_sample_sees_writes_too(twice):
    def program(loader):
        return [fields[0].add_(1).clone() for fields in loader]

    options = {**UNCOLLATED, "num_workers": 1, "prefetch_factor": 1}
    _, seen = compare(lambda: twice(Returns(torch.zeros(6, 2), row)), program, **options)
    assert seen[6][0] == 2


def test_overlapping_views_beside_a_shared_tensor_leave_no_descriptor_open():
    def pick(held, i):
        return held[0][i : i + 8], held[0][i + 1 : i + 9], held[1], len(os.listdir("/proc/self/fd"))

    dataset = Returns((torch.arange(10**5), torch.zeros(2).share_memory_()), pick)
    loader = DataLoader(
        data.ConcatDataset([copy.copy(dataset) for _ in range(20)]), None, num_workers=1
    )
    counts = [count for *_, count in loader]
    assert counts[-1] < counts[0] + 20
