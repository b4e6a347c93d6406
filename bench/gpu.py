"""Copies to a GPU. Without one, there are no rows."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import TensorDataset

import ringloader
from inputs import BATCH_SIZE
from measure import CORES, Row, race


def _gigabytes_a_second(batch: torch.Tensor) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(20):
        batch.to("cuda", non_blocking=True)
    torch.cuda.synchronize()
    return 20e-9 * batch.nbytes / (time.perf_counter() - start)


class OnGpu:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[torch.Tensor]:
        for (batch,) in self._loader:
            yield batch.to("cuda", non_blocking=True)
        torch.cuda.synchronize()

    def stats(self) -> Any:
        return self._loader.stats()


def gpu(source: Path, scratch: Path) -> Iterator[Row]:
    if not torch.cuda.is_available():
        return
    dataset = TensorDataset(torch.rand(20 * BATCH_SIZE, 3, 224, 224))
    workers = min(CORES, 8)
    options = {"batch_size": BATCH_SIZE, "num_workers": workers, "persistent_workers": True}
    stock = torch.utils.data.DataLoader(dataset, pin_memory=True, **options)
    pinned = ringloader.DataLoader(dataset, pin_memory=True, **options)
    batches = [next(iter(loader))[0] for loader in (stock, pinned)]
    if "in place:" not in str(pinned.explain()):
        raise RuntimeError(f"these rows are meant for pinned slots, but ran as\n{pinned.explain()}")

    rounds = [[*map(_gigabytes_a_second, batches)] for _ in range(7)]
    theirs, mine = map(statistics.median, zip(*rounds, strict=True))
    yield Row("copying one pinned batch", "GB/s", theirs, mine, mine / theirs, "torch's allocator")
    moving = ringloader.DataLoader(dataset, device="cuda", **options)
    for name, ours in [("pin_memory=True, to the GPU", pinned), ('device="cuda"', moving)]:
        yield race(name, len(dataset), OnGpu(stock), OnGpu(ours), f"{workers} workers")
