"""Which image files the core may decode."""

import sys

from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from torchvision.datasets import folder

from .. import _core, _dialect
from .._facts import Facts
from .._original import require_attributes, require_function
from .._program.pictures import Decoding

_PLUGINS = {
    _core.Format.jpeg: JpegImagePlugin.JpegImageFile,
    _core.Format.png: PngImagePlugin.PngImageFile,
    _core.Format.webp: WebPImagePlugin.WebPImageFile,
}


def plan_decoding(facts: Facts) -> Decoding:
    """Proves that `Image.open(path).convert("RGB")` is Pillow's own."""
    require_attributes(facts, Image, "open", "_decompression_bomb_check")
    require_function(facts, facts.attribute(folder, "pil_loader"), "folder.pil_loader")
    for plugin in _PLUGINS.values():
        require_attributes(facts, plugin, "_open", "load", "load_read", "convert")
        if isinstance(opener := facts.entry(Image.OPEN, plugin.format), tuple):
            require_function(facts, opener[0], f"Pillow's {plugin.format}._opener")
    facts.attribute(ImageFile, "LOAD_TRUNCATED_IMAGES")  # A worker_init_fn may set it.

    formats = set(_dialect.native_formats())
    text_limits = [facts.attribute(PngImagePlugin, f"MAX_TEXT_{n}") for n in ("CHUNK", "MEMORY")]
    if text_limits[0] < 1 << 20 or text_limits[1] < 64 << 20:
        formats.discard(_core.Format.png)
    limit = facts.attribute(Image, "MAX_IMAGE_PIXELS")
    most_pixels = sys.maxsize if limit is None else int(min(limit, sys.maxsize))
    return Decoding(most_pixels, frozenset(formats), folder.pil_loader)
