"""Changes of colour, blurring and erasing."""

import math
from collections.abc import Callable

import numpy as np
import torch

from ringloader import _core
from ringloader._compat.fallbacks import NotNative
from ringloader._compat.torch_math import blurs_as_we_do
from ringloader._compat.torch_settings import convolution_settings
from .arguments import Arguments
from .geometry import area_and_shape
from .image_state import ImageState
from .native_op import NativeOp, OpRule, Trait, by_chance, style_of

Tone = _core.Tone


def first_inverted(threshold: float, library: _core.Library) -> int:
    """The lowest level that solarizing inverts. torch compares as floats."""
    return math.ceil(np.float32(threshold) if library is _core.Library.torch else threshold)


def _jitter(arguments: Arguments, state: ImageState) -> NativeOp:
    limits = dict.fromkeys(("brightness", "contrast", "saturation"), (0.0, 1e6))
    ranges = []
    for name, (least, most) in {**limits, "hue": (-0.5, 0.5)}.items():
        ranges.append(bounds := None if arguments.read(name) is None else arguments.interval(name))
        if bounds and not least <= bounds[0] <= bounds[1] <= most:
            arguments.refuse(name)
    native = _core.color_jitter(ranges, style_of(arguments, state))
    if arguments.read("contrast") is not None:
        state.require_known_mean(arguments)
    return NativeOp(native, Trait.RANDOM)


def _grey(arguments: Arguments, state: ImageState, channels: int) -> NativeOp:
    native = _core.fixed_tone(Tone.grey, channels, state.medium(arguments))
    return NativeOp(native, channels=channels)


def _grayscale(arguments: Arguments, state: ImageState) -> NativeOp:
    channels = arguments.read("num_output_channels")
    if type(channels) is not int or channels not in (1, 3):
        arguments.refuse("num_output_channels")
    return _grey(arguments, state, channels)


def _random_grayscale(arguments: Arguments, state: ImageState) -> NativeOp:
    return by_chance(_grey(arguments, state, state.channels), arguments)


def _rgb(arguments: Arguments, state: ImageState) -> NativeOp:
    state.require_library(arguments)
    return NativeOp(_core.in_sequence([]), channels=3)


def _random_tone(
    tone: Tone, amount_of: Callable[[Arguments, _core.Library], float], **example: float
) -> OpRule:
    def plan(arguments: Arguments, state: ImageState) -> NativeOp:
        amount = amount_of(arguments, state.require_library(arguments))
        native = _core.fixed_tone(tone, amount, state.medium(arguments))
        op = NativeOp(native)
        return by_chance(op, arguments, in_double=not arguments.v2)

    return OpRule(plan, [{"p": p, **example} for p in (0, 1)])


def _threshold(arguments: Arguments, library: _core.Library) -> int:
    threshold = arguments.number("threshold")
    if not 0 <= threshold <= (255 if library is _core.Library.torch else 256):
        arguments.refuse("threshold")
    return first_inverted(threshold, library)


def _sharpness(arguments: Arguments, library: _core.Library) -> float:
    factor = arguments.number("sharpness_factor")
    return factor if 0 <= factor <= 1e6 else arguments.refuse("sharpness_factor")


def _blur(arguments: Arguments, state: ImageState) -> NativeOp:
    state.require_library(arguments)
    width, height = arguments.integers("kernel_size", counts=(2,), least=1)
    if not width % 2 == height % 2 == 1:
        arguments.refuse("kernel_size")
    if (sigma := arguments.interval("sigma"))[0] < 1e-6:
        arguments.refuse("sigma")
    if arguments.guards.result(convolution_settings)[-1]:
        raise NotNative("GaussianBlur would run under autocast")
    # Each size is probed when it comes. If a likely one fails, the hybrid path does better.
    side = max(math.isqrt(int(min(state.area, 224**2))), width, height)
    if not blurs_as_we_do((height, width), (state.channels, side, side), threads=1):
        raise NotNative(f"torch {torch.__version__} sums this blur in an unknown order")
    native = _core.gaussian_blur((height, width), sigma, style_of(arguments, state))
    return NativeOp(native, Trait.RANDOM)


def _erasing(arguments: Arguments, state: ImageState) -> NativeOp:
    state.library(arguments)
    if state.is_image and not arguments.v2:
        raise NotNative("v1's RandomErasing gets a Pillow image")
    if arguments.read("value") in (None, "random"):
        raise NotNative('RandomErasing has no native form for value="random"')
    values = arguments.numbers("value", counts=(1, state.channels), may_be_bare=not arguments.v2)
    in_place = arguments.flag("inplace") and not state.is_image
    options = area_and_shape(arguments)
    if not state.holds_levels():
        native = _core.erase_to_patch(options, state.add_patch_value(values, arguments))
        op = NativeOp(native, Trait.PATCHES | (Trait.IN_PLACE if in_place else Trait.NONE))
        return by_chance(op, arguments)
    if in_place:  # It might write into the dataset.
        arguments.refuse("inplace")
    if not all(0 <= value <= 255 for value in values):
        arguments.refuse("value")
    colour = int.from_bytes([int(np.float32(v)) for v in values * (3 // len(values))], "little")
    return by_chance(NativeOp(_core.erase_to_colour(options, colour)), arguments)


COLOURS = {
    "ColorJitter": OpRule(
        _jitter,
        [{"brightness": 0.6, "contrast": 0.6, "saturation": 0.6, "hue": 0.4}, {"hue": 0.1}],
        repeats=4,
    ),
    "Grayscale": OpRule(_grayscale, [{"num_output_channels": n} for n in (1, 3)]),
    "RandomGrayscale": OpRule(_random_grayscale, [{"p": 0}, {"p": 1}]),
    "RGB": OpRule(_rgb, [{}]),
    "RandomInvert": _random_tone(Tone.solarize, lambda *_: 0),
    "RandomSolarize": _random_tone(Tone.solarize, _threshold, threshold=99.5),
    # Pillow 13 refuses 0 bits.
    "RandomPosterize": _random_tone(Tone.posterize, lambda a, _: a.integer("bits", 1, 8), bits=3),
    "RandomAutocontrast": _random_tone(Tone.autocontrast, lambda *_: 0),
    "RandomEqualize": _random_tone(Tone.equalize, lambda *_: 0),
    "RandomAdjustSharpness": _random_tone(Tone.sharpness, _sharpness, sharpness_factor=1.7),
    "GaussianBlur": OpRule(_blur, [{"kernel_size": (9, 5), "sigma": (0.5, 3)}]),
    "RandomErasing": OpRule(
        _erasing, [{"p": 0}, {"p": 1, "value": 7}, {"p": 1, "value": (1, 20, 3)}], repeats=3
    ),
}
