"""A transform that is no conversion, in its native form."""

import enum
import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from .. import _core, _dialect
from .._facts import NotNative
from .arguments import Arguments
from .canvas import Canvas


class Trait(enum.Flag):
    NONE = 0
    RANDOM = enum.auto()
    PYTHON_RANDOM = enum.auto()
    """It draws from Python's `random`."""
    COMPUTES = enum.auto()
    """It does more than to move pixels."""
    PADS = enum.auto()
    STEPS = enum.auto()
    """It works on the image's bytes."""
    PATCHES = enum.auto()
    """It writes into the finished tensor."""
    ON_TENSOR = enum.auto()
    """Stock's result may be a view of a tensor, or have other strides."""
    IN_PLACE = enum.auto()


@dataclass(frozen=True)
class Move:
    native: _core.Transform
    traits: Trait = Trait.NONE
    channels: int | None = None
    """If it sets their number."""


@dataclass(frozen=True, eq=False)
class Entry:
    plan: Callable[[Arguments, Canvas], Move]
    examples: list[dict[str, Any]]
    """Arguments for the self-check, which applies them to an image of 13 rows and 18 columns."""
    repeats: int = 1


def all_traits(moves: Iterable[Move]) -> Trait:
    return functools.reduce(operator.or_, (move.traits for move in moves), Trait.NONE)


def require_may_follow(earlier: Trait, later: Trait, name: str) -> None:
    if Trait.PATCHES in earlier and Trait.STEPS in later:
        raise NotNative(f"{name} follows RandomErasing on a tensor")


def by_chance(move: Move, arguments: Arguments, in_double: bool = False) -> Move:
    """Applies it if `torch.rand(1)` is less than `p`, which most transforms compare as floats."""
    probability = arguments.number("p") if in_double else arguments.single("p")
    return Move(_core.sometimes(probability, [move.native]), move.traits | Trait.RANDOM)


def style_of(arguments: Arguments, canvas: Canvas, warps: bool = False) -> _core.Style:
    library = canvas.require_library(arguments)
    filter, fill, fused = _core.Filter.nearest, None, False
    if warps:
        on_tensor = library is _core.Library.torch
        filter = arguments.filter(library)
        if filter.value > (_core.Filter.bilinear if on_tensor else _core.Filter.bicubic).value:
            arguments.refuse("interpolation")
        fill = None if arguments.raw_fill() is None else arguments.fill(canvas.channels, library)
        fused = on_tensor and _dialect.grids_are_fused()
    brush = _core.Brush(filter, fill, fused)
    return _core.Style(canvas.medium(arguments), arguments.v2, _dialect.uniform_rule(), brush)
