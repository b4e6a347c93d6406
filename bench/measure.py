"""How everything is timed: side by side, in turns, against stock at its best."""

import gc
import operator
import os
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

CORES = len(os.sched_getaffinity(0))


@dataclass
class Row:
    name: str
    unit: str
    peer: float
    ours: float
    ratio: float
    """How many times better we are: ours over the peer's for a speed, the reverse for a cost."""
    peer_setting: str
    cache: str = "None"


def epoch_seconds(loader: Iterable[Any], at_least: float = 0.2) -> float:
    """The mean over as many whole epochs as fill `at_least` seconds, with an idle consumer."""
    if hasattr(loader, "epoch_seconds"):  # It runs in another process.
        return loader.epoch_seconds(at_least)
    start, epochs = time.perf_counter(), 0
    while epochs == 0 or time.perf_counter() - start < at_least:
        for _ in loader:
            pass
        epochs += 1
    return (time.perf_counter() - start) / epochs


def best_of(candidates: dict[str, Callable[[], Iterable[Any]]]) -> tuple[str, Iterable[Any]]:
    """Tries each setting after an epoch's warm-up, and returns the fastest with its loader."""
    seconds = {}
    for setting, make in candidates.items():
        loader = make()
        epoch_seconds(loader, 0)
        seconds[setting] = min(epoch_seconds(loader) for _ in range(2))
    best = min(seconds, key=seconds.__getitem__)
    return best, candidates[best]()


def race_all(
    name: str,
    samples: int,
    peers: dict[str, Iterable[Any]],
    ours: Any,
    rounds: int = 7,
    path: str | None = "native",
) -> list[Row]:
    """All take turns, so that a drift in the machine's speed hits all. Medians throughout."""
    loaders = [*peers.values(), ours]
    for loader in loaders:
        epoch_seconds(loader, 0)
    gc.freeze()  # A collection of torch's whole heap may keep falling in one loader's turn.
    *theirs, mine = zip(*([*map(epoch_seconds, loaders)] for _ in range(rounds)), strict=True)
    gc.unfreeze()
    if path is not None:
        require_path(ours, path)
    rows = []
    for setting, seconds in zip(peers, theirs, strict=True):
        speeds = (samples / statistics.median(column) for column in (seconds, mine))
        ratio = statistics.median(map(operator.truediv, seconds, mine))
        rows.append(Row(name, "samples/s", *speeds, ratio, setting))
    return rows


def race(
    name: str, samples: int, peer: Iterable[Any], ours: Any, peer_setting: str, path: str = "native"
) -> Row:
    return race_all(name, samples, {peer_setting: peer}, ours, path=path)[0]


def require_path(loader: Any, path: str = "native") -> None:
    """A native row has to have made every batch natively."""
    stats = loader.stats()
    ran = "hybrid" if stats.hybrid_images else "python"
    if stats.native_batches:
        ran = "native" if stats.native_batches >= stats.batches else "partly native"
    if ran != path:
        raise RuntimeError(
            f"this row is meant for the {path} path, but was {ran}:\n{loader.explain()}"
        )
