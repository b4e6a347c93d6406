"""Workers see the data as it was when they started, also where it is too large to copy."""

import contextlib
import gc
import itertools
import os
import signal
import threading

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision.transforms import v2

from parity import assert_same, compare, compare_whole, drain, epochs
from ringloader import DataLoader
from ringloader._compat.torch_settings import convolution_settings
from ringloader._plan.program import frozen

pytestmark = pytest.mark.usefixtures("nothing_is_copied")


class Read(data.Dataset):
    def __init__(self, held, read):
        self.held, self.read = held, read

    def __len__(self):
        return 24

    def __getitem__(self, index):
        return self.read(self.held, index)


def numbers(*shape):
    return np.random.default_rng(0).random(shape)


def objects(items):
    return np.fromiter(items, object)


# What a dataset holds, and how it reads a sample from that.
FORMS = {
    "rows": (lambda: numbers(24, 3000), lambda x, i: x[i]),
    "columns": (lambda: torch.from_numpy(numbers(5, 24)), lambda x, i: (x[:, i], x[1, i])),
    "backwards": (lambda: numbers(24, 6)[::-1, ::-2], lambda x, i: x[i].copy()),
    "two moving indices": (lambda: numbers(24, 24, 2), lambda x, i: (x[i, 23 - i], x[i, i, 0])),
    "halves": (lambda: torch.rand(24, 8).bfloat16(), lambda x, i: x[i] * 3),
    "lookup": (lambda: (numbers(30, 2), np.arange(24)[::-1].copy()), lambda x, i: x[0][x[1][i]]),
    "list of pairs": (lambda: [(torch.rand(9), n) for n in range(24)], lambda x, i: x[i]),
    "list of views": (lambda: [t.T for t in torch.rand(24, 2, 3)], lambda x, i: x[i]),
    "list of records": (lambda: [{"x": row} for row in numbers(24, 4)], lambda x, i: x[i]["x"]),
    "windows of long items": (
        lambda: list(numbers(2, 500, 3)),
        lambda x, i: x[i % 2][i : i + 7, 1],
    ),
    "array of arrays": (lambda: objects(numbers(24, 4)), lambda x, i: x[i]),
    "array of text": (lambda: np.array([f"file {n}" for n in range(24)]), lambda x, i: x[i]),
}


def spoil(value):
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        value[:] = value[::-1].copy()
    elif torch.is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype != object):
        value //= 2
        value += 1
    elif not isinstance(value, int):
        for item in value.values() if isinstance(value, dict) else value:
            spoil(item)


@pytest.mark.sanitized
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("persistent", [False, True])
def test_changes_show_when_they_do_under_stock(form, persistent):
    def program(loader):
        def change(loader, step):
            if step == 1:
                spoil(loader.dataset.held)

        return [drain(loader), drain(loader, change), drain(loader), drain(loader)]

    make, read = FORMS[form]
    options = {"batch_size": 3, "shuffle": True, "persistent_workers": persistent}
    loader, _ = compare_whole(lambda: Read(make(), read), program, num_workers=2, **options)
    assert persistent or "one forked process holds it" in str(loader.explain())


def test_two_live_iterators_each_have_their_own_moment():
    def program(loader):
        first = iter(loader)
        loader.dataset.add_(1)
        return list(zip(first, loader, strict=True))

    compare(lambda: torch.rand(30, 2), program, batch_size=2, num_workers=1)


@pytest.mark.usefixtures("without_scripts")
def test_a_table_that_is_indexed_by_arrays_gets_real_workers():
    held = numbers(30, 2), np.arange(24 * 3).reshape(24, 3) % 30
    loader, _ = compare(Read(held, lambda x, i: x[0][x[1][i]]), path="python", num_workers=1)
    assert "not read a row at a time" in loader.explain().reasons[0]


def test_a_tensor_whose_memory_is_freed_in_mid_epoch():
    def free(loader, step):
        loader.dataset.untyped_storage().resize_(0)

    compare_whole(lambda: torch.rand(40, 1 << 18), epochs(1, between=free), num_workers=2)


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
@pytest.mark.parametrize("in_a_list", [False, True])
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_the_trainer_may_close_a_memory_map(tmp_path, mode, in_a_list):
    np.save(tmp_path / "rows.npy", numbers(24, 3000))
    opened = []

    def make():
        opened.append(np.load(tmp_path / "rows.npy", mmap_mode=mode))
        return Read(list(opened[-1]) if in_a_list else opened[-1], lambda x, i: x[i])

    program = epochs(1, between=lambda *_: opened[-1]._mmap.close())
    loader, _ = compare_whole(make, program, num_workers=2)
    assert "has been closed" in loader.explain().reasons[0]


def test_workers_that_are_not_forked_part_a_tensor_from_its_array():
    arrays = []

    def make():
        arrays.append(numbers(24, 2))
        return data.StackDataset(torch.from_numpy(arrays[-1]), arrays[-1])

    program = epochs(1, between=lambda *_: arrays[-1].fill(7))
    compare_whole(make, program, num_workers=1, multiprocessing_context="spawn")


def children():
    return set(psutil.Process().children())


def test_one_process_serves_unchanged_epochs_and_ends_when_it_is_idle():
    others, rows = children(), torch.rand(4000, 4000)
    loader, seen = DataLoader(rows, 500, num_workers=8), []
    loader.explain()
    assert children() <= others
    for change in (0, 0, 1):
        if change:
            rows[1234, 5] = -1
        batches = iter(loader)
        seen.append(children() - others)
        assert torch.equal(torch.cat(list(batches)), rows)
    assert [len(processes) for processes in seen] == [1, 1, 1]
    assert seen[1] != seen[2]
    assert seen[0] == seen[1] or not os.path.exists("/proc/self/pagemap")
    (child,) = seen[2]
    assert child.num_fds() == 1
    child.wait(60)
    assert torch.equal(torch.cat(list(loader)), rows)
    del loader, batches
    gc.collect()
    assert children() <= others


def test_signals_are_the_trainers_and_a_death_is_reported():
    others = children()
    batches = iter(DataLoader(torch.arange(40), num_workers=1))
    (child,) = children() - others
    child.send_signal(signal.SIGINT)
    child.send_signal(signal.SIGTERM)
    assert_same([next(batches) for _ in range(10)], list(torch.arange(10)[:, None]))
    child.kill()
    with pytest.raises(RuntimeError, match=r"holds the dataset.*signal 9.*out of memory"):
        list(batches)


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_process_that_has_stopped_does_not_hang_the_trainer(interrupted):
    others = children()
    batches = iter(DataLoader(torch.arange(4000), num_workers=1, timeout=0 if interrupted else 0.5))
    (child,) = children() - others
    child.suspend()
    if interrupted:
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    kind, text = (KeyboardInterrupt, None) if interrupted else (RuntimeError, r"after 0\.5 seconds")
    try:
        with pytest.raises(kind, match=text):
            list(batches)
    finally:
        child.kill()


@pytest.fixture
def fetched(monkeypatch):
    """The size of each piece that has been read for a frozen array."""
    sizes, fill = [], frozen.Frozen._filled

    def counted(array, parts):
        sizes.extend(map(len, parts))
        return fill(array, parts)

    monkeypatch.setattr(frozen.Frozen, "_filled", counted)
    return sizes


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(
    "sampler",
    [np.arange(24, dtype=np.uint64), [[n, -1, n] for n in range(24)]],
    ids=["uint", "list"],
)
def test_other_indices_fetch_only_their_rows(kind, sampler, fetched):
    dataset = Read(kind(numbers(2400, 100)), lambda x, i: x[i])
    loader = DataLoader(dataset, 4, sampler=sampler, num_workers=1)
    assert_same(list(loader), list(data.DataLoader(dataset, 4, sampler=sampler)))
    assert set(fetched) == {800}


SHARDS = {
    "length": (lambda x, i: x[i % 2][i % len(x[i % 2])], "python"),
    "tensor of the whole": (lambda x, i: torch.from_numpy(x[i % 2])[i], "python"),
    "tensor of a row": (lambda x, i: torch.from_numpy(x[i % 2][i]), "native"),
    "some of a row": (lambda x, i: x[i % 2][i, [0, 3]], "native"),
}


@pytest.mark.parametrize("form", SHARDS)
@pytest.mark.usefixtures("without_scripts")
def test_a_shard_is_never_fetched_whole_for_a_row(form, fetched):
    read, path = SHARDS[form]
    compare(Read(list(numbers(2, 2400, 100)), read), path=path, batch_size=4, num_workers=1)
    assert set(fetched) <= {800}


@pytest.mark.usefixtures("without_scripts")
def test_a_column_in_shared_memory_is_seen_live():
    pandas = pytest.importorskip("pandas")

    def make():
        shared = torch.zeros(24).share_memory_()
        return Read((pandas.Series(shared.numpy(), copy=False), shared), lambda x, i: x[0].iloc[i])

    def program(loader):
        first = drain(loader)
        loader.dataset.held[1].add_(1)
        return first, drain(loader)

    options = {"batch_size": 24, "num_workers": 1, "persistent_workers": True}
    _, (_, second) = compare(make, program, path="python", **options)
    assert second[0].sum() == 24


@contextlib.contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextlib.contextmanager
def without_onednn():
    torch.backends.mkldnn.enabled = False
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = True


LATER_SETTINGS = {
    "dtype": doubles,
    "autocast": lambda: torch.autocast("cpu"),
    "no oneDNN": without_onednn,
}


@pytest.mark.parametrize("setting", LATER_SETTINGS)
def test_workers_do_not_see_later_settings_of_torch(setting):
    blur = v2.GaussianBlur(23, 2.0)
    images = torch.randint(256, (24, 3, 32, 32), dtype=torch.uint8), torch.arange(24)

    def program(loader):
        batches = iter(loader)
        with LATER_SETTINGS[setting]():
            inside = torch.get_default_dtype(), convolution_settings()
            result = list(batches)
            assert (torch.get_default_dtype(), convolution_settings()) == inside
        return result

    dataset = Read(images, lambda x, i: (blur(x[0][i]), x[1][i] / 7))
    compare(dataset, program, batch_size=4, num_workers=1, is_partly_native=True)


@pytest.mark.sanitized
@pytest.mark.parametrize("order", list(itertools.permutations((1, 2, 3))))
def test_images_in_any_layout(order):
    stored = (numbers(24, 9, 7, 3) * 256).astype(np.uint8).transpose(0, *order).copy()
    images = stored.transpose(np.argsort((0, *order)))[:, ::-1]
    steps = v2.Compose([v2.RandomCrop(6), v2.PILToTensor()])
    dataset = Read(images, lambda x, i: steps(Image.fromarray(x[i])))
    loader, _ = compare_whole(lambda: dataset, batch_size=5, num_workers=1)
    assert "too large to copy" in str(loader.explain())


def test_persistent_workers_keep_their_dtype_and_the_sampler_gets_the_new_one():
    class Lazy(data.Sampler):
        def __iter__(self):
            return (int(torch.rand(()) * 24) for _ in range(24))

    def program(loader):
        first = drain(loader)
        with doubles():
            return first, drain(loader)

    dataset = Read(torch.arange(24), lambda x, i: x[i] / 3)
    compare_whole(dataset, program, sampler=Lazy(), num_workers=1, persistent_workers=True)


def test_images_that_wait_for_a_stopped_process_can_be_dropped():
    steps, others = v2.Compose([v2.RandomCrop(60), v2.PILToTensor()]), children()
    images = np.zeros((24, 64, 64, 3), np.uint8)
    dataset = Read(images, lambda x, i: steps(Image.fromarray(x[i % 24])))
    batches = iter(DataLoader(dataset, 64, sampler=range(6400), num_workers=1, timeout=0.3))
    (child,) = children() - others
    child.suspend()
    with pytest.raises(RuntimeError, match="timed out"):
        list(batches)
    batches._shutdown_workers()
    assert not child.is_running() or child.status() == psutil.STATUS_STOPPED
