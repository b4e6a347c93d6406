"""The patches of functions that only open a file as RGB: torchvision's `pil_loader`, and ours.

Pillow's Python takes a sixth of a sample's time to parse a JPEG's metadata. Here that waits until
someone asks for the image's `info`.
"""

import functools
import io
from collections.abc import Callable, Iterator
from typing import Any

from PIL import Image
from torchvision.datasets import folder

from ringloader import _core
from ringloader._compat import pillow
from ringloader._plan.guards import Guards
from ringloader._plan.vision.decoding import plan_decoding
from ringloader._runtime.reports import DECODED
from ringloader._storage import opener
from .core import Core
from .files import contents_at, open_deferred, parsed
from .patches import Patch, standing_in
from .workspace import UNPARSED, here


@functools.cache
def _added_by_loading_webp() -> dict[Any, object]:
    """To the info of any that is not animated."""
    workspace, here.workspace = here.workspace, None
    try:
        Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "WEBP")
        early = set((image := parsed(file.getvalue())).info)
        image.load()
        return {key: value for key, value in image.info.items() if key not in early}
    finally:
        here.workspace = workspace


class _Info:
    """It is asked only for an image that has no `info` of its own."""

    def __get__(self, image: Any, cls: type) -> object:
        if (contents := getattr(image, "__dict__", {}).get(UNPARSED)) is None:
            raise AttributeError(f"{cls.__name__!r} object has no attribute 'info'")
        later = _added_by_loading_webp() if contents.startswith(b"RIFF") else {}
        info = vars(image).setdefault("info", parsed(contents).info | later)
        vars(image).pop(UNPARSED, None)
        return info


_INFO = _Info()
_proved: list[object] = []


def _skipped() -> list[object]:
    """The user may yet replace them."""
    openers = Image.OPEN.get("JPEG"), Image.OPEN.get("WEBP"), Image.DECODERS.get("jpeg")
    return [Image.open, Image.Image.convert, *openers]


def _as_rgb(contents: object) -> Image.Image | None:
    if (workspace := here.workspace) is None or type(contents) is not bytes:
        return None
    # Pillow may warn of a JPEG's Exif data, and opens one with several pictures as another type.
    is_plain = contents.startswith(b"RIFF") or _core.is_jpeg_without_tiff(contents)
    opened = open_deferred(contents, workspace) if is_plain and _skipped() == _proved else None
    if opened is None:
        return None
    width, height = opened[0].size
    if Image.MAX_IMAGE_PIXELS is not None and width * height > Image.MAX_IMAGE_PIXELS:
        return None
    workspace.tally[DECODED] += 1
    image = pillow.image_of(Core("RGB", opened[0]))
    del image.info
    vars(image)[UNPARSED] = contents
    return image


@standing_in
def _pil_loader(original: Callable[[Any], object], path: Any) -> object:
    is_likely = type(path) is str and path.lower().endswith((".jpg", ".jpeg", ".webp"))
    workspace = here.workspace if is_likely else None
    if workspace is None or (image := _as_rgb(contents_at(path, workspace))) is None:
        return original(path)
    workspace.note_path(path)
    return image


@standing_in
def _open_rgb(original: Callable[[bytes], object], contents: bytes) -> object:
    image = _as_rgb(contents)
    return original(contents) if image is None else image


def patches(guards: Guards) -> Iterator[Patch]:
    plan_decoding(guards)  # It proves that the user has patched no part of them.
    _proved[:] = _skipped()
    yield Patch(Image.Image, "info", lambda _: _INFO, lasts=True)
    yield Patch(folder, "pil_loader", _pil_loader)
    yield Patch(opener, "open_rgb", _open_rgb)
