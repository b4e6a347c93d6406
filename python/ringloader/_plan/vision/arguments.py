"""Reads a transform's attributes. Any value that torchvision might treat specially is refused."""

import math
from typing import Any, NoReturn

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode

from ringloader import _core
from ringloader._compat.fallbacks import NotNative, tolerating
from ringloader._compat.vision import V2_FILL, V2_LOG_RATIO, takes_strings
from ringloader._plan.guards import Guards, name_of

_FILTERS: dict[object, _core.Filter] = {
    spelling: native
    for native, spellings in {
        _core.Filter.nearest: (
            InterpolationMode.NEAREST,
            InterpolationMode.NEAREST_EXACT,
            Image.Resampling.NEAREST,
        ),
        _core.Filter.bilinear: (InterpolationMode.BILINEAR, Image.Resampling.BILINEAR),
        _core.Filter.bicubic: (InterpolationMode.BICUBIC, Image.Resampling.BICUBIC),
        _core.Filter.box: (InterpolationMode.BOX, Image.Resampling.BOX),
        _core.Filter.hamming: (InterpolationMode.HAMMING, Image.Resampling.HAMMING),
        _core.Filter.lanczos: (InterpolationMode.LANCZOS, Image.Resampling.LANCZOS),
    }.items()
    for spelling in spellings
}


class Arguments:
    def __init__(self, guards: Guards, transform: Any) -> None:
        self.guards, self.transform = guards, transform
        self.name = name_of(transform)
        self.v2 = type(transform).__module__.startswith("torchvision.transforms.v2")

    def refuse(self, name: str) -> NoReturn:
        value = self.guards.field(self.transform, name)
        raise NotNative(f"{self.name} has no native form for {name}={value!r}")

    def read(self, name: str) -> Any:
        """The attribute, with lists and arrays turned into tuples."""
        return self._plain(self.guards.field(self.transform, name), name)

    def _plain(self, value: Any, name: str) -> object:
        kind = type(value)
        if kind in (list, tuple, torch.Size):
            return tuple(self._plain(item, name) for item in self.guards.contents(value))
        if kind is dict:
            keys = self.guards.contents(value)
            return {key: self._plain(self.guards.entry(value, key), name) for key in keys}
        is_tensor = kind is torch.Tensor and value.is_cpu and not value.requires_grad
        if kind is np.ndarray or is_tensor:
            return _Array(self.guards.result(value.tolist))
        if kind in _SCALARS or (isinstance(value, np.number) and kind.__module__ == "numpy"):
            return value
        self.refuse(name)

    def flag(self, name: str) -> bool:
        value = self.read(name)
        return bool(value) if type(value) in (bool, int, type(None)) else self.refuse(name)

    def number(self, name: str) -> float:
        value = self.read(name)
        return float(value) if _is_number(value) else self.refuse(name)

    def single(self, name: str) -> float:
        """As torch rounds it, to compare it with a tensor."""
        return float(np.float32(self.number(name)))

    def numbers(
        self, name: str, counts: tuple[int, ...], may_be_bare: bool = False
    ) -> tuple[float, ...]:
        """None counts as a sequence of none."""
        value = self.read(name)
        is_bare = may_be_bare and type(value) is not tuple
        items = () if value is None else (value,) if is_bare else value
        fits = type(items) is tuple and len(items) in counts and all(map(_is_number, items))
        return tuple(map(float, items)) if fits and value != () else self.refuse(name)

    def integer(self, name: str, least: int, most: int) -> int:
        value = self.read(name)
        return value if type(value) is int and least <= value <= most else self.refuse(name)

    def interval(self, name: str) -> tuple[float, float]:
        value = self.read(name)
        value = tuple(value.items) if type(value) is _Array and name == V2_LOG_RATIO else value
        if type(value) is tuple and len(value) == 2 and all(map(_is_number, value)):
            low, high = value
            if low <= high:
                return float(low), float(high)
        self.refuse(name)

    def integers(self, name: str, counts: tuple[int, ...], least: int) -> tuple[int, ...]:
        """One integer counts as a sequence of one, and None as a sequence of none."""
        value = self.read(name)
        items = () if value is None else value if type(value) is tuple else (value,)
        in_range = all(type(n) is int and least <= n <= _core.LONGEST_SIDE for n in items)
        if not in_range or len(items) not in counts or value == ():
            self.refuse(name)
        return items

    def size(self) -> tuple[int, int]:
        if type(self.read("size")) is not tuple:
            self.refuse("size")
        height, width = self.integers("size", counts=(2,), least=1)
        return height, width

    def filter(self, library: _core.Library) -> _core.Filter:
        mode = self.read("interpolation")
        if type(mode) is str and self.v2 and takes_strings():
            mode = next((known for known in InterpolationMode if known.value == mode), None)
        is_known = type(mode) in (InterpolationMode, Image.Resampling, int) and mode in _FILTERS
        # To Pillow the two kinds of nearest are one.
        is_exact = library is _core.Library.torch and mode is InterpolationMode.NEAREST_EXACT
        if not is_known or is_exact:
            self.refuse("interpolation")
        return _FILTERS[mode]

    def raw_fill(self) -> object:
        value = self.read(V2_FILL if self.v2 else "fill")
        if self.v2:
            value = value["others"] if type(value) is dict and list(value) == ["others"] else ()
        return value

    def fill(self, channels: int, library: _core.Library) -> int:
        """As a pixel of the core's. Pillow drops fractions, and torch does not."""
        value = self.raw_fill()
        items = (0,) if value is None else value if type(value) is tuple else (value,)
        are_levels = all(_is_number(n) and 0 <= n < 256 for n in items)
        if len(items) not in (1, channels) or not are_levels:
            self.refuse("fill")
        if library is _core.Library.torch and any(n % 1 for n in items):
            self.refuse("fill")
        return int.from_bytes(bytes(map(int, items * (3 // len(items)))), "little")

    def per_channel(self, name: str) -> None:
        """The attribute broadcasts over rows and columns, so that it acts on each pixel alike."""
        self.read(name)
        with tolerating(TypeError, ValueError, RuntimeError):
            shape = torch.as_tensor(self.guards.field(self.transform, name)).shape
            if len(shape) <= 1 or shape[1:] == (1, 1):
                return
        self.refuse(name)


class _Array:
    """Kept apart from a tuple, since torchvision takes arrays only in some places."""

    def __init__(self, items: Any) -> None:
        self.items = items


_SCALARS = (type(None), bool, int, float, str, torch.dtype, InterpolationMode, Image.Resampling)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float, np.float64) and abs(value) < 1e30 and math.isfinite(value)
