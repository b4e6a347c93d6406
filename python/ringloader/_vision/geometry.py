"""Resizing, cropping, padding and flipping."""

from collections.abc import Callable

import torch
from torchvision.transforms import InterpolationMode

from .. import _core, _dialect
from .._facts import NotNative
from .arguments import Arguments
from .canvas import Canvas
from .move import Entry, Move, Trait


def _resampling(arguments: Arguments, canvas: Canvas) -> _core.Resampling:
    library = canvas.require_library(arguments)
    filter = arguments.filter(library)
    antialias = arguments.read("antialias")  # Pillow ignores it.
    order = _core.PassOrder.never
    if library is _core.Library.pillow:
        order = _dialect.pass_order()
    elif filter.value > _core.Filter.bicubic.value:
        arguments.refuse("interpolation")
    elif antialias is not True and filter is not _core.Filter.nearest:
        arguments.refuse("antialias")
    return _core.Resampling(filter, order, library)


def _resize(arguments: Arguments, canvas: Canvas) -> Move:
    size = arguments.integers("size", counts=(0, 1, 2) if arguments.v2 else (1, 2), least=1)
    longest = arguments.integers("max_size", counts=(0, 1), least=1)
    valid = size[:1] < longest and len(size) < 2 if longest else bool(size)
    if not valid or type(arguments.read("max_size")) is tuple:
        arguments.refuse("max_size")
    resampling = _resampling(arguments, canvas)
    canvas.area = size[0] * size[1] if len(size) == 2 else min((*size, *longest)) ** 2 * 1.5
    if len(size) == 2:
        return Move(_core.resize_to((size[0], size[1]), resampling), Trait.COMPUTES)
    shorter = size[0] if size else None
    native = _core.resize_shorter_side(shorter, longest[0] if longest else None, resampling)
    return Move(native, Trait.COMPUTES)


def _require_black(arguments: Arguments, canvas: Canvas, pads_with_zero: bool) -> None:
    """On other tensors, padding is native only if it gives the same as before the conversion."""
    if canvas.library(arguments) is None and not (pads_with_zero and canvas.black_is_zero()):
        raise NotNative(f"{arguments.name} pads a tensor with something other than black")


def _new_size(arguments: Arguments, canvas: Canvas) -> tuple[int, int]:
    height, width = arguments.size()
    canvas.area = height * width
    return height, width


def _center_crop(arguments: Arguments, canvas: Canvas) -> Move:
    _require_black(arguments, canvas, True)
    return Move(_core.center_crop(_new_size(arguments, canvas)), Trait.PADS)


def _padding(
    arguments: Arguments, canvas: Canvas, sides: tuple[int, ...], may_pad: bool
) -> _core.Padding:
    """`sides` has none, one for all, left and top, or left, top, right and bottom."""
    name = arguments.read("padding_mode")
    if type(name) is not str or name not in _core.PadMode.__members__:
        arguments.refuse("padding_mode")
    mode, library, given = _core.PadMode[name], canvas.library(arguments), arguments.raw_fill()
    if may_pad:
        _require_black(arguments, canvas, mode is _core.PadMode.constant and given in (0, None))
    if library is _core.Library.torch and mode is not _core.PadMode.constant and given:
        arguments.refuse("fill")
    library = library or _core.Library.pillow
    left, top, right, bottom = (sides or (0,)) * (4 // max(len(sides), 1))
    fill = arguments.fill(canvas.channels, library)
    return _core.Padding((left, top, right, bottom), mode, fill, library)


def _pad(arguments: Arguments, canvas: Canvas) -> Move:
    sides = arguments.integers("padding", counts=(1, 2, 4), least=0)
    return Move(_core.fixed_padding(_padding(arguments, canvas, sides, True)), Trait.PADS)


def _random_crop(arguments: Arguments, canvas: Canvas) -> Move:
    sides = arguments.integers("padding", counts=(0, 4) if arguments.v2 else (0, 1, 2, 4), least=0)
    if arguments.v2 and sides:  # It stores left, right, top, bottom.
        sides = sides[0], sides[2], sides[1], sides[3]
    if_needed = arguments.flag("pad_if_needed")
    padding = _padding(arguments, canvas, sides, bool(sides) or if_needed)
    native = _core.random_crop(_new_size(arguments, canvas), padding, if_needed, arguments.v2)
    return Move(native, Trait.RANDOM | Trait.PADS)


def area_and_shape(arguments: Arguments) -> _core.AreaAndShape:
    scale = arguments.interval("scale")
    if scale[0] < 0:
        arguments.refuse("scale")
    if arguments.interval("ratio")[0] < 1e-30:
        arguments.refuse("ratio")
    if arguments.v2:
        low, high = arguments.interval("_log_ratio")
    else:
        low, high = torch.log(torch.tensor(arguments.read("ratio"))).tolist()
    return _core.AreaAndShape(scale, (low, high), _dialect.uniform_rule())


def _random_resized_crop(arguments: Arguments, canvas: Canvas) -> Move:
    crop, ratio = area_and_shape(arguments), arguments.interval("ratio")
    resampling = _resampling(arguments, canvas)
    native = _core.random_resized_crop(_new_size(arguments, canvas), crop, ratio, resampling)
    return Move(native, Trait.COMPUTES | Trait.RANDOM)


def _flip(axis: _core.Axis) -> Callable[[Arguments, Canvas], Move]:
    return lambda arguments, _: Move(_core.random_flip(axis, arguments.number("p")), Trait.RANDOM)


GEOMETRY = {
    "Resize": Entry(
        _resize,
        [{"size": 9, "max_size": 11}, {"size": 8}]
        + [{"size": (5, 23), "interpolation": mode} for mode in InterpolationMode],
    ),
    "CenterCrop": Entry(_center_crop, [{"size": (8, 11)}, {"size": (16, 9)}]),
    "Pad": Entry(
        _pad,
        [{"padding": (1, 2), "fill": (1, 2, 3)}, {"padding": (1, 2, 3, 4), "padding_mode": "edge"}],
    ),
    "RandomCrop": Entry(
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
    "RandomResizedCrop": Entry(
        _random_resized_crop,
        [{"size": 7, "interpolation": mode} for mode in InterpolationMode]
        + [{"size": 7, "scale": (2.0, 3.0)}],
    ),
    "RandomHorizontalFlip": Entry(_flip(_core.Axis.horizontal), [{"p": 0.0}, {"p": 1.0}, {}]),
    "RandomVerticalFlip": Entry(_flip(_core.Axis.vertical), [{"p": 0.0}, {"p": 1.0}, {}]),
}
