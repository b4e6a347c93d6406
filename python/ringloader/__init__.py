"""A drop-in PyTorch DataLoader: the same batches bit for bit, several times faster."""

import importlib
from typing import Any

from ringloader import _libraries

_libraries.load_core()

from ringloader._check.comparison import check  # noqa: E402
from ringloader._install import convert, install, load_state_dict, state_dict, uninstall  # noqa: E402
from ringloader._interleave import interleave  # noqa: E402
from ringloader._loader import DataLoader  # noqa: E402
from ringloader._ray.cluster import Ray  # noqa: E402

__all__ = [
    "DataLoader",
    "Ray",
    "check",
    "convert",
    "install",
    "interleave",
    "load_state_dict",
    "state_dict",
    "uninstall",
]


def __getattr__(name: str) -> Any:
    """These two take long to import, so they wait until they are wanted."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("ringloader")
    if name == "datasets":
        return importlib.import_module("ringloader.datasets")
    raise AttributeError(f"module 'ringloader' has no attribute {name!r}")
