"""The cache modes, and files that are not in the page cache."""

import dataclasses
import itertools
import os
import resource
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchvision.datasets import ImageFolder

from images import ours, stock, stock_at_best
from inputs import TRAINING, VALIDATION, copied, linked
from measure import CORES, Row, best_of, epoch_seconds, race, race_all

own_room = itertools.count(4 << 30, 4096).__next__
"""A `cache_bytes` that no other loader has, so that none shares the cache."""


class FirstEpochs:
    """Every epoch starts with an empty cache, and has the same plan and ring."""

    def __init__(self, dataset: Any, **options: Any) -> None:
        self._loader = ours(dataset, **options)

    def __iter__(self) -> Iterator[Any]:
        self._loader.cache_bytes = own_room()
        return iter(self._loader)

    def stats(self) -> Any:
        return self._loader.stats()


class Cold:
    """Every epoch starts with its files dropped from the page cache."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def epoch_seconds(self, at_least: float) -> float:
        for path, _ in self._loader.dataset.samples:
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        start = time.perf_counter()
        for _ in self._loader:
            pass
        return time.perf_counter() - start

    def stats(self) -> Any:
        return self._loader.stats()


def caches(source: Path, scratch: Path) -> Iterator[Row]:
    root = copied(source, scratch / "distinct")
    for name, transform, modes in [
        ("training chain", TRAINING, ("index", "pixels", "auto")),
        ("validation chain", VALIDATION, ("pixels",)),
    ]:
        dataset = ImageFolder(root, transform)
        setting, peer = stock_at_best(dataset)
        for mode in modes:
            loader = ours(dataset, cache=mode, cache_bytes=own_room())
            epoch_seconds(loader, 0)  # "auto" keeps the pixels in its second epoch.
            row = race(f"{name}, later epochs", len(dataset), peer, loader, setting)
            yield dataclasses.replace(row, cache=mode)
            files = sum(os.path.getsize(path) for path, _ in dataset.samples) / 1e6
            held = loader.stats().cache_bytes / 1e6
            yield Row(f"{name}, size", "MB", files, held, files / held, "the files", mode)


def filling(source: Path, scratch: Path) -> Iterator[Row]:
    """The index costs less than the machine's speed drifts, so it gets many rounds."""
    dataset = ImageFolder(copied(source, scratch / "distinct"), TRAINING)
    for mode in ("index", "pixels"):
        without, fresh = (FirstEpochs(dataset, cache=c) for c in (None, mode))
        peers, rounds = {"ringloader, cache=None": without}, 31 if mode == "index" else 3
        (row,) = race_all("first epoch", len(dataset), peers, fresh, rounds)
        yield dataclasses.replace(row, cache=mode)


def cold(source: Path, scratch: Path) -> Iterator[Row]:
    copies = shutil.copytree(linked(source, scratch / "originals"), scratch / "copies")
    os.sync()
    dataset = ImageFolder(copies, TRAINING)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    Cold(ours(dataset)).epoch_seconds(0)
    if resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before < len(dataset):
        print("The files stay in memory, so the rows for cold files need a TMPDIR on a disk.")
        return
    counts = sorted({CORES, 2 * CORES, 4 * CORES, 16})
    setting, peer = best_of({f"{n} workers": lambda n=n: Cold(stock(dataset, n)) for n in counts})
    yield race("cold files", len(dataset), peer, Cold(ours(dataset)), setting)
    warm = ours(ImageFolder(scratch / "originals", TRAINING))
    yield race("cold files against warm", len(dataset), warm, Cold(ours(dataset)), "ringloader")
    shutil.rmtree(copies)
