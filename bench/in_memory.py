"""Datasets in memory."""

import contextlib
import multiprocessing.process
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from lightning.fabric.utilities.seed import pl_worker_init_function
from torch.utils.data import TensorDataset, random_split
from torchvision import transforms
from torchvision.datasets import CIFAR10, VisionDataset

import ringloader
from measure import CORES, Row, best_of, race


class Points(TensorDataset):
    def __init__(self) -> None:
        self.samples, self.targets = torch.randn(600, 2), torch.randint(2, (600,))

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        sample = self.samples[index]
        target = self.targets[index]
        return sample, target, index

    def __len__(self) -> int:
        return len(self.samples)


class Windows(torch.utils.data.Dataset):
    def __init__(self) -> None:
        self.series = np.random.default_rng(0).random((50_000, 8))

    def __getitem__(self, i: int) -> tuple[Any, ...]:
        past = torch.tensor(self.series[i : i + 96], dtype=torch.float32)
        return past, torch.tensor(self.series[i + 96, 0], dtype=torch.float32)

    def __len__(self) -> int:
        return len(self.series) - 96


class ByHand:
    def __init__(self, tensors: tuple[torch.Tensor, ...], batch_size: int) -> None:
        self._tensors, self._batch_size = tensors, batch_size

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for rows in torch.randperm(len(self._tensors[0])).split(self._batch_size):
            yield [tensor.index_select(0, rows) for tensor in self._tensors]


def cifar10() -> CIFAR10:
    """The real class, holding noise of the real shape, so that nothing is downloaded."""
    chain = [
        transforms.RandomCrop(32, padding=4),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.4914, 0.4822, 0.4465], [0.247, 0.243, 0.261]),
    ]
    dataset = CIFAR10.__new__(CIFAR10)
    VisionDataset.__init__(dataset, "unused", transform=transforms.Compose(chain))
    rng = np.random.default_rng(0)
    dataset.data = rng.integers(0, 256, (50_000, 3, 32, 32), np.uint8).transpose(0, 2, 3, 1)
    dataset.targets = rng.integers(0, 10, 50_000).tolist()
    return dataset


def stock(dataset: Any, batch_size: int, workers: int, **options: Any) -> Any:
    return torch.utils.data.DataLoader(
        dataset, batch_size, True, num_workers=workers, persistent_workers=workers > 0, **options
    )


@contextlib.contextmanager
def no_workers() -> Iterator[None]:
    refusal = RuntimeError("this row is meant to start no worker")
    with mock.patch.object(multiprocessing.process.BaseProcess, "start", side_effect=refusal):
        yield


def against_stock(name: str, dataset: Any, batch_size: int, workers: int, **options: Any) -> Row:
    counts = (0, CORES, 2 * CORES)
    settings = {f"{n} workers": partial(stock, dataset, batch_size, n, **options) for n in counts}
    setting, peer = best_of(settings)
    iter(peer)
    ours = ringloader.DataLoader(dataset, batch_size, True, num_workers=workers, **options)
    with no_workers():
        return race(name, len(dataset), peer, ours, setting)


def small(source: Path, scratch: Path) -> Iterator[Row]:
    yield against_stock("600 points, 20 workers", Points(), 100, 20)
    seeding = partial(pl_worker_init_function, rank=0)
    yield against_stock(
        "600 points, Lightning's seeding", Points(), 100, 20, worker_init_fn=seeding
    )
    yield against_stock("600 points, no workers", Points(), 100, 0)

    table = TensorDataset(torch.randn(200_000, 64), torch.randint(10, (200_000,)))
    for workers in (0, 4):
        ours = ringloader.DataLoader(table, 1024, True, num_workers=workers)
        name = f"200,000 x 64 table, {workers} workers"
        yield race(name, len(table), ByHand(table.tensors, 1024), ours, "index_select by hand")
    yield against_stock("the table after random_split", random_split(table, [0.8, 0.2])[0], 1024, 4)
    yield against_stock("windows of 96 x 8, converted", Windows(), 256, 4)
    yield against_stock("list of 20,000 (tensor, int)", [(x, 1) for x in table[:20_000][0]], 128, 4)
    yield against_stock("CIFAR10, crop, flip, normalise", cifar10(), 128, 4)
