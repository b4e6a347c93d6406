"""The patches of torchvision's functions that end a chain, of its blur and of its hue."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from ringloader import _core
from ringloader._compat import library_probes, pillow
from ringloader._compat.fallbacks import tolerating
from ringloader._compat.tensors import has_plain_storage, interleaved_strides
from ringloader._compat.torch_math import ask_torch
from ringloader._compat.torch_settings import (
    count_dispatch_modes,
    count_modes,
    kernels_of,
    may_have_tangents,
)
from ringloader._plan.guards import Guards
from ringloader._plan.patch_detection import require_attributes
from .core import FEWEST_PIXELS, Core
from .images import count_image, deferred_core_of, pixels_of
from .patches import Patch, standing_in
from .workspace import here

_MOST_COPIED = 1 << 22  # Pixels.


def is_plain_torch() -> bool:
    is_float32 = torch.get_default_dtype() is torch.float32
    is_watched = count_modes() or count_dispatch_modes() or torch.jit.is_tracing()
    return is_float32 and not (is_watched or may_have_tangents())


def _ready_pixels(pic: Any) -> _core.DeferredImage | None:
    """Of an ordinary RGB image, or of an array that holds one."""
    if type(pic) is not np.ndarray:
        is_large = isinstance(pic, Image.Image) and pic.width * pic.height >= FEWEST_PIXELS
        return pixels_of(pic, "RGB", _MOST_COPIED) if is_large else None
    is_rgb = pic.dtype == np.uint8 and pic.shape[2:] == (3,) and pic.strides[1:] == (3, 1)
    if is_rgb and pic.strides[0] > 0 and FEWEST_PIXELS <= pic.size // 3 <= _MOST_COPIED:
        with tolerating(ValueError):
            how = pic.ctypes.data, pic.shape[1::-1], (1, *pic.strides[:2])
            return _core.DeferredImage.from_bytes(*how)
    return None


@standing_in
def _to_tensor(original: Callable[[Any], Any], pic: Any) -> object:
    workspace = here.workspace
    is_read_only = type(pic) is np.ndarray and not pic.flags.writeable  # torch warns of that.
    if workspace is None or is_read_only or not (is_plain_torch() and workspace.has_room()):
        return original(pic)
    core = deferred_core_of(pic)
    pixels, bands = (core.deferred(), core.bands) if core else (_ready_pixels(pic), 3)
    if pixels is None or 1 in pixels.size:  # A single row or column has strides of its own.
        return original(pic)
    count_image()
    tensor = workspace.new_tensor("to_tensor", (bands, *pixels.size[::-1]), torch.float32)
    pixels.write_floats(bands, tensor.data_ptr())
    return (
        tensor if bands == 3 else tensor.as_strided(tensor.shape, (1, pixels.size[0], 1)).detach()
    )


def _numbers(values: Any, count: int) -> list[float] | None:
    if type(values) is torch.Tensor and values.dtype is torch.float32 and not values.requires_grad:
        values = values.tolist()
    if type(values) not in (list, tuple) or not {float}.issuperset(map(type, values)):
        return None
    return [*values] * count if len(values) == 1 else values


def _normalized(tensor: Any, mean: object, std: object) -> torch.Tensor | None:
    if (
        (workspace := here.workspace) is None
        or type(tensor) is not torch.Tensor
        or not workspace.has_room()
    ):
        return None
    is_floats = tensor.dtype is torch.float32 and not (tensor.requires_grad or tensor.is_neg())
    if not (is_floats and tensor.ndim == 3 and is_plain_torch() and has_plain_storage(tensor)):
        return None
    (channels, height, width), strides = tensor.shape, tensor.stride()
    is_interleaved = channels == 3 and strides == interleaved_strides(width)
    is_dense = is_interleaved or (channels in (1, 3) and strides == (height * width, width, 1))
    means, deviations = _numbers(mean, channels), _numbers(std, channels)
    if means is None or deviations is None or not is_dense or min(height, width) < 2:
        return None
    if len(means) != channels:
        return None
    shape = (height, width, channels) if is_interleaved else (channels, height, width)
    result = workspace.new_tensor("normalize", shape, torch.float32)
    with tolerating(ValueError):
        how = tensor.numel(), is_interleaved, means, deviations
        _core.write_normalized(tensor.data_ptr(), *how, result.data_ptr())
        return result.permute(2, 0, 1).detach() if is_interleaved else result
    return None


@standing_in
def _normalize(original: Any, tensor: object, mean: Any, std: Any, inplace: bool = False) -> object:
    result = None if inplace else _normalized(tensor, mean, std)
    return original(tensor, mean, std, inplace) if result is None else result


@standing_in
def _normalize_image(original: Any, image: Any, mean: Any, std: Any, inplace: bool = False) -> Any:
    is_known = here.workspace is not None and not inplace and type(image) is tv_tensors.Image
    result = _normalized(image.as_subclass(torch.Tensor), mean, std) if is_known else None
    if result is None:
        return original(image, mean=mean, std=std, inplace=inplace)
    return tv_tensors.wrap(result, like=image)


def _blurred(core: Core, version: int, kernel_size: Any, sigma: float) -> Image.Image | None:
    (across, down), (width, height) = kernel_size, core.size
    weights = ask_torch(_core.Query.blur, [sigma, version, down, across, core.bands, height, width])
    if not weights:
        return None
    image = core.deferred(True).blurred_as_torch(weights[:down], weights[down:])
    return pillow.image_of(Core(core.mode, image))


@functools.cache
def _blurs_as(original: Any, version: int) -> bool:
    """Not checked in advance, since torch's convolution takes 13 MB of memory to start."""
    workspace, here.workspace = here.workspace, None
    try:
        (image := Image.fromarray(library_probes.noise(66, 70))).info["mark"] = 1
        ours = _blurred(Core.around(image.im), version, [3, 5], 1.3)
        return bool(original(image, [3, 5], [1.3, 1.3]) == ours)
    finally:
        here.workspace = workspace


def _blur_of(version: int) -> Any:
    def blur(original: Any, img: Any, kernel_size: Any, sigma: Any = None) -> object:
        core, sigmas, result = deferred_core_of(img), _numbers(sigma, 2) or [], None
        is_pair = type(kernel_size) in (list, tuple) and [*map(type, kernel_size)] == [int, int]
        is_round = len(sigmas) == 2 and sigmas[0] == sigmas[1] > 0
        if core and core.mode in ("RGB", "L") and is_pair and is_round and is_plain_torch():
            sides = zip(kernel_size, core.size, strict=True)
            fits = all(length % 2 and 0 < length < 2 * side for length, side in sides)
            if fits and _blurs_as(original, version):
                result = _blurred(core, version, kernel_size, sigmas[0])
        return original(img, kernel_size, sigma) if result is None else result

    return standing_in(blur)


_BLURS = {version: _blur_of(version) for version in (1, 2)}


@standing_in
def _adjust_hue(original: Any, img: Any, hue_factor: Any) -> object:
    """torchvision's own needs the pixels in the middle, to add to the hue with NumPy."""
    core = deferred_core_of(img)
    if (
        core is None
        or core.mode != "RGB"
        or not (type(hue_factor) is float and abs(hue_factor) <= 0.5)
    ):
        return original(img, hue_factor)
    turned = core.deferred().toned(_core.Tone.hue, hue_factor, _core.Library.pillow)
    return pillow.image_of(Core("RGB", turned))


def to_tensor_patches(guards: Guards) -> Iterator[Patch]:
    """It and the others raise NotNative if the user has patched the function."""
    require_attributes(guards, v1, "to_tensor")
    yield Patch(v1, "to_tensor", _to_tensor)


def normalize_patches(guards: Guards) -> Iterator[Patch]:
    require_attributes(guards, v1, "normalize")
    require_attributes(guards, v2, "normalize")
    yield Patch(v1, "normalize", _normalize)
    for cls, stand_in in {torch.Tensor: _normalize, tv_tensors.Image: _normalize_image}.items():
        if cls in (kernels := kernels_of(v2.normalize)):
            yield Patch(kernels, cls, stand_in)


def blur_patches(guards: Guards) -> Iterator[Patch]:
    require_attributes(guards, v1, "gaussian_blur")
    require_attributes(guards, v2, "gaussian_blur")
    yield Patch(v1, "gaussian_blur", _BLURS[1])
    if Image.Image in (kernels := kernels_of(v2.gaussian_blur)):
        yield Patch(kernels, Image.Image, _BLURS[2])


def hue_patches(guards: Guards) -> Iterator[Patch]:
    require_attributes(guards, v1, "adjust_hue")
    require_attributes(guards, v2, "adjust_hue")
    yield Patch(v1, "adjust_hue", _adjust_hue)
    if Image.Image in (kernels := kernels_of(v2.adjust_hue)):
        yield Patch(kernels, Image.Image, _adjust_hue)
