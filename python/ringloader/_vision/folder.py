"""torchvision's ImageFolder."""

import copy
import sys
from typing import Any

import torchvision
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from torchvision.datasets import folder

from .. import _core, _dialect
from .._cells import Cells
from .._columns import Column, Decoding, ImageFiles, Layout, Values
from .._facts import Facts, NotNative, name_of
from .._original import require_attributes, require_function, require_methods
from .chain import plan_chain

_PLUGINS = {
    _core.Format.jpeg: JpegImagePlugin.JpegImageFile,
    _core.Format.png: PngImagePlugin.PngImageFile,
    _core.Format.webp: WebPImagePlugin.WebPImageFile,
}


def plan_decoding(facts: Facts) -> Decoding:
    """Proves that `Image.open(path).convert("RGB")` is Pillow's own."""
    require_attributes(facts, Image, "open", "_decompression_bomb_check")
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


def is_image_folder(cls: type) -> bool:
    return cls in (folder.ImageFolder, folder.DatasetFolder, torchvision.datasets.ImageNet)


def plan_image_folder(facts: Facts, cells: Cells, dataset: Any) -> Layout:
    require_methods(facts, dataset, "__getitem__", "__getitems__")
    loader = facts.field(dataset, "loader")
    if getattr(loader, "__globals__", None) is not vars(folder) or (
        loader.__name__ not in ("default_loader", "pil_loader")
    ):
        raise NotNative(f"the dataset's loader is {name_of(loader)}, not Pillow")
    require_function(facts, loader, f"folder.{loader.__name__}")
    if facts.result(torchvision.get_image_backend) != "PIL":
        raise NotNative("torchvision's image backend is not Pillow")
    if (target_transform := facts.field(dataset, "target_transform")) is not None:
        raise NotNative(f"the target_transform {name_of(target_transform)} is Python code")

    decoding = plan_decoding(facts)
    chain = plan_chain(facts, facts.field(dataset, "transform"))
    samples = cells.add_pairs(facts.field(dataset, "samples"), f"{name_of(dataset)}.samples")
    template = copy.copy(dataset)

    def rebuild(data: list[Any]) -> object:
        twin = copy.copy(template)
        twin.samples = data[samples]
        return twin

    columns = [Column.of(ImageFiles(samples, chain, decoding)), Column.of(Values(samples))]
    return Layout(columns, rebuild, name_of(dataset))
