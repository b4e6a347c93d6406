"""Loaders on each path, whose batches are large enough for the ring."""

import torch
from torch.utils import data
from torchvision.datasets import ImageFolder

from parity import training_chain

LARGE = 64 << 10


class Opaque(data.Dataset):
    """The planner cannot prove it."""

    def __init__(self, inner):
        self.read = lambda index: next(iter([inner[index]]))
        self.length = len(inner)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.read(index)


def table(rows=45):
    values = torch.rand(rows, 3, 48, 48, generator=torch.Generator().manual_seed(1))
    return data.TensorDataset(values, torch.arange(rows))


def collate(samples):
    return data.default_collate(samples)


def files(photos):
    return ImageFolder(photos, training_chain(48))


# By name: the path, and the arguments.
CASES = {
    "files": ("native", lambda photos: {"dataset": files(photos), "num_workers": 2}),
    "files, no workers": ("native", lambda photos: {"dataset": files(photos)}),
    "tensors": ("native", lambda photos: {"dataset": table(), "num_workers": 2}),
    "tensors, no workers": ("native", lambda photos: {"dataset": table()}),
    "hybrid": (
        "hybrid",
        lambda photos: {"dataset": files(photos), "num_workers": 2, "collate_fn": collate},
    ),
    "python": ("python", lambda photos: {"dataset": Opaque(table()), "num_workers": 2}),
    "python, no workers": ("python", lambda photos: {"dataset": Opaque(table())}),
}


def make(cls, case, photos, **options):
    path, arguments = CASES[case]
    torch.manual_seed(0)
    loader = cls(batch_size=3, shuffle=True, **arguments(photos), **options)
    assert cls is data.DataLoader or loader.explain().path == path
    return loader


def stocks_batches(case, photos, epochs=2):
    loader = make(data.DataLoader, case, photos)
    return [[field.clone() for field in batch] for _ in range(epochs) for batch in loader]
