"""Our workers: what they carry, stock's contract, and their deaths."""

import copy
import multiprocessing
import os
import pickle
import signal
import threading
import time
import warnings

import numpy as np
import pytest
import torch
from torch.utils import data
from torch.utils.data import datapipes
from torchvision import tv_tensors

from parity import assert_same, compare, drain, epochs
from ringloader import DataLoader
from ringloader._python.workers import channel


class Made(data.Dataset):
    def __init__(self, make, length=6):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return os.getpid() and self.make(index)  # The tracer gives up on this.


def large(index):
    return torch.rand(100, 200), index


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_start_method(method):
    options = {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": True}
    compare(Made(large), path="python", batch_size=2, shuffle=True, **options)


def test_a_lambda_under_spawn_fails_as_under_stock():
    loader = DataLoader(Made(lambda i: i), num_workers=1, multiprocessing_context="spawn")
    warned = []
    for each in (
        loader,
        data.DataLoader(loader.dataset, num_workers=1, multiprocessing_context="spawn"),
    ):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with pytest.raises((AttributeError, pickle.PicklingError)):
                iter(each)
        warned.append(any("pickle" in str(warning.message) for warning in caught))
    assert warned[0] == warned[1]


def test_collation_writes_straight_into_the_slot_and_labels_stay_out(monkeypatch):
    sizes, loads = [], pickle.loads
    monkeypatch.setattr(
        channel.pickle, "loads", lambda b, **o: sizes.append(len(b)) or loads(b, **o)
    )

    def collate(batch):
        images, labels = data.default_collate(batch)
        with open("/proc/self/maps") as maps:
            spans = [line.split()[0].split("-") for line in maps if "memfd:ringloader" in line]
        in_ring = any(int(a, 16) <= images.data_ptr() < int(b, 16) for a, b in spans)
        return images, labels, in_ring

    loader = DataLoader(Made(large, 40), 4, num_workers=2, collate_fn=collate)
    batches = list(loader)
    ring = loader._ringloader._resources[1].ring
    assert all(in_ring for _, _, in_ring in batches)
    assert max(sizes) < 1000 + len(torch.get_rng_state())  # A state dict may need that.
    assert ring.leased == 10
    labels = [labels for _, labels, _ in batches]
    del batches
    assert (ring.leased, torch.cat(labels).tolist()) == (0, list(range(40)))


def read_only(index):
    array = np.full(20_000, index)
    array.flags.writeable = False
    return array


def views(index):
    tokens = torch.arange(30_000) + index
    return tokens[:-1], tokens[1:], tokens


CARGO = {
    "growing": lambda i: torch.full((40**i // 100 + 1,), i, dtype=torch.uint8),
    "shrinking": lambda i: torch.rand(4_000_000 // 30**i + 1),
    "many tensors": lambda i: list(torch.rand(1100, 17_000 if i == 3 else 2).half().float()),
    "many objects": lambda i: [{"n": n, "text": str(n)} for n in range(9000)],
    "read-only array": read_only,
    "array of objects": lambda i: np.array([None, "a", i], object),
    "transposed arrays": lambda i: np.random.rand(8 + 30 * i, 99, 3).transpose(2, 0, 1),
    "big-endian arrays": lambda i: np.random.rand(1 + 9000 * i).astype(">f4"),
    "empty slice": lambda i: torch.rand(99, 4)[i:i],
    "views": views,
    "expanded": lambda i: torch.rand(300, 300)[:, :1].expand(300, 7),
    "subclass": lambda i: tv_tensors.Image(torch.rand(3, 100, 100)),
    "parameter": lambda i: torch.nn.Parameter(torch.rand(20_000)),
    "gradients": lambda i: torch.rand(2, requires_grad=True),
    "complex": lambda i: torch.rand(3, dtype=torch.complex64),
}


@pytest.mark.parametrize("name", CARGO)
def test_anything_crosses_as_under_stock(name):
    options = {"batch_size": None, "num_workers": 2, "collate_fn": lambda sample: sample}
    compare(lambda: Made(CARGO[name]), epochs(1), path="python", **options)


def test_views_stay_views_and_sparse_tensors_sparse():
    def sample(index):
        return views(index), torch.eye(3).to_sparse()

    (head, tail, whole), sparse = next(iter(DataLoader(Made(sample), None, num_workers=1)))
    whole += 5
    assert (head[0], tail[0]) == (5, 6)
    assert torch.equal(sparse.to_dense(), torch.eye(3))


def share(batch):
    stacked, array = data.default_collate(batch)[0], np.ones(9)
    return stacked[:, 0], stacked, stacked.numpy(), torch.from_numpy(array), torch.from_numpy(array)


@pytest.mark.parametrize("changed", range(5))
def test_fields_share_memory_where_they_do_under_stock(changed):
    def program(loader):
        batches = list(loader)
        for batch in batches:
            batch[changed][:] = 0
        return batches

    compare(Made(large), program, path="python", batch_size=2, num_workers=1, collate_fn=share)


def test_a_row_does_not_bring_its_whole_dataset():
    table = torch.rand(1000, 1000)

    def sample(index):
        boxes = tv_tensors.BoundingBoxes(table[index, :4], format="XYWH", canvas_size=(9, 8))
        return table[index], table[:, index], table[:0], boxes

    row, column, nothing, boxes = next(iter(DataLoader(Made(sample), None, num_workers=1)))
    assert (boxes.format.name, boxes.canvas_size) == ("XYWH", (9, 8))
    assert [t.untyped_storage().nbytes() for t in (nothing, boxes)] == [0, 16]
    assert_same([row, column], [table[0], table[:, 0]])
    assert row.untyped_storage().nbytes() == 4000


class MixesWithTheLast:
    def __init__(self):
        self.kept = []

    def __call__(self, batch):
        self.kept.append(data.default_collate(batch)[0])
        return self.kept[-1] + self.kept[0], sum(self.kept)


def test_a_batch_that_a_worker_keeps_is_not_overwritten():
    def program(loader):
        return [[field.clone() for field in batch] for batch in loader]

    options = {"batch_size": 2, "num_workers": 2, "collate_fn": MixesWithTheLast()}
    compare(Made(large, 60), program, path="python", **options)


@pytest.mark.usefixtures("without_scripts")
def test_long_lists_of_indices_and_a_deep_prefetch():
    options = {"path": "python", "num_workers": 1, "collate_fn": sum}
    compare(range(10**5), batch_size=30_000, shuffle=True, **options)
    compare(range(3000), epochs(1), prefetch_factor=2000, **options)
    compare(range(9), batch_sampler=list(torch.arange(9).view(3, 3)), **options)


def test_an_exception_keeps_its_type_and_traceback():
    def fail_here(index):
        return 1 // (index - 1)

    iterator = iter(DataLoader(Made(fail_here, 3), num_workers=1))
    assert next(iterator) == -1
    with pytest.raises(
        ZeroDivisionError, match=r"(?s)worker process 0.*in fail_here.*1 // \(index"
    ):
        next(iterator)
    assert next(iterator) == 1


def test_a_batch_that_cannot_be_pickled_raises_at_its_place():
    loader = DataLoader(Made(lambda i: threading.Lock() if i == 1 else i, 3), None, num_workers=1)
    assert drain(loader) == [0, TypeError, 2]


def test_out_of_order_batches_do_not_wait_for_a_slow_one():
    go_on = multiprocessing.Event()

    def sample(index):
        return go_on.wait(60) * 0 if index == 0 else index

    iterator = iter(DataLoader(Made(sample), None, num_workers=2, in_order=False))
    first = next(iterator)
    go_on.set()
    assert (first, sorted([first, *iterator])) == (1, list(range(6)))


def test_a_timeout_and_a_worker_that_ignores_its_dismissal():
    def hang(index):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600)

    iterator = iter(DataLoader(Made(hang), num_workers=1, timeout=0.2))
    with pytest.raises(RuntimeError, match=r"timed out after 0\.2 seconds"):
        next(iterator)
    iterator._shutdown_workers()
    assert not iterator._workers[0].is_alive()


class Longer(data.IterableDataset):
    def __len__(self):
        return 2

    def __iter__(self):
        return iter(range(3))


@pytest.mark.parametrize("workers", [0, 1])
def test_an_iterable_dataset_that_is_longer_than_it_said_warns(workers):
    loader = DataLoader(Longer(), num_workers=workers)
    assert len(loader) == 2
    with pytest.warns(UserWarning, match="was reported to be 2"):
        assert len(drain(loader)) == 3


@pytest.mark.parametrize("workers", [0, 2])
def test_a_datapipe(workers):
    pipe = datapipes.iter.IterableWrapper(range(20)).shuffle().sharding_filter()
    compare(lambda: copy.deepcopy(pipe), path="python", batch_size=3, num_workers=workers)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_used_loader_can_be_copied(duplicate):
    loader = DataLoader(Made(large), 2, num_workers=1, generator=torch.Generator())
    drain(loader)
    assert_same(drain(duplicate(loader)), drain(loader))


def test_without_workers_a_large_batch_lies_in_the_ring():
    loader, _ = compare(Made(lambda i: torch.full((9 << 20,), i), 2), drain, path="python")
    assert loader._ringloader._resources[1].ring.leased == 2


DEATHS = {
    "SIGKILL.*out of memory": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "SIGSEGV": lambda: os.kill(os.getpid(), signal.SIGSEGV),
    "status 3": lambda: os._exit(3),
    "SIGKILL": lambda: time.sleep(30) if os.fork() == 0 else os.kill(os.getpid(), signal.SIGKILL),
}


@pytest.mark.parametrize("message", DEATHS)
@pytest.mark.parametrize("persistent", [False, True])
def test_a_dead_worker_is_named_and_no_batch_is_skipped(message, persistent):
    dataset = Made(lambda i: DEATHS[message]() if i == 3 else i, 20)
    loader = DataLoader(dataset, None, num_workers=2, persistent_workers=persistent)
    iterator, seen = iter(loader), []
    for _ in range(2):
        with pytest.raises(RuntimeError, match=rf"worker 1 \(pid \d+\) exited.*{message}"):
            seen.extend(iterator)
    assert seen == [0, 1, 2][: len(seen)]
    assert not any(worker.is_alive() for worker in iterator._workers)


def test_batches_go_on_after_a_dataset_has_raised_stop_iteration():
    class Stops:
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return next(iter([index][:index]))

    def program(loader):
        batches = iter(loader)
        return [next(batches, None) for _ in range(9)]

    _, result = compare(Stops, program, path="python", batch_size=None, num_workers=2)
    assert result == [None, *range(1, 8), None]
