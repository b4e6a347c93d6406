"""Decodes image files for our datasets, and the members of a shard's sample by their endings."""

import contextlib
import io
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image
from torchvision.datasets import folder

from ringloader import _core
from ringloader._runtime.errors import describe_location, with_source
from .archives import RawSample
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


_IMAGES = frozenset({"jpg", "jpeg", "png", "webp", "ppm", "pgm", "pbm", "bmp", "tif", "tiff"})
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("cls", "cls2", "class", "index", "id"), int),
    **dict.fromkeys(("txt", "text"), bytes.decode),
    "json": json.loads,
    "npy": lambda contents: np.load(io.BytesIO(contents), allow_pickle=False),
}


def _decoded(sample: RawSample, name: str, transform: Transform) -> Any:
    value, kind = sample[name], name.rpartition(".")[2]

    def decode(decoder: Callable[[bytes], Any]) -> Any:
        try:
            return decoder(value)
        except Exception as error:
            raise with_source(error, f"{sample['__url__']} ({sample['__key__']}.{name})") from error

    if kind not in _IMAGES:
        return decode(_DECODERS[kind]) if kind in _DECODERS else value
    return decode(open_rgb) if transform is None else transform(decode(open_rgb))


def decode_sample(sample: RawSample, fields: Sequence[str] | None, transform: Transform) -> object:
    if fields is None:
        return {name: _decoded(sample, name, transform) for name in sample}
    values = []
    for choices in fields:
        name = next((name for name in choices.lower().split(";") if name in sample), None)
        if name is None:
            raise ValueError(
                f"{sample['__url__']} ({sample['__key__']}): it has no {choices}, "
                f"only {', '.join(list(sample)[2:])}"
            )
        values.append(_decoded(sample, name, transform))
    return tuple(values)
