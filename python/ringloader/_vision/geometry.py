"""The transforms that move pixels: how each becomes native, and examples to check that on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torchvision.transforms import InterpolationMode

from .. import _core, _dialect
from .arguments import Arguments


@dataclass(frozen=True)
class Move:
    native: _core.Transform
    random: bool = False
    resamples: bool = False
    may_pad: bool = False
    pads_with_zero: bool = True


def _resize(arguments: Arguments) -> Move:
    size = arguments.integers("size", counts=(0, 1, 2) if arguments.v2 else (1, 2), least=1)
    longest = arguments.integers("max_size", counts=(0, 1), least=1)
    valid = size[:1] < longest and len(size) < 2 if longest else bool(size)
    if not valid or type(arguments.read("max_size")) is tuple:
        arguments.refuse("max_size")
    if len(size) == 2:
        return Move(_core.resize_to((size[0], size[1]), arguments.resampling()), resamples=True)
    native = _core.resize_shorter_side(
        size[0] if size else None, longest[0] if longest else None, arguments.resampling()
    )
    return Move(native, resamples=True)


def _center_crop(arguments: Arguments) -> Move:
    return Move(_core.center_crop(arguments.size()), may_pad=True)


def _random_crop(arguments: Arguments) -> Move:
    padding = arguments.integers(
        "padding", counts=(0, 4) if arguments.v2 else (0, 1, 2, 4), least=0
    )
    left, top, right, bottom = (padding or (0,)) * (4 // max(len(padding), 1))
    if arguments.v2:  # It stores left, right, top, bottom.
        top, right = right, top
    pad_if_needed = arguments.flag("pad_if_needed")
    name = arguments.read("padding_mode")
    if type(name) is not str or name not in _core.PadMode.__members__:
        arguments.refuse("padding_mode")
    mode, fill = _core.PadMode[name], arguments.fill()
    native = _core.random_crop(
        arguments.size(), (left, top, right, bottom), mode, fill, pad_if_needed, arguments.v2
    )
    zero = mode is _core.PadMode.constant and arguments.raw_fill() in (0, None)
    return Move(native, random=True, may_pad=bool(padding) or pad_if_needed, pads_with_zero=zero)


def _random_resized_crop(arguments: Arguments) -> Move:
    scale, ratio = arguments.interval("scale"), arguments.interval("ratio")
    if scale[0] < 0:
        arguments.refuse("scale")
    if ratio[0] < 1e-30:
        arguments.refuse("ratio")
    if arguments.v2:
        low, high = arguments.interval("_log_ratio")
    else:
        low, high = torch.log(torch.tensor(arguments.read("ratio"))).tolist()
    native = _core.random_resized_crop(
        arguments.size(), scale, ratio, (low, high), arguments.resampling(), _dialect.uniform_rule()
    )
    return Move(native, random=True, resamples=True)


def _flip(axis: _core.Axis) -> Callable[[Arguments], Move]:
    return lambda arguments: Move(_core.random_flip(axis, arguments.number("p")), random=True)


_MODES = [InterpolationMode.NEAREST, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC]

# By class name, which v1 and v2 share. The self-check builds each example, and applies it to an
# image of 13 rows and 18 columns.
MOVES: dict[str, tuple[Callable[[Arguments], Move], list[Any]]] = {
    "Resize": (
        _resize,
        [{"size": 9, "max_size": 11}, {"size": 8}]
        + [{"size": (5, 23), "interpolation": mode} for mode in _MODES],
    ),
    "CenterCrop": (_center_crop, [{"size": (8, 11)}, {"size": (16, 9)}]),
    "RandomCrop": (
        _random_crop,
        [{"size": (13, 7)}, {"size": (13, 18)}, {"size": 15, "padding": (1, 2), "fill": (1, 2, 3)}]
        + [
            {"size": 48, "padding": (1, 30, 2, 0), "pad_if_needed": True, "padding_mode": mode}
            for mode in ("edge", "reflect", "symmetric")
        ],
    ),
    "RandomResizedCrop": (
        _random_resized_crop,
        [{"size": 7, "interpolation": mode} for mode in _MODES]
        + [{"size": 7, "scale": (2.0, 3.0)}],
    ),
    "RandomHorizontalFlip": (_flip(_core.Axis.horizontal), [{"p": 0.0}, {"p": 1.0}, {}]),
    "RandomVerticalFlip": (_flip(_core.Axis.vertical), [{"p": 0.0}, {"p": 1.0}, {}]),
}
