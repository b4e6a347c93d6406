"""A stand-in for the object in which Pillow keeps an image's pixels, which it calls the core.

Pillow's Python code runs as it is, with its checks and its care for metadata. Where that calls a
method of the core, the stand-in records a step. What it does not know, it leaves to a real core.
"""

import functools
from collections.abc import Callable, Sequence
from operator import index
from typing import Any

import numpy as np

from ringloader import _core
from ringloader._compat import library_probes, pillow
from ringloader._compat.fallbacks import note_fallback
from ringloader._core import DeferredImage
from ringloader._runtime.reports import IMAGES, RENDERED_FOR
from .workspace import here

MODES = frozenset({"RGB", "L", "HSV"})
_STEPS_WITH_PALETTES = {"copy", "crop", "resize", "transpose", "paste", "transform", "histogram"}
_STEPS_WITH_PALETTES |= {"convert"}
FEWEST_PIXELS = 64 * 64  # Pillow is quicker with a smaller image that it has already.
refused: set[str] = set()
"""The steps whose pixels differ from those of the installed Pillow."""

# By Pillow's numbers.
_FILTERS = [_core.Filter[name] for name in "nearest lanczos bilinear bicubic box hamming".split()]  # noqa: SIM905
_TURNS = [(1, 0, 0), (0, 1, 0), (1, 0, 1), (1, 1, 0), (0, 1, 1), (0, 0, 1), (1, 1, 1)]
_MAP_LENGTHS = {0: 6, 2: 8}  # Affine and perspective.
_REALS = (int, float, np.floating, np.integer)
_fill, _blend, _merge = pillow.C_LIBRARY.fill, pillow.C_LIBRARY.blend, pillow.C_LIBRARY.merge


class _LeftToPillow(Exception):
    pass


_REFUSALS = (TypeError, ValueError, OverflowError)  # Pillow raises its own error then, or none.


def _require(holds: object) -> None:
    if not holds:
        raise _LeftToPillow


def _integers(values: Sequence[Any]) -> tuple[Any, ...]:
    _require(type(values) in (tuple, list))
    return tuple(map(index, values))


def _reals(values: Sequence[Any]) -> list[float]:
    _require(type(values) in (tuple, list, np.ndarray))
    _require(all(isinstance(value, _REALS) for value in values))
    return [*map(float, values)]


@functools.cache
def _resampling(number: int) -> _core.Resampling:
    order = library_probes.Pillow_resize.require()
    return _core.Resampling(_FILTERS[number], order, _core.Library.pillow)


def _real(arguments: Sequence[Any], name: str) -> list[Any]:
    return [each.rendered(f"Image.{name}") if type(each) is Core else each for each in arguments]


def _step(record: Callable[..., Any], by_pillow: Callable[..., Any] | None = None) -> Any:
    name = record.__name__
    method = pillow.TRANSFORM if name == "transform" else name
    takes_palettes = name in _STEPS_WITH_PALETTES

    def call(*arguments: Any) -> Any:
        if name not in refused:
            try:
                _require(takes_palettes or getattr(arguments[0], "mode", None) != "P")
                return record(*arguments)
            except _LeftToPillow:
                pass
            except _REFUSALS as error:
                note_fallback(error)
        real = _real(arguments, name)
        return by_pillow(*real) if by_pillow else getattr(real[0], method)(*real[1:])

    return call


class Core:
    """It has either an `image` or a real core. Once it has a real one, anyone may change that."""

    __slots__ = ("colour", "image", "mode", "palette", "real", "size")
    readonly = 0

    def __init__(self, mode: str, image: DeferredImage, palette: Any = None) -> None:
        """In mode P the image holds the indices, and `palette` is a real core of one pixel."""
        self.mode, self.size, self.palette = mode, image.size, palette
        self.image: DeferredImage | None = image
        self.real: Any = None
        self.colour: Any = None  # If all pixels have one.

    @classmethod
    def around(cls, real: Any) -> "Core":
        core = object.__new__(cls)
        core.mode, core.size, core.real = real.mode, real.size, real
        core.image = core.colour = core.palette = None
        return core

    @property
    def bands(self) -> int:
        return self.real.bands if self.image is None else 1 if self.mode in ("L", "P") else 3

    def _with(self, image: DeferredImage) -> "Core":
        return Core(self.mode, image, self.palette and self.palette.copy())

    def rendered(self, caller: str | None) -> Any:
        """The real core. `stats()` names the `caller` that has needed it."""
        if (image := self.image) is None:
            return self.real
        if self.colour is not None:
            real = _fill(self.mode, self.size, self.colour)
        else:
            pixels = image.to_bytes(1 if self.mode in ("L", "P") else 4)
            real = pillow.core_over(pixels, self.mode, self.size).copy()
            if (workspace := here.workspace) is not None:
                workspace.tally.update([IMAGES, RENDERED_FOR + caller] if caller else [IMAGES])
        if self.palette is not None:
            indices, real = real, self.palette.crop((0, 0, *self.size))
            real.paste(indices, (0, 0, *self.size))
        if self.image is image:  # Or another thread has rendered or changed it meanwhile.
            self.real, self.image, self.colour = real, None, None
        return self.rendered(caller)

    def __getattr__(self, name: str) -> Any:
        is_of_palette = "palette" in name and self.palette is not None and self.image is not None
        value = getattr(self.palette if is_of_palette else self.rendered(f"Image.{name}"), name)
        return (lambda *given: value(*_real(given, name))) if callable(value) else value

    def deferred(self, is_worth_a_copy: bool = False) -> DeferredImage:
        """Its pixels as they are now."""
        if (image := self.image) is not None:
            return image
        width, height = self.size
        _require(is_worth_a_copy and self.mode in MODES and width * height >= FEWEST_PIXELS)
        self._hold()
        return DeferredImage.from_pixels(self.size, self.mode == "L", pillow.copier_of(self.real))

    def _hold(self) -> None:
        if (workspace := here.workspace) is not None:
            workspace.hold(4 * self.size[0] * self.size[1])

    def is_much_of(self, width: float, height: float) -> bool:
        """Whether so many pixels are enough work to pay for a copy of all."""
        return bool(4 * width * height >= self.size[0] * self.size[1])

    def pixel_access(self, readonly: int = 0) -> object:
        return self.real.pixel_access(readonly) if self.image is None else Pixels(self, readonly)

    @_step
    def copy(self) -> "Core":
        return self._with(self.deferred())

    @_step
    def convert(self, mode: str, dither: int = 0) -> "Core":
        index(dither)
        if self.mode == "P" and mode in ("RGB", "L"):
            image = self.deferred()
            (ramp := self.palette.crop((0, 0, 256, 1))).putdata(range(256))
            bands = ramp.convert(mode).split()
            return Core(mode, image.looked_up([level for band in bands for level in band]))
        if (self.mode, mode) == ("L", "RGB"):
            return Core(mode, self.deferred())
        if (self.mode, mode) == ("RGB", "L"):
            return Core(mode, self.deferred().toned(_core.Tone.grey, 1, _core.Library.pillow))
        _require({self.mode, mode} == {"RGB", "HSV"} and "hsv" not in refused)
        image = self.deferred(True)
        return Core(mode, image.as_hsv() if mode == "HSV" else image.as_rgb())

    @_step
    def crop(self, box: Sequence[int]) -> "Core":
        return self._with(self.deferred().cropped(_integers(box)))

    @_step
    def resize(self, size: Sequence[int], number: int, box: Sequence[float]) -> "Core":
        _require(0 <= index(number) < (1 if self.mode == "P" else len(_FILTERS)))
        left, top, right, bottom = box = _reals(box)
        image = self.deferred(number != 0 and self.is_much_of(right - left, bottom - top))
        return self._with(image.resized(_integers(size), _resampling(index(number)), box))

    @_step
    def reduce(self, block: Sequence[int], box: Sequence[int]) -> "Core":
        return Core(self.mode, self.deferred().reduced(_integers(block), _integers(box)))

    @_step
    def transpose(self, number: int) -> "Core":
        _require(0 <= index(number) < len(_TURNS))
        return self._with(self.deferred().turned(*map(bool, _TURNS[number])))

    @_step
    def point(self, levels: list[int], mode: str | None) -> "Core":
        _require(mode is None and type(levels) is list and len(levels) == 256 * self.bands)
        return Core(self.mode, self.deferred().looked_up(levels))

    @_step
    def filter(self, size: Sequence[int], divisor: float, offset: float, weights: Any) -> "Core":
        _require(_integers(size) == (3, 3) and min(self.size) >= 3)
        weights, (divisor, offset) = _reals(weights), _reals((divisor, offset))
        return Core(self.mode, self.deferred(True).convolved(weights, divisor, offset))

    def _blurred(self, radii: Sequence[float], passes: int) -> "Core":
        _require(self.mode != "HSV")
        across, down = radii
        return Core(self.mode, self.deferred(True).box_blurred(across, down, passes))

    @_step
    def box_blur(self, radii: Sequence[float]) -> "Core":
        return self._blurred(_reals(radii), 1)

    @_step
    def gaussian_blur(self, radii: Sequence[float]) -> "Core":
        return self._blurred([_core.box_radius_for(radius, 3) for radius in _reals(radii)], 3)

    @_step
    def histogram(self) -> list[int]:
        counts = self.deferred().histogram(self.bands)
        self._hold()
        return counts

    @_step
    def getband(self, at: int) -> "Core":
        _require(0 <= index(at) < self.bands)
        return Core("L", self.deferred().channel(index(at)))

    @_step
    def split(self) -> tuple["Core", ...]:
        return tuple(Core("L", self.deferred().channel(at)) for at in range(self.bands))

    def _become(self, image: DeferredImage) -> None:
        if self.image is None:
            raise _LeftToPillow
        self.image, self.colour = image, None

    @_step
    def paste(self, source: Any, box: Sequence[int]) -> None:
        ground, (left, top, right, bottom) = self.deferred(), _integers(box)
        size = right - left, bottom - top
        over = source if type(source) is Core else filled(self.mode, size, source)
        _require(over is not self and (over.mode, over.size) == (self.mode, size))
        is_worth_it = self.mode != "L" and over.is_much_of(*self.size)  # Pillow's take one byte.
        self._become(ground.pasted(over.deferred(is_worth_it), left, top))

    @_step
    def transform(self, box: Any, source: Any, kind: int, data: Any, how: int, clears: int) -> None:
        _require(self.colour is not None and _integers(box) == (0, 0, *self.size))
        _require(type(source) is Core and source.mode == self.mode and index(how) in (0, 2, 3))
        _require(how == 0 or self.mode != "P")
        _require(len(numbers := _reals(data)) == _MAP_LENGTHS.get(index(kind)))
        fill = 0 if index(clears) else _pixel_of(self.colour)
        image = source.deferred(how != 0 and source.is_much_of(*self.size))
        self._become(image.warped(self.size, numbers, _FILTERS[how], fill))
        self.palette = source.palette and source.palette.copy()

    transform2 = transform


class Pixels:
    """What `load()` returns, which most callers drop."""

    __slots__ = ("_access", "_core", "_readonly")

    def __init__(self, core: Core, readonly: int) -> None:
        self._core, self._readonly = core, readonly
        self._access: Any = None

    def _real(self) -> Any:
        if self._access is None:
            self._access = self._core.rendered("a pixel's subscript").pixel_access(self._readonly)
        return self._access

    def __getitem__(self, place: object) -> object:
        return self._real()[place]

    def __setitem__(self, place: object, value: object) -> None:
        self._real()[place] = value


def _pixel_of(colour: Any) -> int:
    return colour * 0x010101 if type(colour) is int else int.from_bytes(colour, "little")


def filled(mode: str, size: Sequence[int], colour: object) -> Core:
    _require((mode in MODES or (mode == "P" and "palette" not in refused)) and colour is not None)
    exact = (pixel := _fill(mode, (1, 1), colour)).getpixel((0, 0))
    image = DeferredImage.filled(_integers(size), _pixel_of(exact))
    core = Core(mode, image, pixel if mode == "P" else None)
    core.colour = exact
    return core


def _wrapped(cores: Sequence[Any]) -> list[Core]:
    _require(all(type(core) in (Core, pillow.CORE_TYPE) for core in cores))
    return [core if type(core) is Core else Core.around(core) for core in cores]


@functools.partial(_step, by_pillow=_fill)
def fill(mode: str, size: Sequence[int], colour: object) -> Core:
    _require(size[0] * size[1] >= FEWEST_PIXELS)
    return filled(mode, size, colour)


@functools.partial(_step, by_pillow=pillow.C_LIBRARY.new)
def new(mode: str, size: Sequence[int]) -> Core:
    _require(size[0] * size[1] >= FEWEST_PIXELS)
    return filled(mode, size, 0)


@functools.partial(_step, by_pillow=_blend)
def blend(first: Any, second: Any, share: float) -> Core:
    (one, other), (share,) = _wrapped([first, second]), _reals([share])
    _require(one.mode == other.mode)
    return Core(one.mode, one.deferred(True).blended(other.deferred(True), share))


@functools.partial(_step, by_pillow=_merge)
def merge(mode: str, *cores: Any) -> Core:
    bands = _wrapped(cores)
    _require(mode in ("RGB", "HSV") and [band.mode for band in bands] == ["L"] * 3)
    _require(any(band.image is not None for band in bands))
    red, green, blue = (band.deferred(True) for band in bands)
    return Core(mode, red.merged(green, blue))
