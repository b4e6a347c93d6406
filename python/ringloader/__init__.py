"""A drop-in PyTorch DataLoader: the same batches bit for bit, several times faster."""

import importlib
from types import ModuleType

from ringloader import _libraries

_libraries.load_core()

from ringloader._install import convert, install, uninstall  # noqa: E402
from ringloader._interleave import interleave  # noqa: E402
from ringloader._loader import DataLoader  # noqa: E402
from ringloader._ray.cluster import Ray  # noqa: E402

__all__ = ["DataLoader", "Ray", "convert", "install", "interleave", "uninstall"]


def __getattr__(name: str) -> ModuleType:
    """`ringloader.datasets` imports torchvision, so it waits until it is wanted."""
    if name != "datasets":
        raise AttributeError(f"module 'ringloader' has no attribute {name!r}")
    return importlib.import_module("ringloader.datasets")
