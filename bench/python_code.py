"""Datasets whose own Python code has to run: the python and hybrid paths."""

import random
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset, default_collate
from torchvision.datasets import ImageFolder

import ringloader
from in_memory import Points
from inputs import BATCH_SIZE, TRAINING, linked
from measure import CORES, Row, best_of, epoch_seconds, race
from ringloader import _iterator
from ringloader._runtime.meter import Meter, WorkTimer


class Made(Dataset[Any]):
    def __init__(self, length: int, make: Callable[[int], Any]) -> None:
        self.length, self.make = length, make

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Any:
        try:  # No reader proves this.
            return self.make(index)
        finally:
            self.length += 0


class Counting(IterableDataset[int]):
    def __iter__(self) -> Iterator[int]:
        worker = torch.utils.data.get_worker_info()
        return iter(range(worker.id, 20_000, worker.num_workers) if worker else range(20_000))


def own_collate(batch: list[Any]) -> dict[str, Any]:
    images, targets = default_collate(batch)
    return {"images": images, "targets": targets}


def at_best(name: str, path: str, dataset: Any, **options: Any) -> Row:
    """Stock gets its best worker count, and we get one worker for each core."""
    options |= {"batch_size": BATCH_SIZE, "shuffle": True, "persistent_workers": True}
    setting, peer = best_of(
        {
            f"{n} workers": lambda n=n: torch.utils.data.DataLoader(
                dataset, num_workers=n, **options
            )
            for n in (CORES, 2 * CORES)
        }
    )
    ours = ringloader.DataLoader(dataset, num_workers=CORES, cache=None, **options)
    return race(name, len(dataset), peer, ours, setting, path)


def hybrid(source: Path, scratch: Path) -> Iterator[Row]:
    ready = torch.rand(BATCH_SIZE, 3, 224, 224)
    samples = Made(40 * BATCH_SIZE, lambda i: (ready[i % BATCH_SIZE], i))
    yield at_best("ready-made 3x224x224 floats", "python", samples)

    folder = ImageFolder(linked(source, scratch / "originals"), TRAINING)

    def photograph(index: int) -> tuple[Any, int]:
        path, target = folder.samples[index]
        return TRAINING(Image.open(path).convert("RGB")), target

    yield at_best("custom image dataset", "hybrid", Made(len(folder), photograph))
    yield at_best("ImageFolder, custom collate_fn", "hybrid", folder, collate_fn=own_collate)


def overhead(source: Path, scratch: Path) -> Iterator[Row]:
    """Workloads with nothing to gain, under the same arguments for both."""
    row, words = torch.rand(2), ["".join(random.choices("abcdef ", k=200)) for _ in range(999)]
    workloads: dict[str, tuple[Any, dict[str, Any]]] = {
        "tiny tensors": (Made(10_000, lambda i: (row, i)), {"batch_size": 32}),
        "single ints": (Made(2_000, int), {"batch_size": None}),
        "strings": (Made(20_000, lambda i: words[i % 999]), {"batch_size": 64}),
        "large lists of dicts": (
            Made(40_000, lambda i: {"text": words[i % 999], "ids": [i] * 20}),
            {"batch_size": 1024, "collate_fn": list},
        ),
        "an IterableDataset": (Counting(), {"batch_size": 64}),
        "1 ms of waiting": (Made(256, lambda i: time.sleep(0.001) or i), {"batch_size": 8}),
        "a 6-batch epoch": (Made(600, lambda i: (row, i)), {"batch_size": 100}),
    }
    settings = {
        "no workers": {},
        f"{CORES} workers": {"num_workers": CORES},
        f"{CORES} persistent workers": {"num_workers": CORES, "persistent_workers": True},
    }
    for name, (dataset, options) in workloads.items():
        for setting, workers in settings.items():
            peer, ours = (
                cls(dataset, **options, **workers)
                for cls in (torch.utils.data.DataLoader, ringloader.DataLoader)
            )
            yield race(name, getattr(dataset, "length", 20_000), peer, ours, setting, "python")


def metering(source: Path, scratch: Path) -> Iterator[Row]:
    """What `stats()` costs, which is too little to see as the difference of two noisy epochs.

    So the meter runs alone, with a fetch that does nothing, and is set against a real batch.
    """

    class Idle(_iterator.LoaderIterator):
        def __init__(self, may_sample: bool) -> None:
            self._meter, self._may_sample, self._timer = (
                Meter(),
                may_sample,
                WorkTimer(),
            )

        def _deliver(self, weight: int) -> None:
            if weight:
                self._timer.begin()
                self._meter.add_work((*self._timer.end(), 0, 0, 0, 0), weight)

    class Unmetered(Idle):
        def __next__(self) -> None:
            return None if _iterator.is_profiling() else self._deliver(0)

    def step_seconds(iterator: Any) -> float:
        return min(timeit.repeat(iterator.__next__, number=127_000, repeat=5)) / 127_000

    row = torch.rand(2)
    tiny = Made(10_000, lambda i: (row, i))
    for name, loader, may_sample in [
        ("native, from memory", ringloader.DataLoader(Points(), 100, True, num_workers=2), True),
        ("python, no workers", ringloader.DataLoader(tiny, 32), True),
        (
            "python, workers",
            ringloader.DataLoader(tiny, 32, num_workers=2, persistent_workers=True),
            False,
        ),
    ]:
        epoch_seconds(loader)
        batch = 1e6 * epoch_seconds(loader, 1) / len(loader)
        cost = 1e6 * (step_seconds(Idle(may_sample)) - step_seconds(Unmetered(may_sample)))
        yield Row(f"stats(), {name}", "us/batch", batch, cost, batch / cost, "the whole batch")
