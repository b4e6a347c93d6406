"""Rotations, affine maps and perspectives."""

from torchvision.transforms import InterpolationMode

from .. import _core
from .arguments import Arguments
from .canvas import Canvas
from .move import Entry, Move, Trait, by_chance, style_of

_TRAITS = Trait.RANDOM | Trait.COMPUTES


def _pair(arguments: Arguments, name: str) -> tuple[float, float] | None:
    numbers = arguments.numbers(name, counts=(0, 2))
    return (numbers[0], numbers[1]) if numbers else None


def _rotation(arguments: Arguments, canvas: Canvas) -> Move:
    style, expand = style_of(arguments, canvas, warps=True), arguments.flag("expand")
    if expand and not canvas.is_image:
        arguments.refuse("expand")
    degrees, centre = arguments.interval("degrees"), _pair(arguments, "center")
    return Move(_core.random_rotation(degrees, centre, expand, style), _TRAITS)


def _affine(arguments: Arguments, canvas: Canvas) -> Move:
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
    style = style_of(arguments, canvas, warps=True)
    native = _core.random_affine(degrees, translate, scale, shears, centre, style)
    return Move(native, _TRAITS)


def _perspective(arguments: Arguments, canvas: Canvas) -> Move:
    if not 0 <= (distortion := arguments.number("distortion_scale")) <= 1:
        arguments.refuse("distortion_scale")
    native = _core.distort_perspective(distortion, style_of(arguments, canvas, warps=True))
    return by_chance(Move(native, _TRAITS), arguments)


_BRUSHES = [
    {"interpolation": InterpolationMode.NEAREST},
    {"interpolation": InterpolationMode.BILINEAR, "fill": (9, 80, 200)},
    {"interpolation": InterpolationMode.BICUBIC},
]
_AFFINE = {"degrees": 50, "translate": (0.2, 0.1), "scale": (0.6, 1.5), "shear": (-9, 9, -20, 20)}

WARPS = {
    "RandomRotation": Entry(
        _rotation,
        [{"degrees": 180, **brush} for brush in _BRUSHES]
        + [{"degrees": (20, 70), "expand": True}, {"degrees": 90, "center": (3, 4)}],
    ),
    "RandomAffine": Entry(
        _affine,
        [{**_AFFINE, **brush} for brush in _BRUSHES]
        + [{"degrees": 0, "scale": (0.5, 2), "center": (3, 4)}],
    ),
    "RandomPerspective": Entry(_perspective, [{"p": 0}, *({"p": 1, **b} for b in _BRUSHES)]),
}
