"""Speed, scaling and evenness on an image folder."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torchvision.datasets import ImageFolder

import ringloader
from inputs import BATCH_SIZE, TRAINING, VALIDATION, linked, subsampled
from measure import CORES, Row, best_of, race, require_path


def stock(dataset: Any, workers: int, **options: Any) -> Any:
    return torch.utils.data.DataLoader(
        dataset, BATCH_SIZE, shuffle=True, num_workers=workers, persistent_workers=True, **options
    )


def ours(dataset: Any, **options: Any) -> Any:
    options = {"shuffle": True, "num_workers": 10, "cache": None, **options}
    return ringloader.DataLoader(dataset, BATCH_SIZE, **options)


def stock_at_best(dataset: Any) -> tuple[str, Any]:
    counts = sorted({CORES, 2 * CORES, 10})
    return best_of({f"{n} workers": partial(stock, dataset, n) for n in counts})


def speed(source: Path, scratch: Path) -> Iterator[Row]:
    originals = linked(source, scratch / "originals")
    halved = linked(subsampled(source, scratch / "saved-again"), scratch / "4-2-0")
    for name, root, transform in [
        ("training chain", originals, TRAINING),
        ("validation chain", originals, VALIDATION),
        ("training chain, 4:2:0 files", halved, TRAINING),
    ]:
        dataset = ImageFolder(root, transform)
        setting, peer = stock_at_best(dataset)
        yield race(name, len(dataset), peer, ours(dataset), setting)


def scaling(source: Path, scratch: Path) -> Iterator[Row]:
    dataset = ImageFolder(linked(source, scratch / "originals"), TRAINING)
    one, two = (ours(dataset, num_threads=threads) for threads in (1, 2))
    yield race("two threads against one", len(dataset), one, two, "ringloader, 1 thread")


def _waits(loader: Any, epochs: int = 3) -> list[float]:
    waits = []
    for epoch in range(epochs + 1):
        before = time.perf_counter()
        for _ in loader:
            now = time.perf_counter()
            waits += [now - before] if epoch > 0 else []
            before = now
    return waits


def stalls(source: Path, scratch: Path) -> Iterator[Row]:
    dataset = ImageFolder(linked(source, scratch / "originals"), TRAINING)
    loader = ours(dataset)
    theirs, mine = (
        statistics.quantiles(waits, n=20)[-1] / statistics.mean(waits)
        for waits in (_waits(stock(dataset, 10)), _waits(loader))
    )
    require_path(loader)
    yield Row("95th-percentile wait", "mean waits", theirs, mine, theirs / mine, "10 workers")
