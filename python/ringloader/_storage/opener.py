"""Opens image files for our datasets, on a disk or at a URL."""

import contextlib
import io
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from PIL import Image
from torchvision.datasets import folder

from ringloader import _core
from ringloader._runtime.errors import describe_location, with_source
from .connection import is_url
from .storage import Storage

Transform = Callable[[Any], Any] | None


class _Contents(io.BytesIO):
    def __repr__(self) -> str:
        return "in these bytes"  # Pillow quotes this.


def open_rgb(contents: bytes) -> Image.Image:
    return Image.open(_Contents(contents)).convert("RGB")


class _Thread(threading.local):
    started: dict[tuple[Storage, str], _core.Download] | None = None


_this_thread = _Thread()


class Opener:
    """torchvision's `pil_loader`, for URLs too."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def __call__(self, path: Any) -> Image.Image:
        if not is_url(path):
            return folder.pil_loader(path)  # type: ignore[no-any-return]
        try:
            return open_rgb(self.read(path))
        except Exception as error:
            raise with_source(error, describe_location(path)) from error

    def read(self, url: str) -> bytes:
        """Its errors do not name the URL."""
        connection = self.storage._connection_for(url)
        download = (_this_thread.started or {}).pop((self.storage, url), None)
        return connection.finish(download or connection.start(url), None).body()

    @contextlib.contextmanager
    def expecting(self, paths: Iterable[Any]) -> Iterator[None]:
        """Starts them all, for this thread to read one by one."""
        storage, outer = self.storage, _this_thread.started
        _this_thread.started = {
            (storage, url): storage._connection_for(url).start(url)
            for url in dict.fromkeys(filter(is_url, paths))
        }
        try:
            yield
        finally:
            _this_thread.started = outer
