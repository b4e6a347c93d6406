"""Scripts read pandas tables, sparse matrices and arrays in files, with stock's results."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch.utils import data

from parity import compare, compare_whole, epochs, has_workers
from ringloader._plan.script import placement


@pytest.fixture(autouse=True)
def _every_script_is_light(monkeypatch):
    monkeypatch.setattr(placement, "_HANDING_OVER", 10)


class Frames(data.Dataset):
    def __init__(self, read, index=None):
        rng = np.random.default_rng(0)
        self.read, self.names = read, ["c", "a"]
        self.floats = pd.DataFrame(rng.random((12, 3)), index, [*"abc"])
        self.mixed = self.floats.assign(n=rng.integers(0, 9, 12), s=np.float32(0.1))
        self.texts = self.mixed.assign(t=[*"uvwxyz"] * 2, ids=[[1, 2], [3, 4]] * 6)
        self.texts = self.texts[["t", *self.mixed, "ids"]].astype({"n": "category"}).assign(m=3)
        self.named = self.mixed.assign(t="text")[["t", *self.mixed]]

    def __len__(self):
        return len(self.floats) - 2

    def __getitem__(self, i):
        return self.read(self, i)


FRAME_READS = {
    "a row": lambda self, i: (self.floats.iloc[i].values.copy(), self.mixed.iloc[i].to_numpy() + 1),
    "a part of a row": lambda self, i: torch.tensor(self.mixed.iloc[i, 1:].values),
    "named columns": lambda self, i: self.mixed.loc[i, self.names].values.astype(np.float32),
    "columns of a row": lambda self, i: self.mixed.iloc[i][self.names].to_numpy(dtype="float32"),
    "after a name": lambda self, i: self.named.iloc[i, 1:].values.astype("float").reshape(-1, 1),
    "a window": lambda self, i: torch.tensor(self.mixed.iloc[i : i + 2, 1:].values),
    "a window's columns": lambda self, i: self.mixed.iloc[i : i + 2][self.names].values.copy(),
    "a column's window": lambda self, i: torch.tensor(self.mixed["n"].iloc[i : i + 2].values),
    "cells": lambda self, i: (self.texts.t[i], self.texts.at[i, "n"], self.mixed.iloc[i].n),
    "cells of a row": lambda self, i: (self.texts.iloc[i]["m"], self.texts.iloc[i]["t"]),
    "lists in cells": lambda self, i: torch.tensor(self.texts["ids"].iloc[i] + [0]),
    "all values": lambda self, i: self.floats.values[i] * self.mixed["n"].values[i],
}


@pytest.mark.parametrize("read", FRAME_READS)
@pytest.mark.parametrize("index", [None, [*range(11, -1, -1)]])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_table_equals_stock(read, index, workers):
    batches = [[0, 1, 5], [9, 2], [-3, -4], [40, 41], [np.int64(3)]]
    loader, _ = compare_whole(
        Frames(FRAME_READS[read], index), batch_sampler=batches, num_workers=workers
    )
    assert not has_workers(loader)


class SparseRows(data.Dataset):
    def __init__(self, cls, dtype, read):
        rng = np.random.default_rng(0)
        values = (rng.normal(size=40) * 9).astype(dtype)
        values[3] = -0.0
        ends = [0, 0, *sorted(rng.integers(0, 40, 6)), 40]
        self.matrix = cls((values, rng.integers(0, 5, 40), ends), (8, 5))  # Columns come twice.
        self.read = read

    def __len__(self):
        return self.matrix.shape[0]

    def __getitem__(self, i):
        return self.read(self.matrix, i)


SPARSE_READS = [
    lambda matrix, i: torch.from_numpy(matrix[i].toarray().reshape(matrix.shape[1])).float(),
    lambda matrix, i: matrix[i, :].toarray(),
    lambda matrix, i: matrix[i].toarray().squeeze(),
]


@pytest.mark.parametrize("cls", [sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
@pytest.mark.parametrize("workers", [0, 1])
def test_rows_of_a_sparse_matrix_equal_stock(cls, dtype, workers):
    def change(loader, number):
        loader.dataset.matrix.data[5:9] = number

    batches = [[0, 1, 5], [7, 2], [-3, -8], [3, 8], [np.int64(3)], [4, 6]]
    options = {"batch_sampler": batches, "num_workers": workers}
    for read in SPARSE_READS:
        loader, _ = compare_whole(SparseRows(cls, dtype, read), epochs(between=change), **options)
        assert not has_workers(loader)


def test_other_keys_and_uses_of_a_sparse_matrix_are_left_to_scipy():
    dataset = SparseRows(sparse.csr_matrix, np.float32, SPARSE_READS[1])
    compare(dataset, batch_sampler=[[[1, 2], [3, 4]], [slice(2)], ["a"]], is_partly_native=True)
    for read in (lambda m, i: m[i, 1:].toarray(), lambda m, i: m[i].sum(), lambda m, i: m[i, 2]):
        compare(SparseRows(sparse.csr_matrix, np.float32, read), path="python", batch_size=3)


class Files(data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, i):
        return np.load(self.paths[i])


@pytest.mark.parametrize("workers", [0, 2])
def test_npy_files_equal_stock(tmp_path, workers):
    numbers = np.arange(12.0).reshape(3, 4)
    arrays = [numbers, np.asfortranarray(numbers), np.int8(3), numbers[:0], numbers.astype(">f4")]
    arrays += [np.array(["text"]), np.array([None]), numbers]
    for number, array in enumerate(arrays):
        np.save(tmp_path / f"{number}.npy", array)
    paths = [*sorted(tmp_path.iterdir()), tmp_path / "missing.npy"]
    paths[-2].write_bytes(paths[-2].read_bytes()[:-8])
    _, (events, _) = compare_whole(Files(paths), num_workers=workers, collate_fn=list)
    assert events[-3:] == [ValueError, ValueError, FileNotFoundError]


class Stored(data.Dataset):
    def __init__(self, file):
        self.file, self.y = file, file["group/y"]

    def __len__(self):
        return len(self.y) + 2

    def __getitem__(self, i):
        (x := self.file["x"][i])[0] = 0
        return torch.from_numpy(x), self.y[i], self.file["x"][i // 2 : i // 2 + 2, 1], len(self.y)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("chunks", [None, True])
def test_hdf5_in_one_piece_is_read_as_memory(tmp_path, workers, chunks):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("x", data=np.arange(60, dtype=np.float32).reshape(10, 6), chunks=chunks)
        file["group/y"] = np.arange(10, dtype=np.int16)
    with h5py.File(tmp_path / "data.h5") as file:
        path = "python" if chunks else "native"
        compare(lambda: Stored(file), path=path, batch_size=2, num_workers=workers)
