"""The patches of torchvision's kernels for RGB tensors of bytes, such as `ToImage` makes.

The layout of torch's result in memory depends on that of its input. So for each kind of call,
a small example shows which layout to give, and whether our bytes are torch's.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from ringloader import _core
from ringloader._compat import library_probes
from ringloader._compat.fallbacks import LIBRARY_ERRORS, tolerating
from ringloader._compat.tensors import has_plain_storage, interleaved_strides
from ringloader._compat.torch_settings import kernels_of
from ringloader._core import DeferredImage, Library, Tone
from ringloader._plan.guards import Guards
from ringloader._plan.patch_detection import require_attributes
from .core import FEWEST_PIXELS
from .images import count_image
from .patches import Patch, standing_in
from .tensors import is_plain_torch
from .workspace import here

Layout = tuple[bool, bool, bool]
"""Whether the channels are interleaved, and whether there are gaps between rows and planes."""
_CLASSES = torch.Tensor, tv_tensors.Image
_EXAMPLE = (21, 26)
_TONES = {
    Tone.brightness: "adjust_brightness_image",
    Tone.saturation: "adjust_saturation_image",
    Tone.hue: "adjust_hue_image",
}
_BILINEAR = InterpolationMode.BILINEAR
_SPELLINGS: dict[object, InterpolationMode] = {
    spelling: mode
    for mode, number in {_BILINEAR: 2, InterpolationMode.BICUBIC: 3}.items()
    for spelling in (mode, mode.value, number)
}
_FILTERS = {_BILINEAR: _core.Filter.bilinear, InterpolationMode.BICUBIC: _core.Filter.bicubic}


def _layout_of(image: Any) -> Layout | None:
    is_bytes = type(image) is torch.Tensor and image.dtype is torch.uint8 and image.ndim == 3
    if not (is_bytes and has_plain_storage(image) and len(image) == 3 and not image.is_neg()):
        return None
    (_, height, width), (plane, row, pixel) = image.shape, image.stride()
    if min(height, width) < 2 or row < pixel * width:
        return None
    if (plane, pixel) == (1, 3):
        return True, row > 3 * width, False
    return (
        (False, row > width, plane > row * height) if pixel == 1 and plane >= row * height else None
    )


def _empty(size: tuple[int, ...], layout: Layout) -> torch.Tensor:
    (height, width), (is_interleaved, row_gap, plane_gap) = size, layout
    row = width + row_gap
    strides = interleaved_strides(row) if is_interleaved else (row * (height + plane_gap), row, 1)
    return torch.empty_strided((3, height, width), strides, dtype=torch.uint8, device="cpu")


def _example(layout: Layout) -> torch.Tensor:
    noise = torch.from_numpy(library_probes.noise(*_EXAMPLE)).permute(2, 0, 1)
    return _empty(_EXAMPLE, layout).copy_(noise)


def _pixels_of(image: torch.Tensor) -> DeferredImage:
    return DeferredImage.from_bytes(image.data_ptr(), image.shape[:0:-1], image.stride())


def _written(pixels: DeferredImage, is_interleaved: bool) -> torch.Tensor:
    result = _empty(pixels.size[::-1], (is_interleaved, False, False))
    if is_interleaved:
        pixels.write_to(result.data_ptr(), 3, False)
    else:
        pixels.write_planes(result.data_ptr())
    return result


def _resized(image: torch.Tensor, size: tuple[int, ...], mode: InterpolationMode) -> DeferredImage:
    how = _core.Resampling(_FILTERS[mode], _core.PassOrder.never, Library.torch)
    return _pixels_of(image).resized(size[::-1], how, (0, 0, *image.shape[:0:-1]))


@functools.cache
def _interleaves(kind: Tone | InterpolationMode, layout: Layout) -> bool | None:
    """Whether torch's result does. None if it differs from ours."""
    image = _example(layout)
    if isinstance(kind, Tone):
        theirs = getattr(v2, _TONES[kind])(image, 0.3)
        ours = _pixels_of(image).toned(kind, 0.3, Library.torch)
    else:
        theirs, ours = v2.resize_image(image, [9, 33], kind), _resized(image, (9, 33), kind)
    result = _written(ours, is_interleaved := theirs.stride(0) == 1)
    return is_interleaved if result.stride() == theirs.stride() and result.equal(theirs) else None


def _tone(tone: Tone, least: float, most: float) -> Callable[..., torch.Tensor | None]:
    def adjust(image: torch.Tensor, layout: Layout, *given: Any, **named: Any) -> Any:
        (amount,) = *given, *named.values()
        is_known = type(amount) is float and least <= amount <= most
        if not is_known or (interleaves := _interleaves(tone, layout)) is None:
            return None
        return _written(_pixels_of(image).toned(tone, amount, Library.torch), interleaves)

    return adjust


def _resize(
    image: torch.Tensor,
    layout: Layout | None,
    size: Any,
    interpolation: Any = _BILINEAR,
    max_size: Any = None,
    antialias: object = True,
) -> torch.Tensor | None:
    if layout is None or antialias is not True or (mode := _SPELLINGS.get(interpolation)) is None:
        return None
    # Without channels, torchvision only checks the arguments and works out the size.
    size = v2.resize_image(image[:0], size, interpolation, max_size).shape[1:]
    if size == image.shape[1:] or min(size) < 2:
        return None
    interleaves = _interleaves(mode, layout)
    return None if interleaves is None else _written(_resized(image, size, mode), interleaves)


def _resized_crop(
    image: torch.Tensor,
    layout: Layout,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Any,
    interpolation: Any = _BILINEAR,
    antialias: object = True,
) -> torch.Tensor | None:
    part = v2.crop_image(image, top, left, height, width)
    return _resize(part, _layout_of(part), size, interpolation, None, antialias)


def _fractions(image: torch.Tensor, divides: bool, flat: torch.Tensor) -> torch.Tensor:
    _core.write_fractions(image.data_ptr(), image.numel(), divides, flat.data_ptr())
    return flat.as_strided(image.shape, image.stride()).detach()


@functools.cache
def _scales_as_torch(layout: Layout, is_v1: bool) -> bool:
    image = _example(layout)  # It is too small to come back here through a patch.
    theirs = (
        v1.convert_image_dtype(image) if is_v1 else v2.to_dtype_image(image, torch.float32, True)
    )
    ours = _fractions(image, is_v1, torch.empty(image.numel(), device="cpu"))
    return ours.stride() == theirs.stride() and ours.equal(theirs)


def _to_floats(image: torch.Tensor, layout: Layout, is_v1: bool) -> torch.Tensor | None:
    assert here.workspace is not None
    if not any(layout[1:]) and here.workspace.has_room() and _scales_as_torch(layout, is_v1):
        flat = here.workspace.new_tensor("to_dtype", (image.numel(),), torch.float32)
        return _fractions(image, is_v1, flat)
    return None


def _to_dtype(image: torch.Tensor, layout: Layout, dtype: object, scale: object = False) -> Any:
    return _to_floats(image, layout, False) if dtype is torch.float32 and scale is True else None


def _convert(image: torch.Tensor, layout: Layout, dtype: object = torch.float32) -> Any:
    return _to_floats(image, layout, True) if dtype is torch.float32 else None


def _kernel(ours: Callable[..., torch.Tensor | None], classes: tuple[type, ...] = _CLASSES) -> Any:
    def call(original: Any, *arguments: Any, **keywords: Any) -> object:
        image: Any = arguments[0] if arguments else None
        if here.workspace is not None and type(image) in classes:
            is_wrapped = type(image) is tv_tensors.Image
            plain = image.as_subclass(torch.Tensor) if is_wrapped else image
            layout = _layout_of(plain) if is_plain_torch() else None
            if layout is not None and plain.numel() >= 3 * FEWEST_PIXELS:
                with tolerating(*LIBRARY_ERRORS):  # torchvision raises its own error, or none.
                    if (result := ours(plain, layout, *arguments[1:], **keywords)) is not None:
                        count_image()
                        return tv_tensors.wrap(result, like=image) if is_wrapped else result
        return original(*arguments, **keywords)

    return standing_in(call)


_KERNELS = {
    "resize_image": _kernel(_resize),
    "resized_crop_image": _kernel(_resized_crop),
    "adjust_brightness_image": _kernel(_tone(Tone.brightness, 0, 1e6)),
    "adjust_saturation_image": _kernel(_tone(Tone.saturation, 0, 1e6)),
    "adjust_hue_image": _kernel(_tone(Tone.hue, -0.5, 0.5)),
    "to_dtype_image": _kernel(_to_dtype),
}
_CONVERT = _kernel(_convert, (torch.Tensor,))


def patches(guards: Guards) -> Iterator[Patch]:
    require_attributes(guards, v1, "convert_image_dtype")
    yield Patch(v1, "convert_image_dtype", _CONVERT)
    for name, stand_in in _KERNELS.items():
        require_attributes(guards, v2, name, functional := name.rpartition("_")[0])
        kernels, own = kernels_of(getattr(v2, functional)), getattr(v2, name, None)
        for cls in _CLASSES:
            kernel = kernels.get(cls)
            if own is not None and own in (kernel, getattr(kernel, "__wrapped__", None)):
                yield Patch(kernels, cls, stand_in)
