"""What an image has become, part of the way through a chain.

Conversions and normalisations act on each value alone. So the user's own transforms are run on the
256 values that a byte can have, and the result is kept as a table.
"""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from ringloader import _core
from ringloader._compat.fallbacks import NotNative, refusing
from ringloader._compat.tensors import ELEMENT_TYPES
from ringloader._plan.program.images import LEVELS, Form, bytes_of, native_table
from .arguments import Arguments

_TO_OTHER_TYPES = ("ToPILImage", "ToTensor", "PILToTensor", "ToImage", "ToPureTensor")
CONVERSIONS = (*_TO_OTHER_TYPES, "Normalize", "ConvertImageDtype", "ToDtype")


def _ramp(form: Form, shape: tuple[int, ...]) -> Any:
    """An image of one row that holds each byte value, in the form of the samples."""
    row = np.arange(LEVELS, dtype=np.uint8)[None]
    if form is Form.OPENED:
        raise NotNative('an image is opened without convert("RGB"), so its mode is unknown')
    if form in (Form.GREY, Form.RGB):
        return Image.fromarray(row).convert("L" if form is Form.GREY else "RGB")
    if form is Form.TENSOR:
        return torch.from_numpy(row).repeat(*shape[:-2], 1, 1)
    return row if len(shape) == 2 else row[..., None].repeat(shape[2], axis=2)


class ImageState:
    def __init__(self, form: Form, shape: tuple[int, ...] = (), area: float = 0) -> None:
        self.area = area  # About how many pixels it has. Only speed depends on it.
        self._ramp = _ramp(form, shape)
        """After the levels come the values that erasing has written."""
        self._type_is_random = False
        self._normalize: Any = None

    @property
    def is_image(self) -> bool:
        return isinstance(self._ramp, Image.Image)

    @property
    def channels(self) -> int:
        return len(self._ramp.mode if self.is_image else self._ramp)

    def library(self, arguments: Arguments) -> _core.Library | None:
        """Whose kernels the transform would use. None where only moving pixels is native."""
        if self.is_image:
            return _core.Library.pillow
        if not torch.is_tensor(self._ramp) or self._ramp.ndim != 3:
            raise NotNative(f"{arguments.name} gets an array, or a tensor without channels")
        self._type_is_random |= not arguments.v2
        return _core.Library.torch if arguments.v2 and self.holds_levels() else None

    def require_library(self, arguments: Arguments) -> _core.Library:
        if (library := self.library(arguments)) is None:
            takes = "Pillow images and uint8 tensors" if arguments.v2 else "Pillow images"
            raise NotNative(f"{arguments.name} gets a tensor, and is native on {takes}")
        return library

    def medium(self, arguments: Arguments) -> _core.Medium:
        return _core.Medium(self.require_library(arguments), self.channels == 1)

    def require_known_mean(self, arguments: Arguments) -> None:
        """For contrast. Beyond that size, torch's sum depends on its build and its threads."""
        if not self.is_image and self.area > _core.MOST_PIXELS_FOR_CONTRAST:
            raise NotNative(
                f"{arguments.name} changes the contrast of a tensor that may have over "
                f"{_core.MOST_PIXELS_FOR_CONTRAST:,} pixels"
            )

    def holds_levels(self) -> bool:
        """Whether the values are still the bytes that the core has."""
        ramp = self._ramp
        if not torch.is_tensor(ramp):
            return True
        is_bytes = ramp.dtype is torch.uint8 and ramp.shape[-1] == LEVELS
        return is_bytes and bool((ramp == torch.arange(LEVELS)).all())

    def black_is_zero(self) -> bool:
        return not any(bytes_of(self._tensor()[:, 0]))

    def set_channels(self, channels: int) -> None:
        """While it holds levels."""
        if self.is_image:
            self._ramp = _ramp(Form.GREY if channels == 1 else Form.RGB, ())
        else:
            self._replace(_ramp(Form.TENSOR, (channels, 1, 1)))

    def _replace(self, ramp: torch.Tensor) -> None:
        self._ramp = tv_tensors.Image(ramp) if type(self._ramp) is tv_tensors.Image else ramp

    def add_patch_value(self, values: tuple[float, ...], arguments: Arguments) -> int:
        """Returns its number. Later conversions act on it as on the pixels."""
        if not self._ramp.is_floating_point():
            raise NotNative(f"{arguments.name} gets a tensor of {self._ramp.dtype}")
        column = torch.tensor(values).to(self._ramp.dtype).view(-1, 1, 1)
        self._replace(torch.cat([self._ramp, column.expand(self.channels, 1, 1)], dim=2))
        return int(self._ramp.shape[2]) - LEVELS - 1

    def convert(self, transform: Any, arguments: Arguments) -> None:
        name = arguments.name
        if name == "ToPILImage":
            if arguments.read("mode") not in (None, "L", "RGB"):
                arguments.refuse("mode")
            if not self.holds_levels():
                raise NotNative("ToPILImage is native only on bytes")
        elif name == "Normalize":
            arguments.per_channel("mean")
            arguments.per_channel("std")
            arguments.flag("inplace")
            self._normalize = transform
        elif name in ("ToDtype", "ConvertImageDtype"):
            dtype = arguments.read("dtype")
            if name == "ToDtype":
                arguments.flag("scale")
            if type(dtype) is dict and self._type_is_random:
                arguments.refuse("dtype")

        before = self._ramp
        # A float that an integer cannot hold converts differently in vector and scalar code.
        unbounded = torch.is_tensor(before) and before.is_floating_point()
        unbounded = unbounded and not bool(((before >= 0) & (before <= 1)).all())
        with refusing(f"{name} fails on these images: {{error}}"):
            self._ramp = transform(before)
        if unbounded and not self._ramp.is_floating_point():
            raise NotNative(f"{name} turns floats outside 0 to 1 into integers")

    def _tensor(self) -> torch.Tensor:
        ramp = self._ramp
        if self.is_image:
            ramp = _ramp(Form.TENSOR, (self.channels, 1, 1))
        if not torch.is_tensor(ramp):
            raise NotNative("the transforms end in an array, not a tensor")
        if ramp.dtype not in ELEMENT_TYPES or ramp.element_size() > 8:
            raise NotNative(f"the transforms end in {ramp.dtype}")
        if ramp.shape[:-1] not in ((1, 1), (3, 1)):
            raise NotNative("the transforms change the number of channels")
        return ramp.as_subclass(torch.Tensor)[:, 0]

    def table(self) -> tuple[_core.Table, torch.Tensor]:
        """With its values, by channel. That of a Pillow image has its bytes."""
        values, last = self._tensor(), self._normalize
        guesses = (
            torch.as_tensor(numbers, dtype=torch.float32).flatten().expand(len(values)).tolist()
            for numbers in ((0, 1) if last is None else (last.mean, last.std))
        )
        return native_table(values, *guesses), values
