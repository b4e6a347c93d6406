"""Which image files the core may decode, and who decodes the others."""

import functools
import sys
import warnings
from typing import Any, cast

import torch
import torchvision
from PIL import (
    Image,
    ImageFile,
    ImageOps,
    JpegImagePlugin,
    MpoImagePlugin,
    PngImagePlugin,
    WebPImagePlugin,
)
from torchvision.datasets import folder

from ringloader import _core
from ringloader._compat import library_probes, orientation
from ringloader._compat.fallbacks import NotNative
from ringloader._compat.vision import READ_HEADER, SIZE_CHECK, Pillow
from ringloader._plan.guards import MISSING, Guards
from ringloader._plan.patch_detection import require_attributes, require_function
from ringloader._plan.program.images import Decoding, ImageFields, Pixels, Setting, Turn
from ringloader._plan.program.values import NotBatchable
from ringloader._runtime.errors import FilePath
from ringloader._storage.connection import error_of
from ringloader._storage.opener import Opener, open_rgb
from ringloader._storage.storage import Storage

_PLUGINS = {
    _core.Format.jpeg: JpegImagePlugin.JpegImageFile,
    _core.Format.png: PngImagePlugin.PngImageFile,
    _core.Format.webp: WebPImagePlugin.WebPImageFile,
}
_DEFAULTS = {
    (ImageFile, "LOAD_TRUNCATED_IMAGES"): False,
    (Image, "MAX_IMAGE_PIXELS"): (1 << 30) // 12,
    (PngImagePlugin, "MAX_TEXT_CHUNK"): 1 << 20,
    (PngImagePlugin, "MAX_TEXT_MEMORY"): 64 << 20,
}


def _by_pillow(turn: Turn, file: Any) -> Pixels:
    if isinstance(file, _core.Response):
        if file.problem is not None:
            raise error_of(file.problem)
        image = open_rgb(file.body())
    elif type(file) is memoryview:  # A member of a shard.
        image = open_rgb(bytes(file))
    elif turn is Turn.AS_OPENED:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened).convert("RGB")
    else:
        image = folder.pil_loader(file)
    if turn is Turn.AS_CONVERTED:
        image = ImageOps.exif_transpose(image)
    return image.tobytes(), image.height, image.width, 3


def plan_decoding(guards: Guards, turn: Turn = Turn.NEVER) -> Decoding:
    """Proves that `Image.open(path).convert("RGB")` is Pillow's own."""
    Pillow.require()
    require_attributes(guards, Image, "open", SIZE_CHECK)
    require_function(guards, guards.attribute(folder, "pil_loader"), "folder.pil_loader")
    for plugin in _PLUGINS.values():
        require_attributes(guards, plugin, READ_HEADER, "load", "load_read", "convert")
        if isinstance(opener := guards.entry(Image.OPEN, plugin.format), tuple):
            require_function(guards, opener[0], f"Pillow's {plugin.format}.<opener>")
    require_attributes(guards, MpoImagePlugin.MpoImageFile, "adopt", "load", "load_read", "convert")
    turning = None
    if turn is not Turn.NEVER:
        require_attributes(guards, Image.Image, "getexif", "copy")
        require_attributes(guards, Image.Exif, "load", "tobytes", "get_ifd", "__getitem__")
        turning = orientation.Pillow_orientation.require()
    settings = tuple(Setting(*at, guards.attribute(*at), _DEFAULTS[at]) for at in _DEFAULTS)

    formats = set(library_probes.native_formats())
    if any(s.value < s.default for s in settings if s.module is PngImagePlugin):
        formats.discard(_core.Format.png)
    limit = guards.attribute(Image, "MAX_IMAGE_PIXELS")
    most_pixels = sys.maxsize if limit is None else int(min(limit, sys.maxsize))
    fallback = functools.partial(_by_pillow, turn)
    return Decoding(most_pixels, frozenset(formats), fallback, settings=settings, turning=turning)


def _by_torchvision(mode: object, turns: bool, channels: frozenset[int], path: FilePath) -> Pixels:
    image = torchvision.io.decode_image(str(path), mode, turns)
    if image.dtype is not torch.uint8 or image.ndim != 3 or len(image) not in channels:
        raise NotBatchable
    count, height, width = image.shape
    return image.expand(3, -1, -1).permute(1, 2, 0).numpy().tobytes(), height, width, count


@functools.cache
def _formats_of_torchvision() -> tuple[_core.Format, ...]:
    def decode(file: bytes) -> bytes:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            contents = torch.frombuffer(bytearray(file), dtype=torch.uint8)
            image = torchvision.io.decode_image(contents)
        return bytes(image.permute(1, 2, 0).numpy().tobytes())

    return library_probes.formats_decoded_as(decode)


def decoding_of(guards: Guards, images: ImageFields) -> Decoding:
    """If `decode_image` gives other channels than a chain takes, torchvision makes the batch."""
    if (decoder := images.decoder) is None:
        return plan_decoding(guards, images.turn)
    takes = images.takes
    require_attributes(guards, torchvision.io, "decode_image")
    require_attributes(guards, torchvision.io.image, "decode_image", "read_file")
    formats = frozenset(_formats_of_torchvision()) - {_core.Format.webp}
    channels = (1, 3) if decoder.mode is torchvision.io.ImageReadMode.RGB else tuple(takes)
    turning = None if images.turn is Turn.NEVER else orientation.torchvision_orientation.require()
    fallback = functools.partial(_by_torchvision, decoder.mode, turning is not None, takes)
    return Decoding(1 << 27, formats, fallback, channels, "torchvision", turning=turning)


_OPENER_METHODS = {name: vars(Opener)[name] for name in ("__call__", "read")}


def storage_of(guards: Guards, opener: Opener) -> Storage:
    """Raises NotNative unless the opener is as it was written."""
    for name, method in _OPENER_METHODS.items():
        if guards.attribute(Opener, name) is not method or guards.own(opener, name) is not MISSING:
            raise NotNative(f"the loader's {name} has been replaced")
    return cast(Storage, guards.field(opener, "storage"))
