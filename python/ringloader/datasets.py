"""Datasets on S3, HTTP or a disk. They are ordinary ones, and work under torch's loader too."""

try:
    import torchvision  # noqa: F401
except ImportError as error:
    raise ImportError('ringloader.datasets needs pip install "ringloader[vision]"') from error

from ringloader._storage.images import ImageFolder, ImageList
from ringloader._storage.shards import TarShards
from ringloader._storage.storage import Storage

__all__ = ["ImageFolder", "ImageList", "Storage", "TarShards"]
