"""The time per sample that more cores cannot shorten, and how many cores it allows.

Two things are serial: what the threads do under the schedule's lock, and the consumer's thread.
"""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from torchvision import transforms
from torchvision.datasets import ImageFolder

from caches import own_room
from images import ours
from inputs import EPOCH_FILES, TRAINING, copied
from measure import Row, require_path
from ringloader import _core
from ringloader._base_loader import engine_of


class Microseconds(NamedTuple):
    consumer: float
    locked: float
    total: float


def _per_sample(loader: Any, epochs: int) -> Microseconds:
    meter = engine_of(loader).meter
    rounds = []
    for _ in range(epochs + 1):
        before = time.thread_time(), meter.locked_seconds, time.process_time()
        for _ in loader:
            pass
        after = time.thread_time(), meter.locked_seconds, time.process_time()
        rounds.append([end - start for start, end in zip(before, after, strict=True)])
    require_path(loader)
    columns = zip(*rounds[1:], strict=True)
    return Microseconds(*(1e6 * statistics.median(c) / len(loader.dataset) for c in columns))


def _busy_consumer(source: Path, scratch: Path) -> float:
    """Where it is the limit, it never sleeps and its caches are warm. Thumbnails bring that on."""
    (folder := scratch / "thumbnail" / "0").mkdir(parents=True)
    ImageFolder(source)[0][0].resize((16, 12)).save(folder / "0.jpg")
    chain = transforms.Compose([transforms.RandomResizedCrop(4), *TRAINING.transforms[1:]])
    dataset = ImageFolder(copied(folder.parent, scratch / "thumbnails", 10 * EPOCH_FILES), chain)
    return _per_sample(ours(dataset, cache="pixels", num_threads=1), 15).consumer


def serial(source: Path, scratch: Path) -> Iterator[Row]:
    """The ratio is the number of cores. The two parts overlap, so the longer one is the limit."""
    dataset = ImageFolder(copied(source, scratch / "distinct"), TRAINING)
    busy = _busy_consumer(source, scratch)
    _core.time_locks(True)
    for mode in (None, "index", "pixels"):
        idle, locked, total = _per_sample(ours(dataset, cache=mode, cache_bytes=own_room()), 7)
        parts = f"all threads; lock {locked:.2f}, consumer {busy:.2f} (woken from sleep {idle:.2f})"
        alone = max(busy, locked)
        yield Row("serial time", "µs/sample", total, alone, total / alone, parts, str(mode))
    _core.time_locks(False)
