"""Peak proportional set size (PSS) of a process that loads, together with its workers."""

import contextlib
import multiprocessing
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from torchvision.datasets import ImageFolder

from images import ours, stock
from inputs import EPOCH_FILES, TRAINING, linked
from measure import CORES, Row, require_path


def _large_array() -> Any:
    return np.ones((1_000_000, 1_000), np.float32)


def _over(make: Callable[[], Any], workers: int | None) -> Any:
    return ours(make()) if workers is None else stock(make(), workers)


def _load(
    make: Callable[[], Any], path: str | None, epochs: int, pause: float, current_epoch: Any
) -> None:
    loader = make()
    for epoch in range(epochs):
        current_epoch.value = epoch
        for number, _ in enumerate(loader):
            time.sleep(pause if number == 3 else 0)
    current_epoch.value = -1
    if path is not None:
        require_path(loader, path)


def _peaks(make: Callable[[], Any], workers: int | None, epochs: int) -> list[float]:
    """Of a dataset under stock with that many workers, or on the native path."""
    return peaks_of(partial(_over, make, workers), None if workers else "native", epochs)


def _pss(processes: list[psutil.Process]) -> float:
    return sum(process.memory_full_info().pss for process in processes)


def _with_all_shared_memory(before: int, processes: list[psutil.Process]) -> float:
    """A batch that waits in stock's queue is mapped by no process, so no PSS has it."""
    texts = (Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in processes)
    sizes = re.findall(r"Pss_(?:Anon|File): *(\d+)", "".join(texts))
    return 1024 * sum(map(int, sizes)) + psutil.virtual_memory().shared - before


def peaks_of(
    make: Callable[[], Any], path: str | None, epochs: int, pause: float = 0
) -> list[float]:
    """In MB, for each epoch of a loader, sampled every 50 ms in a fresh process.

    With a `pause` in each epoch, in seconds, the queues fill as they do behind a model.
    """
    measure = partial(_with_all_shared_memory, psutil.virtual_memory().shared) if pause else _pss
    context = multiprocessing.get_context("spawn")
    current_epoch = context.Value("i", -1)
    child = context.Process(target=_start, args=(make, path, epochs, pause, current_epoch))
    child.start()
    peaks = [0.0] * epochs
    while child.is_alive():
        with contextlib.suppress(psutil.Error, OSError):
            top = psutil.Process(child.pid)
            if (epoch := current_epoch.value) >= 0:
                used = measure([top, *top.children(recursive=True)])
                peaks[epoch] = max(peaks[epoch], used / 1e6)
        time.sleep(0.05)
    if child.exitcode != 0:
        raise RuntimeError(f"the measured process ended with status {child.exitcode}")
    return peaks


def _start(*arguments: Any) -> None:
    multiprocessing.set_start_method("fork", force=True)  # Forked workers share the most memory.
    _load(*arguments)


def memory(source: Path, scratch: Path) -> Iterator[Row]:
    folder = partial(ImageFolder, linked(source, scratch / "originals"), TRAINING)
    mine = _peaks(folder, None, 20)
    for workers in (CORES, 10):
        theirs = max(_peaks(folder, workers, 2))
        yield Row("peak memory", "MB", theirs, max(mine), theirs / max(mine), f"{workers} workers")
    yield Row("peak memory, epoch 20", "MB", mine[1], mine[-1], mine[1] / mine[-1], "our epoch 2")
    tenfold = linked(source, scratch / "tenfold", 10 * EPOCH_FILES)
    larger = _peaks(partial(ImageFolder, tenfold, TRAINING), None, 1)[0]
    yield Row("peak memory, 10x the files", "MB", mine[1], larger, mine[1] / larger, "our epoch 2")


def large_array(source: Path, scratch: Path) -> Iterator[Row]:
    theirs, mine = (max(_peaks(_large_array, workers, 2)) for workers in (CORES, None))
    yield Row("peak memory, a 4 GB array", "MB", theirs, mine, theirs / mine, f"{CORES} workers")
