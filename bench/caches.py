"""The cache modes, and files that are not in the page cache."""

import dataclasses
import itertools
import os
import resource
import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchvision.datasets import ImageFolder

from images import ours, stock, stock_at_best
from inputs import TRAINING, VALIDATION, copied, linked
from measure import CORES, Row, best_of, epoch_seconds, race, race_all, require_path

FILLING_EPOCHS = 6  # "auto" spreads the filling over several.
own_room = itertools.count(4 << 30, 4096).__next__
"""A `cache_bytes` that no other loader has, so that none shares the cache."""


class FirstEpochs:
    """Every epoch starts with an empty cache, and a ring that has no memory yet."""

    def __init__(self, dataset: Any, **options: Any) -> None:
        self._loader = ours(dataset, **options)

    def epoch_seconds(self, at_least: float) -> float:
        self._loader.cache_bytes = own_room()
        self._loader.explain()  # It frees the last cache.
        return epoch_seconds(self._loader, 0)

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
            for _ in range(FILLING_EPOCHS):
                epoch_seconds(loader, 0)
            row = race(f"{name}, later epochs", len(dataset), peer, loader, setting)
            yield dataclasses.replace(row, cache=mode)
            files = sum(os.path.getsize(path) for path, _ in dataset.samples) / 1e6
            held = loader.stats().cache_bytes / 1e6
            yield Row(f"{name}, size", "MB", files, held, files / held, "the files", mode)


def second_run(source: Path, scratch: Path) -> Iterator[Row]:
    """Each epoch reads the index from the disk into an empty cache."""
    dataset = ImageFolder(copied(source, scratch / "distinct"), TRAINING)
    setting, peer = stock_at_best(dataset)
    loader = FirstEpochs(dataset, cache="index", index_dir=scratch / "index")
    row = race("training chain, first epoch of a second run", len(dataset), peer, loader, setting)
    yield dataclasses.replace(row, cache="index")


def default_epochs(name: str, dataset: Any, runs: int = 5) -> Iterator[Row]:
    """Each epoch of a new default cache, between two without a cache."""
    without, loader = ours(dataset), ours(dataset, cache="auto")
    for each in (without, loader):
        epoch_seconds(each, 0)
    pairs: list[list[tuple[float, float]]] = [[] for _ in range(FILLING_EPOCHS)]
    first = FirstEpochs(dataset)  # It too has to fill the new pages of its ring.
    for _ in range(runs):
        loader.cache_bytes = own_room()
        loader.explain()  # It frees the last cache.
        before, mine, after = (epoch_seconds(each, 0) for each in (first, loader, first))
        pairs[0].append(((before + after) / 2, mine))
        after = epoch_seconds(without, 0)
        for epoch in pairs[1:]:
            before, mine, after = after, epoch_seconds(loader, 0), epoch_seconds(without, 0)
            epoch.append(((before + after) / 2, mine))
    require_path(loader)
    for number, epoch in enumerate(pairs, 1):
        speeds = (len(dataset) / statistics.median(column) for column in zip(*epoch, strict=True))
        ratio = statistics.median(theirs / mine for theirs, mine in epoch)
        yield Row(f"{name}, epoch {number}", "samples/s", *speeds, ratio, "cache=None", "auto")


def filling(source: Path, scratch: Path) -> Iterator[Row]:
    dataset = ImageFolder(copied(source, scratch / "distinct"), TRAINING)
    yield from default_epochs("training chain", dataset)
    without, fresh = (FirstEpochs(dataset, cache=mode) for mode in (None, "pixels"))
    (row,) = race_all("first epoch", len(dataset), {"cache=None": without}, fresh, 3)
    yield dataclasses.replace(row, cache="pixels")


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
