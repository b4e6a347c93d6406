"""Which image files the core may decode, and who decodes the others."""

import functools
import sys
import warnings
from typing import Any

import torch
import torchvision
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from torchvision.datasets import folder

from .. import _core, _dialect
from .._facts import Facts
from .._original import require_attributes, require_function
from .._program.pictures import Decoding, Pixels, Setting, TensorDecoder
from .._program.values import Irregular
from .._storage.connection import error_of
from .._storage.opener import open_rgb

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


def _by_pillow(file: Any) -> Pixels:
    if isinstance(file, _core.Response) and file.problem is not None:
        raise error_of(file.problem)
    image = open_rgb(file.body()) if isinstance(file, _core.Response) else folder.pil_loader(file)
    return image.tobytes(), image.height, image.width, 3


def plan_decoding(facts: Facts) -> Decoding:
    """Proves that `Image.open(path).convert("RGB")` is Pillow's own."""
    require_attributes(facts, Image, "open", "_decompression_bomb_check")
    require_function(facts, facts.attribute(folder, "pil_loader"), "folder.pil_loader")
    for plugin in _PLUGINS.values():
        require_attributes(facts, plugin, "_open", "load", "load_read", "convert")
        if isinstance(opener := facts.entry(Image.OPEN, plugin.format), tuple):
            require_function(facts, opener[0], f"Pillow's {plugin.format}._opener")
    settings = tuple(
        Setting(*where, facts.attribute(*where), _DEFAULTS[where]) for where in _DEFAULTS
    )

    formats = set(_dialect.native_formats())
    if any(s.value < s.default for s in settings if s.module is PngImagePlugin):
        formats.discard(_core.Format.png)
    limit = facts.attribute(Image, "MAX_IMAGE_PIXELS")
    most_pixels = sys.maxsize if limit is None else int(min(limit, sys.maxsize))
    return Decoding(most_pixels, frozenset(formats), _by_pillow, settings=settings)


def _by_torchvision(mode: Any, channels: frozenset[int], path: Any) -> Pixels:
    image = torchvision.io.decode_image(str(path), mode)
    if image.dtype is not torch.uint8 or image.ndim != 3 or len(image) not in channels:
        raise Irregular
    return (
        image.expand(3, -1, -1).permute(1, 2, 0).numpy().tobytes(),
        image.shape[1],
        image.shape[2],
        len(image),
    )


@functools.cache
def _formats_of_torchvision() -> tuple[_core.Format, ...]:
    def decode(file: bytes) -> bytes:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            image = torchvision.io.decode_image(
                torch.frombuffer(bytearray(file), dtype=torch.uint8)
            )
        return bytes(image.permute(1, 2, 0).numpy().tobytes())

    return _dialect.formats_decoded_as(decode)


def plan_tensor_decoding(facts: Facts, decoder: TensorDecoder, takes: frozenset[int]) -> Decoding:
    """Of `decode_image`. A batch is irregular if that gives other channels than a chain `takes`."""
    require_attributes(facts, torchvision.io, "decode_image")
    require_attributes(facts, torchvision.io.image, "decode_image", "read_file")
    formats = frozenset(_formats_of_torchvision()) - {_core.Format.webp}
    channels = (1, 3) if decoder.mode is torchvision.io.ImageReadMode.RGB else tuple(takes)
    return Decoding(
        1 << 27,
        formats,
        functools.partial(_by_torchvision, decoder.mode, takes),
        channels,
        "torchvision",
    )
