"""The rows of the table, and the settings that each is tried with."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from measure import CORES
from peers.environments import DALI, FFCV, SPDL, TURBOLOADER, Environment


@dataclass(frozen=True)
class Peer:
    name: str
    adapter: str
    package: str
    reads: str
    settings: list[dict[str, Any]]
    """Arguments of the adapter's `build`, of which the fastest is kept."""
    options: dict[str, Any] = field(default_factory=dict)
    """Its other arguments."""
    environment: Environment | None = None
    conversion: dict[str, Any] | None = None
    """Arguments of the adapter's `convert`, or None if the peer reads the folder itself."""


def _grid(**choices: list[Any]) -> list[dict[str, Any]]:
    combinations = itertools.product(*map(dict.fromkeys, choices.values()))
    return [dict(zip(choices, values, strict=True)) for values in combinations]


def _stock(name: str, **options: Any) -> Peer:
    return Peer(name, "stock", "torchvision", _FILES, _grid(workers=[*_THREADS, 10]), options)


def _ffcv(name: str, reads: str, **conversion: Any) -> Peer:
    settings = _grid(workers=[max(CORES // 2, 1), CORES])  # Numba allows no more than the cores.
    return Peer(f"FFCV, {name}", "ffcv", "ffcv", reads, settings, {}, FFCV, conversion)


def _turboloader(name: str, reads: str, stored_size: int | None = None, **options: Any) -> Peer:
    # Its thread pool has no setting. pin_memory recycles buffers, and for a .tbl needs a GPU.
    pinned = [False] if stored_size else [False, True]
    return Peer(
        f"TurboLoader, {name}",
        "turboloader",
        "turboloader",
        reads,
        _grid(prefetch_batches=[2, 4], pin_memory=pinned),
        {"suffix": ".tbl" if stored_size else ".tar", **options},
        TURBOLOADER,
        {"stored_size": stored_size},
    )


def _ringloader(cache: str | None, reads: str) -> Peer:
    name, settings = f"ringloader, cache={cache!r}", _grid(threads=[CORES])
    return Peer(name, "ringloader", "ringloader", reads, settings, {"cache": cache})


_FILES = "the files, at full resolution"
_TAR = "a tar of the files; decodes large ones at reduced size"
_THREADS = [CORES, 2 * CORES]

BASELINE = _stock("stock, Pillow")
PEERS = [
    BASELINE,
    _stock("stock, v2 on uint8 tensors", tensors=True),
    Peer(
        "DALI, CPU",
        "dali",
        "nvidia-dali-cuda120",
        _FILES,
        _grid(threads=_THREADS, prefetch=[2, 4]),
        environment=DALI,
    ),
    Peer(
        "SPDL",
        "spdl",
        "spdl",
        _FILES,
        _grid(threads=_THREADS, task=["image", "batch"]),
        environment=SPDL,
    ),
    _ffcv("JPEG", ".beton: encoded again at quality 90, full resolution", write_mode="jpg"),
    _ffcv(
        "ImageNet recipe",
        ".beton: at most 500 px, half raw and half JPEG of quality 90",
        write_mode="proportion",
        compress_probability=0.5,
        max_resolution=500,
    ),
    _ffcv("raw", ".beton: raw pixels, full resolution", write_mode="raw"),
    _turboloader("tar", _TAR),
    _turboloader("tar, antialias", _TAR, antialias=True),
    _turboloader("raw", ".tbl: raw pixels, resized to 256 x 256", stored_size=256),
    _ringloader(None, _FILES),
    _ringloader("index", f"{_FILES}, with an index from the first epoch"),
    _ringloader("pixels", "raw pixels kept from the first epoch, full resolution"),
]
