"""Resizing, cropping, padding and flipping; rotations, affine maps and perspectives."""

from collections.abc import Callable

import torch
from torchvision.transforms import InterpolationMode

from ringloader import _core
from ringloader._compat import library_probes
from ringloader._compat.fallbacks import NotNative
from ringloader._compat.vision import V2_LOG_RATIO, torchvision_perspective
from .arguments import Arguments
from .image_state import ImageState
from .native_op import NativeOp, OpRule, Trait, by_chance, style_of


def _resampling(arguments: Arguments, state: ImageState) -> _core.Resampling:
    library = state.require_library(arguments)
    filter = arguments.filter(library)
    antialias = arguments.read("antialias")  # Pillow ignores it.
    order = _core.PassOrder.never
    if library is _core.Library.pillow:
        order = library_probes.Pillow_resize.require()
    elif filter.value > _core.Filter.bicubic.value:
        arguments.refuse("interpolation")
    elif antialias is not True and filter is not _core.Filter.nearest:
        arguments.refuse("antialias")
    return _core.Resampling(filter, order, library)


def _resize(arguments: Arguments, state: ImageState) -> NativeOp:
    size = arguments.integers("size", counts=(0, 1, 2) if arguments.v2 else (1, 2), least=1)
    longest = arguments.integers("max_size", counts=(0, 1), least=1)
    valid = size[:1] < longest and len(size) < 2 if longest else bool(size)
    if not valid or type(arguments.read("max_size")) is tuple:
        arguments.refuse("max_size")
    resampling = _resampling(arguments, state)
    state.area = size[0] * size[1] if len(size) == 2 else min((*size, *longest)) ** 2 * 1.5
    if len(size) == 2:
        return NativeOp(_core.resize_to((size[0], size[1]), resampling))
    shorter = size[0] if size else None
    native = _core.resize_shorter_side(shorter, longest[0] if longest else None, resampling)
    return NativeOp(native)


def _require_black(arguments: Arguments, state: ImageState, pads_with_zero: bool) -> None:
    """On other tensors, padding is native only if it gives the same as before the conversion."""
    if state.library(arguments) is None and not (pads_with_zero and state.black_is_zero()):
        raise NotNative(f"{arguments.name} pads a tensor with something other than black")


def _new_size(arguments: Arguments, state: ImageState) -> tuple[int, int]:
    height, width = arguments.size()
    state.area = height * width
    return height, width


def _center_crop(arguments: Arguments, state: ImageState) -> NativeOp:
    _require_black(arguments, state, True)
    return NativeOp(_core.center_crop(_new_size(arguments, state)))


def _padding(
    arguments: Arguments, state: ImageState, sides: tuple[int, ...], may_pad: bool
) -> _core.Padding:
    """`sides` has none, one for all, left and top, or left, top, right and bottom."""
    name = arguments.read("padding_mode")
    if type(name) is not str or name not in _core.PadMode.__members__:
        arguments.refuse("padding_mode")
    mode, library, given = _core.PadMode[name], state.library(arguments), arguments.raw_fill()
    if may_pad:
        _require_black(arguments, state, mode is _core.PadMode.constant and given in (0, None))
    if library is _core.Library.torch and mode is not _core.PadMode.constant and given:
        arguments.refuse("fill")
    library = library or _core.Library.pillow
    left, top, right, bottom = (sides or (0,)) * (4 // max(len(sides), 1))
    fill = arguments.fill(state.channels, library)
    may_reflect_twice = library is _core.Library.pillow and library_probes.numpy_reflects_evenly()
    return _core.Padding((left, top, right, bottom), mode, fill, may_reflect_twice)


def _pad(arguments: Arguments, state: ImageState) -> NativeOp:
    sides = arguments.integers("padding", counts=(1, 2, 4), least=0)
    return NativeOp(_core.fixed_padding(_padding(arguments, state, sides, True)))


def _random_crop(arguments: Arguments, state: ImageState) -> NativeOp:
    sides = arguments.integers("padding", counts=(0, 4) if arguments.v2 else (0, 1, 2, 4), least=0)
    if arguments.v2 and sides:  # It stores left, right, top, bottom.
        sides = sides[0], sides[2], sides[1], sides[3]
    if_needed = arguments.flag("pad_if_needed")
    padding = _padding(arguments, state, sides, bool(sides) or if_needed)
    native = _core.random_crop(_new_size(arguments, state), padding, if_needed, arguments.v2)
    return NativeOp(native, Trait.RANDOM)


def area_and_shape(arguments: Arguments) -> _core.AreaAndShape:
    scale = arguments.interval("scale")
    if scale[0] < 0:
        arguments.refuse("scale")
    if arguments.interval("ratio")[0] < 1e-30:
        arguments.refuse("ratio")
    if arguments.v2:
        low, high = arguments.interval(V2_LOG_RATIO)
    else:
        low, high = torch.log(torch.tensor(arguments.read("ratio"))).tolist()
    return _core.AreaAndShape(scale, (low, high), library_probes.torch_uniform.require())


def _random_resized_crop(arguments: Arguments, state: ImageState) -> NativeOp:
    crop, ratio = area_and_shape(arguments), arguments.interval("ratio")
    resampling = _resampling(arguments, state)
    native = _core.random_resized_crop(_new_size(arguments, state), crop, ratio, resampling)
    return NativeOp(native, Trait.RANDOM)


def _flip(axis: _core.Axis) -> Callable[[Arguments, ImageState], NativeOp]:
    return lambda given, _: NativeOp(_core.random_flip(axis, given.number("p")), Trait.RANDOM)


GEOMETRY = {
    "Resize": OpRule(
        _resize,
        [{"size": 9, "max_size": 11}, {"size": 8}]
        + [{"size": (5, 23), "interpolation": mode} for mode in InterpolationMode],
    ),
    "CenterCrop": OpRule(_center_crop, [{"size": (8, 11)}, {"size": (16, 9)}]),
    "Pad": OpRule(
        _pad,
        [{"padding": (1, 2), "fill": (1, 2, 3)}, {"padding": (1, 2, 3, 4), "padding_mode": "edge"}],
    ),
    "RandomCrop": OpRule(
        _random_crop,
        [
            {"size": (13, 7)},
            {"size": (13, 18)},
            {"size": 15, "padding": (1, 2), "fill": (1, 2, 3)},
            *(
                {"size": size, "padding": pad, "pad_if_needed": True, "padding_mode": mode}
                for mode in ("edge", "reflect", "symmetric")
                for size, pad in [(48, (1, 30, 2, 0)), (20, (1, 3, 2, 0))]
            ),
        ],
    ),
    "RandomResizedCrop": OpRule(
        _random_resized_crop,
        [{"size": 7, "interpolation": mode} for mode in InterpolationMode]
        + [{"size": 7, "scale": (2.0, 3.0)}],
    ),
    "RandomHorizontalFlip": OpRule(_flip(_core.Axis.horizontal), [{"p": 0.0}, {"p": 1.0}, {}]),
    "RandomVerticalFlip": OpRule(_flip(_core.Axis.vertical), [{"p": 0.0}, {"p": 1.0}, {}]),
}


_TRAITS = Trait.RANDOM


def _pair(arguments: Arguments, name: str) -> tuple[float, float] | None:
    numbers = arguments.numbers(name, counts=(0, 2))
    return (numbers[0], numbers[1]) if numbers else None


def _rotation(arguments: Arguments, state: ImageState) -> NativeOp:
    style, expand = style_of(arguments, state, warps=True), arguments.flag("expand")
    if expand and not state.is_image:
        arguments.refuse("expand")
    degrees, centre = arguments.interval("degrees"), _pair(arguments, "center")
    return NativeOp(_core.random_rotation(degrees, centre, expand, style), _TRAITS)


def _affine(arguments: Arguments, state: ImageState) -> NativeOp:
    translate = _pair(arguments, "translate")
    if translate and not all(0 <= share <= 1 for share in translate):
        arguments.refuse("translate")
    scale = None if arguments.read("scale") is None else arguments.interval("scale")
    if scale and scale[0] < 1e-30:
        arguments.refuse("scale")
    bounds = arguments.numbers("shear", counts=(0, 2, 4))
    shears = list(zip(bounds[::2], bounds[1::2], strict=True))
    if any(low > high for low, high in shears):
        arguments.refuse("shear")
    degrees, centre = arguments.interval("degrees"), _pair(arguments, "center")
    style = style_of(arguments, state, warps=True)
    native = _core.random_affine(degrees, translate, scale, shears, centre, style)
    return NativeOp(native, _TRAITS)


def _perspective(arguments: Arguments, state: ImageState) -> NativeOp:
    if not 0 <= (distortion := arguments.number("distortion_scale")) <= 1:
        arguments.refuse("distortion_scale")
    torchvision_perspective.require()
    native = _core.distort_perspective(distortion, style_of(arguments, state, warps=True))
    return by_chance(NativeOp(native, _TRAITS), arguments)


_BRUSHES = [
    {"interpolation": InterpolationMode.NEAREST},
    {"interpolation": InterpolationMode.BILINEAR, "fill": (9, 80, 200)},
    {"interpolation": InterpolationMode.BICUBIC},
]
_AFFINE = {"degrees": 50, "translate": (0.2, 0.1), "scale": (0.6, 1.5), "shear": (-9, 9, -20, 20)}
WARPS = {
    "RandomRotation": OpRule(
        _rotation,
        [{"degrees": 180, **brush} for brush in _BRUSHES]
        + [{"degrees": (20, 70), "expand": True}, {"degrees": 90, "center": (3, 4)}],
    ),
    "RandomAffine": OpRule(
        _affine,
        [{**_AFFINE, **brush} for brush in _BRUSHES]
        + [{"degrees": 0, "scale": (0.5, 2), "center": (3, 4)}],
    ),
    "RandomPerspective": OpRule(_perspective, [{"p": 0}, *({"p": 1, **b} for b in _BRUSHES)]),
}
