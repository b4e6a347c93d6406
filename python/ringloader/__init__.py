"""A drop-in PyTorch DataLoader: the same batches bit for bit, several times faster."""

from . import _libraries

_libraries.load_core()

from ._install import convert, install, uninstall  # noqa: E402
from ._loader import DataLoader  # noqa: E402

__all__ = ["DataLoader", "convert", "install", "uninstall"]
