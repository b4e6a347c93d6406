"""Loaders on each path, whose batches are large enough for the ring."""

import numpy as np
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms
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


class Arrays(data.Dataset):
    def __init__(self, transform):
        self.images = np.random.default_rng(0).integers(0, 256, (45, 50, 50, 3), dtype=np.uint8)
        self.transform = transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), index


def erased_arrays():
    return Arrays(transforms.Compose([training_chain(48), transforms.RandomErasing(value=0.3)]))


# By name: the path, and the arguments.
CASES = {
    "files": ("native", lambda photos: {"dataset": files(photos), "num_workers": 2}),
    "files, no workers": ("native", lambda photos: {"dataset": files(photos)}),
    "erased arrays": ("native", lambda photos: {"dataset": erased_arrays(), "num_workers": 2}),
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
