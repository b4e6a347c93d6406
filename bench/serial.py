"""The time per sample that more cores cannot shorten, and how many cores it allows."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchvision.datasets import ImageFolder

from images import ours
from inputs import TRAINING, linked
from measure import Row, require_path
from ringloader import _core
from ringloader._engine import engine_of


def _epoch(loader: Any) -> tuple[float, float, float]:
    """Seconds of the consumer's thread, under the schedule's lock, and of all threads."""
    meter = engine_of(loader).meter
    before = time.thread_time(), meter.locked_seconds, time.process_time()
    for _ in loader:
        pass
    after = time.thread_time(), meter.locked_seconds, time.process_time()
    return after[0] - before[0], after[1] - before[1], after[2] - before[2]


def serial(source: Path, scratch: Path) -> Iterator[Row]:
    """The ratio is the number of cores. The two serial parts overlap, but are added up."""
    dataset = ImageFolder(linked(source, scratch / "originals"), TRAINING)
    _core.time_locks(True)
    for mode in (None, "index", "pixels"):
        loader = ours(dataset, cache=mode, cache_bytes=4 << 30)
        epochs = [_epoch(loader) for _ in range(8)][1:]
        require_path(loader)
        consumer, locked, total = (
            1e6 * statistics.median(seconds) / len(dataset) for seconds in zip(*epochs, strict=True)
        )
        parts = f"all threads; serial: consumer {consumer:.2f}, lock {locked:.2f}"
        alone = consumer + locked
        yield Row("serial time", "µs/sample", total, alone, total / alone, parts, str(mode))
    _core.time_locks(False)
