"""ringloader, on the dataset that stock with Pillow gets."""

from collections.abc import Iterator
from typing import Any

import ringloader
from measure import require_path
from peers.adapters.stock import with_pillow
from peers.job import Epoch, Job


def build(job: Job, cache: str | None, threads: int) -> Epoch:
    loader = ringloader.DataLoader(
        with_pillow(job),
        job.batch_size,
        shuffle=job.training,
        num_workers=10,
        num_threads=threads,
        cache=cache,
        cache_bytes=4 << 30,
    )

    def epoch() -> Iterator[Any]:
        yield from loader
        require_path(loader)

    return epoch
