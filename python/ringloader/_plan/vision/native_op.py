"""A transform that is no conversion, in its native form."""

import enum
import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ringloader import _core
from ringloader._compat import library_probes
from ringloader._compat.fallbacks import NotNative
from .arguments import Arguments
from .image_state import ImageState


class Trait(enum.Flag):
    NONE = 0
    RANDOM = enum.auto()
    PYTHON_RANDOM = enum.auto()  # It draws from Python's `random`.
    STEPS = enum.auto()  # It works on the image's bytes.
    PATCHES = enum.auto()  # It writes into the finished tensor.
    ON_TENSOR = enum.auto()  # Stock's result may be a view of a tensor, or have other strides.
    IN_PLACE = enum.auto()


@dataclass(frozen=True)
class NativeOp:
    native: _core.Transform
    traits: Trait = Trait.NONE
    channels: int | None = None  # If it sets their number.


@dataclass(frozen=True, eq=False)
class OpRule:
    plan: Callable[[Arguments, ImageState], NativeOp]
    examples: list[dict[str, Any]]
    """Arguments for the self-check, which applies them to an image of 13 rows and 18 columns."""
    repeats: int = 1


def all_traits(ops: Iterable[NativeOp]) -> Trait:
    return functools.reduce(operator.or_, (op.traits for op in ops), Trait.NONE)


def require_may_follow(earlier: Trait, later: Trait, name: str) -> None:
    if Trait.PATCHES in earlier and Trait.STEPS in later:
        raise NotNative(f"{name} follows RandomErasing on a tensor")


def by_chance(op: NativeOp, arguments: Arguments, in_double: bool = False) -> NativeOp:
    """Applies it if `torch.rand(1)` is less than `p`, which most transforms compare as floats."""
    probability = arguments.number("p") if in_double else arguments.single("p")
    return NativeOp(_core.sometimes(probability, [op.native]), op.traits | Trait.RANDOM)


def style_of(arguments: Arguments, state: ImageState, warps: bool = False) -> _core.Style:
    library = state.require_library(arguments)
    filter, fill, fused = _core.Filter.nearest, None, False
    if warps:
        on_tensor = library is _core.Library.torch
        filter = arguments.filter(library)
        if filter.value > (_core.Filter.bilinear if on_tensor else _core.Filter.bicubic).value:
            arguments.refuse("interpolation")
        fill = None if arguments.raw_fill() is None else arguments.fill(state.channels, library)
        fused = on_tensor and library_probes.torch_warp_grid.require()
    brush = _core.Brush(filter, fill, fused)
    rule = library_probes.torch_uniform.require()
    return _core.Style(state.medium(arguments), arguments.v2, rule, brush)
