"""torch's own datasets of tensors, and bare tensors, arrays and lists."""

import itertools
import multiprocessing.process

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data

from parity import assert_same, compare, compare_whole, drain, epochs
from ringloader import DataLoader

WORKERS = pytest.mark.parametrize("workers", [0, 2, "2, large data"], indirect=True)


class Points(data.TensorDataset):
    def __init__(self):
        super().__init__()
        self.samples, self.targets = torch.randn(600, 2), torch.randint(2, (600,))

    def __getitem__(self, index):
        sample = self.samples[index]
        target = self.targets[index]
        return sample, target, index

    def __len__(self):
        return len(self.samples)


def test_the_typical_report_starts_no_process(monkeypatch):
    compare_whole(Points, batch_size=100, shuffle=True, num_workers=20)
    monkeypatch.delattr(multiprocessing.process.BaseProcess, "start")
    assert len(list(DataLoader(Points(), batch_size=100, shuffle=True, num_workers=20))) == 6


def table(rows=21, width=3):
    return data.TensorDataset(torch.randn(rows, width), torch.arange(rows))


def pairs():
    return [(torch.randn(3), n) for n in range(21)]


DATASETS = {
    "TensorDataset": table,
    "tensor": lambda: torch.randn(21, 2, 2),
    "array": lambda: np.arange(42.0).reshape(21, 2),
    "array of numbers": lambda: np.arange(21, dtype=np.int16),
    "array of text": lambda: np.array(list("a quick brown fox ran")),
    "range": lambda: range(5, 68, 3),
    "list of pairs": pairs,
    "list of anything": lambda: [
        ({"a": np.full(2, n), "b": [n / 2, f"{n}"]}, n > 3, b"x", np.float32(n)) for n in range(21)
    ],
    "tuple of strings": lambda: tuple("a quick brown fox ran"),
    "dict": lambda: dict(enumerate(pairs())),
    "StackDataset": lambda: data.StackDataset(table(), torch.rand(21), pairs()),
    "named StackDataset": lambda: data.StackDataset(a=table(), b=data.Subset(table(40), range(21))),
    "random_split": lambda: data.random_split(table(40), [21, 19])[0],
    "Subset by tensor": lambda: data.Subset(Points(), torch.randperm(600)[:21]),
    "Subset by array": lambda: data.Subset(Points(), np.arange(-10, 11, dtype=np.int32)),
    "ConcatDataset": lambda: table(5) + table(0) + table(16),
    "concatenated kinds": lambda: data.ConcatDataset([table(9), list(table(12))]),
    "concatenated dtypes": lambda: data.ConcatDataset([torch.rand(9), torch.rand(12).double()]),
    "nested": lambda: data.Subset(
        data.ConcatDataset([Points(), data.Subset(Points() + Points(), [3, -1, 700])]),
        np.arange(582, 603),
    ),
    "large rows": lambda: table(21, 40_000),
}


@pytest.mark.parametrize("name", DATASETS)
@WORKERS
def test_a_dataset_equals_stock(name, workers):
    compare_whole(DATASETS[name], batch_size=4, shuffle=True, num_workers=workers)


@pytest.mark.sanitized
@pytest.mark.parametrize("name", DATASETS)
@WORKERS
def test_odd_indices_equal_stock(name, workers):
    batches = [[0, 20], [1, 21], [-1, -21], [-22], [], [2, 1.0], [True, False], [3, 2**70]]
    batches += [torch.tensor([5, 5]), np.array([6, 19], np.uint8), [[1, 2]], (7,), range(3), 4]
    _, result = compare(
        DATASETS[name], drain, batch_sampler=batches, num_workers=workers, is_partly_native=True
    )
    assert issubclass(result[1], LookupError)


DTYPES = [
    *(getattr(torch, f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128, torch.float8_e4m3fn, torch.float8_e5m2),
]


@WORKERS
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_every_dtype(workers):
    def make():
        tensors = [(torch.rand(9, 4) * 3).floor().to(dtype) for dtype in DTYPES]
        arrays = [np.arange(18).reshape(9, 2).astype(code) for code in "?bBhHiIlLefdFD"]
        columns = [array[:, 1] for array in arrays if array.dtype != np.uint64]
        return data.StackDataset(*tensors, *(t[:, 0] for t in tensors), *arrays, *columns)

    compare_whole(make, batch_size=4, shuffle=True, num_workers=workers)


@st.composite
def strided_tensors(draw):
    shape = draw(st.lists(st.integers(1, 4), min_size=1, max_size=6))
    strides = [draw(st.integers(0, 9)) for _ in shape]
    storage = torch.arange(200).to(draw(st.sampled_from([torch.uint8, torch.half, torch.double])))
    return storage.as_strided(shape, strides, draw(st.integers(0, 5)))


@given(strided_tensors(), st.booleans(), st.integers(1, 3))
@settings(max_examples=150)
def test_any_strides(tensor, as_array, batch_size):
    source = tensor.numpy()[::-1] if as_array else tensor
    compare_whole(lambda: source, epochs(1), batch_size=batch_size, shuffle=True)


@WORKERS
def test_channels_last_samples_keep_stocks_strides(workers):
    clips = torch.rand(6, 2, 4, 5, 3).permute(0, 1, 4, 2, 3)
    compare_whole(lambda: data.StackDataset(clips, list(clips)), batch_size=4, num_workers=workers)


@WORKERS
@pytest.mark.parametrize("mode", ["r", "r+", "c"])
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_memory_mapped_sources(tmp_path, workers, mode):
    np.save(tmp_path / "array.npy", np.asfortranarray(np.random.default_rng(0).random((300, 5))))
    torch.save(torch.rand(300, 2), tmp_path / "tensor.pt")

    def make():
        array = np.load(tmp_path / "array.npy", mmap_mode=mode)
        return data.StackDataset(array, torch.load(tmp_path / "tensor.pt", mmap=True))

    compare_whole(make, batch_size=64, shuffle=True, num_workers=workers)


def test_a_large_source_is_not_copied():
    """A copy could not be allocated."""
    enormous = torch.arange(4.0).expand(10**12, 4)
    assert_same(next(iter(DataLoader(enormous, 2, num_workers=2))), enormous[:2].contiguous())


@WORKERS
def test_ragged_samples_raise_at_their_batch(workers):
    def make():
        ragged = pairs()
        ragged[5], ragged[13], ragged[17] = (torch.zeros(4), 0), (torch.zeros(3),), (None, 0)
        return data.ConcatDataset([ragged, table(2, 3), table(3, 4)])

    _, result = compare_whole(make, batch_size=4, num_workers=workers)
    assert [isinstance(batch, type) for batch in result[0]] == [0, 1, 0, 1, 1, 1, 0]
    assert result[0][1] is RuntimeError


@WORKERS
@pytest.mark.usefixtures("without_scripts")
def test_tensors_that_need_gradients_or_lie_elsewhere_keep_stocks_behaviour(workers):
    def make():
        return data.TensorDataset(torch.rand(5, 2, requires_grad=True))

    loader, _ = compare(make, path="python", batch_size=2, num_workers=workers)
    assert "needs gradients" in loader.explain().reasons[0]
    elsewhere = DataLoader([torch.empty(2, device="meta")], num_workers=workers)
    assert "meta device" in elsewhere.explain().reasons[0]


SAMPLING = [(21, 4), (20, 4), (3, 5), (1, 1)]


@pytest.mark.parametrize(("rows", "batch_size"), SAMPLING)
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (1, False), (2, True)])
def test_the_default_samplers_draw_when_stocks_do(
    rows, batch_size, shuffle, drop_last, workers, persistent
):
    def program(loader):
        states = []

        def look(loader, step):
            states.append(loader.generator.get_state())

        return [drain(loader, look, limit) for limit in (None, 3, 5, None)], states

    options = {"shuffle": shuffle, "drop_last": drop_last, "persistent_workers": persistent}
    generator = torch.Generator().manual_seed(1)
    options |= {"batch_size": batch_size, "num_workers": workers, "generator": generator}
    if drop_last and rows < batch_size:
        assert list(DataLoader(table(rows), **options)) == []
    else:
        compare(lambda: table(rows), program, **options)


def replace(dataset):
    dataset.samples = -dataset.samples


def grow(dataset):
    dataset.samples = torch.cat([dataset.samples, dataset.samples[:50]])
    dataset.targets = torch.cat([dataset.targets, dataset.targets[:50]])


CHANGES = {
    "in place": lambda dataset: dataset.samples.mul_(2),
    "through NumPy": lambda dataset: np.negative(a := dataset.samples.numpy(), out=a),
    "through data": lambda dataset: dataset.targets.data.add_(1),
    "replaced": replace,
    "data replaced": lambda dataset: setattr(dataset.samples, "data", dataset.samples.double()),
    "reshaped": lambda dataset: dataset.samples.unsqueeze_(1),
    "resized": lambda dataset: dataset.samples.resize_(600, 50).fill_(3),
    "grown": grow,
    "now a list": lambda dataset: setattr(dataset, "targets", [0.5] * 600),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("workers", "persistent"),
    [(0, False), *itertools.product((2, "2, large data"), (False, True))],
    indirect=["workers"],
)
def test_a_change_is_seen_when_stock_sees_it(change, workers, persistent):
    def program(loader):
        def change_once(loader, step):
            if step == 2:
                CHANGES[change](loader.dataset)

        result = [drain(loader), drain(loader, change_once), drain(loader)]
        CHANGES[change](loader.dataset)
        return [*result, drain(loader)]

    options = {"num_workers": workers, "persistent_workers": persistent}
    compare_whole(Points, program, batch_size=50, shuffle=True, **options)


@pytest.mark.sanitized
@WORKERS
def test_a_change_inside_a_list_is_seen_when_stock_sees_it(workers):
    def change(loader, step):
        for sample in loader.dataset:
            sample[0].add_(1)
            sample[1]["array"] += 1
            sample[1]["step"] = step
        loader.dataset.reverse()

    def make():
        return [(torch.rand(2), {"array": np.zeros(2), "step": 0}) for _ in range(30)]

    compare_whole(make, epochs(between=change), batch_size=3, num_workers=workers)


def test_a_tensor_whose_memory_moves_in_mid_epoch(nothing_is_copied):
    compare_whole(
        lambda: torch.rand(40, 50_000),
        epochs(between=lambda loader, step: step == 2 and loader.dataset.share_memory_()),
        batch_size=4,
        num_workers=2,
    )


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("workers", [0, 3])
def test_batches_that_threads_gather_are_the_users_to_keep(threads, workers):
    compare_whole(
        lambda: data.StackDataset(np.arange(10**6).reshape(100, -1), table(100, 3000)),
        batch_size=8,
        shuffle=True,
        num_workers=workers,
        ours={"num_threads": threads},
    )


def test_fields_share_no_memory_with_each_other_or_the_dataset():
    class Twice(Points):
        def __getitem__(self, index):
            x = self.samples[index].double()
            return x, x, x[:1], index, index, self.samples[index]

    dataset = Twice()
    for size in (1, 5):
        batch = next(iter(DataLoader(dataset, size)))
        tensors = [*batch, dataset.samples]
        assert len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == 7
        assert all(tensor.detach_() is tensor for tensor in batch)


@WORKERS
def test_skipping_a_sample_that_cannot_be_converted(workers):
    class Numbers:
        def __init__(self):
            self.texts = ["1", "2", "three", "4"]

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return int(self.texts[index])

    loader = DataLoader(Numbers(), batch_size=2, num_workers=workers, on_error="skip")
    with pytest.warns(RuntimeWarning, match="sample 2: ValueError"):
        assert [batch.tolist() for batch in loader] == [[1, 2], [4]]
    assert (loader.stats().native_batches, loader.stats().skipped) == (1, 1)


class Scaled(data.Dataset):
    def __init__(self, rows, scale):
        self.rows, self.scale = rows, scale

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.rows[index] * self.scale


def shared_array():
    return np.ctypeslib.as_array(multiprocessing.RawArray("f", [1, 2, 3, 4]))


SHARED = {
    "torch's": lambda: torch.arange(4.0).share_memory_(),
    "multiprocessing's": shared_array,
    "behind a tensor": lambda: torch.from_numpy(shared_array()),
    "in a list": lambda: list(shared_array()[:, None]),
}


@pytest.mark.parametrize("name", SHARED)
def test_persistent_workers_see_shared_memory_change(name):
    def program(loader):
        before = drain(loader)
        loader.dataset.scale[...] = 10
        for row in range(4):
            loader.dataset.rows[row] += 1
        return before, drain(loader)

    def make():
        scale = torch.ones(()).share_memory_()
        rows = SHARED[name]()
        return Scaled(rows, scale if torch.is_tensor(rows) else scale.numpy())

    _, (before, after) = compare_whole(make, program, num_workers=2, persistent_workers=True)
    assert after[0] == (before[0] + 1) * 10


@pytest.mark.usefixtures("without_scripts")
def test_an_array_with_negative_strides_in_a_list_raises_as_under_stock():
    row = np.arange(3)
    _, result = compare(lambda: [row, row[::-1]], path="python", num_workers=2)
    assert result[0][1] is ValueError
