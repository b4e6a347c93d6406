"""Compares each kind of step with the installed libraries, once in a process."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from ringloader import _core
from ringloader._compat import library_probes
from ringloader._compat.fallbacks import note_fallback
from ringloader._runtime.reports import IMAGES
from .patches import Patch, patches
from .workspace import Workspace, here

Example = Callable[[Image.Image], object]
CALLED: dict[Any, str] = {
    Image: "open new merge blend fromarray frombuffer frombytes",
    Image.Image: "load save tobytes copy convert crop paste split point histogram resize reduce "
    "thumbnail transpose filter transform getexif putpalette getpalette",
    ImageOps: "exif_transpose expand equalize",
    ImageEnhance.Color: "__init__ enhance",
}
"""By the examples."""
_WARP = (0.9, 0.3, -4.2, -0.2, 1.1, 3.7, 0.002, -0.001)


def _thumbnail(image: Image.Image) -> Image.Image:
    (small := image.copy()).thumbnail((9, 9))
    return small


def _with_a_palette(image: Image.Image) -> object:
    (mask := Image.fromarray(np.asarray(image)[..., 0])).putpalette([*range(255, -1, -1)] * 3)
    mask.save(file := io.BytesIO(), "PNG")
    mask = Image.open(file).resize((80, 70)).transpose(Image.Transpose.ROTATE_90).rotate(9)
    mask = ImageOps.expand(mask.crop((-2, 3, 70, 70)), 2, 7)
    return mask.convert("RGB"), np.array(mask.getpalette()), mask.convert("RGBA")


def basics(image: Image.Image) -> object:
    changed = image.crop((-3, 2, 70, 61)).convert("RGB")
    changed.load()[1, 1] = 9  # type: ignore[index]
    return changed, ImageOps.exif_transpose(image), ImageOps.expand(image, 2, 7), image.split()


STEPS: dict[str, Example] = {
    "resize": lambda image: [
        *(image.resize((23, 80), kind) for kind in range(6)),
        *(image.resize((50, 17), kind, (1.5, 2, 60.25, 64)) for kind in (0, 3)),
    ],
    "reduce": lambda image: (image.reduce((3, 4)), _thumbnail(image)),
    "transpose": lambda image: [*map(image.transpose, Image.Transpose)],
    "convert": lambda image: image.convert("L").convert("RGB"),
    "hsv": lambda image: Image.merge("HSV", image.convert("HSV").split()).convert("RGB"),
    "point": lambda image: ImageOps.equalize(image),
    "blend": lambda image: [ImageEnhance.Color(image).enhance(f) for f in (0.1, 0.3, 0.7, 1.7)],
    "filter": lambda image: [*map(image.filter, (ImageFilter.SMOOTH, ImageFilter.DETAIL))],
    "box_blur": lambda image: image.filter(ImageFilter.BoxBlur(1.7)),
    "gaussian_blur": lambda image: [image.filter(ImageFilter.GaussianBlur(r)) for r in (0.4, 1.9)],
    "palette": _with_a_palette,
    "transform": lambda image: [
        image.transform((70, 64), method, _WARP, kind, fillcolor=kind or None)
        for method in (Image.Transform.AFFINE, Image.Transform.PERSPECTIVE)
        for kind in (0, 2, 3)
    ],
}


def _facts(value: Any) -> object:
    if isinstance(value, list | tuple):
        return [*map(_facts, value)]
    if isinstance(value, torch.Tensor):
        return type(value), value.dtype, value.stride(), _facts(value.numpy())
    if isinstance(value, Image.Image):
        return type(value), value.mode, value.info, _facts(np.asarray(value))
    return value.shape, value.tobytes()


class SelfCheck:
    def __init__(self) -> None:
        self._file = io.BytesIO()
        Image.fromarray(library_probes.noise(66, 70)).save(self._file, "JPEG", quality=95)
        self._ring = _core.Ring()

    def _run(self, example: Example) -> object:
        return _facts(example(Image.open(io.BytesIO(self._file.getvalue()))))

    def passes(self, example: Example, groups: list[list[Patch]]) -> bool:
        """Whether it gives the same with these patches, and does use our kernels then."""
        workspace, outer = Workspace(self._ring, None, self), here.workspace
        try:
            expected = self._run(example)
            try:
                here.workspace = workspace if patches.apply(workspace, groups) else None
                return self._run(example) == expected and workspace.tally[IMAGES] > 0
            finally:
                here.workspace = outer
                patches.remove(workspace)
                _core.collect_render_seconds()
        except Exception as error:
            note_fallback(error, is_planned=False)
            return False
