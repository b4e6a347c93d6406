"""Turns a transform, usually a Compose, into a native chain.

Geometry runs natively. Conversions and normalisations act on each value alone, so the user's own
transforms are run on the 256 values that a byte can have, and the result is kept as a table.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from .. import _core, _dialect
from .._dlpack import ELEMENT_TYPES
from .._facts import Facts, NotNative, name_of
from .._original import require_attributes, require_methods, require_no_hooks
from .._program.pictures import Form, ImageChain
from .arguments import Arguments
from .geometry import MOVES, Move
from .selfcheck import require_agreement

_CONVERSIONS = (
    "ToPILImage",
    "ToTensor",
    "PILToTensor",
    "ToImage",
    "ToPureTensor",
    "ConvertImageDtype",
    "ToDtype",
    "Normalize",
)
KNOWN = frozenset(
    getattr(api, name) for api in (v1, v2) for name in (*MOVES, *_CONVERSIONS) if hasattr(api, name)
)
_METHODS = (
    "__call__",
    "forward",
    "check_inputs",
    "make_params",
    "transform",
    "_call_kernel",
    "_needs_transform_list",
)


def _require_own_code(facts: Facts, transform: Any) -> None:
    require_methods(facts, transform, *_METHODS)
    if not isinstance(transform, v2.Transform):  # Those have it only for the user's sake.
        require_methods(facts, transform, "get_params")
    if isinstance(transform, torch.nn.Module):
        require_no_hooks(facts, transform)


def require_known(facts: Facts, transform: Any) -> None:
    cls = facts.type_of(transform)
    if cls not in KNOWN or not cls.__module__.startswith("torchvision."):
        raise NotNative(f"the transform {name_of(transform)} has no native form")
    _require_own_code(facts, transform)


def children_of(facts: Facts, transform: Any) -> tuple[Any, ...] | None:
    """None if it is not a container."""
    cls = facts.type_of(transform)
    if cls not in (v1.Compose, v2.Compose, torch.nn.Sequential):
        return None
    _require_own_code(facts, transform)
    if cls is torch.nn.Sequential:
        children = facts.field(transform, "_modules").values()
    elif type(children := facts.field(transform, "transforms")) not in (list, tuple):
        raise NotNative(f"Compose holds its transforms in a {name_of(children)}")
    if not children and cls is v2.Compose:
        raise NotNative("a Compose is empty")
    return facts.contents(children)


def _ramp(form: Form, shape: tuple[int, ...]) -> Any:
    """An image of one row that holds each byte value, in the form of the samples."""
    row = np.arange(256, dtype=np.uint8)[None]
    if form is Form.OPENED:
        raise NotNative('an image is opened without convert("RGB"), so its mode is unknown')
    if form in (Form.GREY, Form.RGB):
        return Image.fromarray(row).convert("L" if form is Form.GREY else "RGB")
    if form is Form.TENSOR:
        return torch.from_numpy(row).repeat(*shape[:-2], 1, 1)
    return row if len(shape) == 2 else row[..., None].repeat(shape[2], axis=2)


class _Values:
    """What has become of each byte value so far."""

    def __init__(self, facts: Facts, ramp: Any) -> None:
        self._facts = facts
        self.ramp = ramp
        self._is_first = True
        self._type_is_random = False
        self._normalize: Any = None

    def convert(self, transform: Any) -> None:
        arguments = Arguments(self._facts, transform)
        name = name_of(transform)
        if name == "ToPILImage":
            if arguments.read("mode") not in (None, "L", "RGB"):
                arguments.refuse("mode")
            if not self._is_first:
                raise NotNative("ToPILImage is native only as the first transform")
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

        before, self._is_first = self.ramp, False
        # A float that an integer cannot hold converts differently in vector and scalar code.
        unbounded = torch.is_tensor(before) and before.is_floating_point()
        unbounded = unbounded and not bool(((before >= 0) & (before <= 1)).all())
        try:
            self.ramp = transform(before)
        except Exception as error:
            raise NotNative(f"{name} fails on these images: {error}") from None
        if unbounded and not self.ramp.is_floating_point():
            raise NotNative(f"{name} turns floats outside 0 to 1 into integers")

    def move(self, transform: object, move: Move, arguments: Arguments) -> None:
        """On a tensor, a move is native only if it gives the same as before the conversion."""
        self._is_first = False
        if isinstance(self.ramp, Image.Image):
            has_fill = name_of(transform) == "RandomCrop" and type(arguments.raw_fill()) is tuple
            if self.ramp.mode == "L" and has_fill and len(arguments.raw_fill()) != 1:
                arguments.refuse("fill")
            return
        if not torch.is_tensor(self.ramp) or self.ramp.ndim != 3:
            raise NotNative(f"{name_of(transform)} gets an array, or a tensor without channels")
        if move.resamples:
            raise NotNative(f"{name_of(transform)} gets a tensor, and is native on Pillow images")
        zero_stays = not self.table().view(torch.uint8).view(len(self.ramp), 256, -1)[:, 0].any()
        if move.may_pad and not (move.pads_with_zero and zero_stays):
            raise NotNative(f"{name_of(transform)} pads a tensor with something other than black")
        self._type_is_random |= not arguments.v2

    def guess_formula(self, channels: int) -> list[list[float]]:
        """Means and deviations. The core uses them only if they give the table bit for bit."""
        last = self._normalize
        given = (0, 1) if last is None else (last.mean, last.std)
        flat = [
            torch.as_tensor(numbers, dtype=torch.float32).flatten().tolist() for numbers in given
        ]
        return [numbers * channels if len(numbers) == 1 else numbers for numbers in flat]

    def table(self) -> torch.Tensor:
        ramp = self.ramp
        if not torch.is_tensor(ramp):
            raise NotNative("the transforms end in a Pillow image or an array, not a tensor")
        if ramp.dtype not in ELEMENT_TYPES or ramp.element_size() > 8:
            raise NotNative(f"the transforms end in {ramp.dtype}")
        if ramp.shape not in ((1, 1, 256), (3, 1, 256)):
            raise NotNative("the transforms change the number of channels")
        return ramp.as_subclass(torch.Tensor).reshape(-1, 256).contiguous()


def plan_chain(
    facts: Facts,
    steps: Sequence[Any],
    form: Form,
    shape: tuple[int, ...] = (),
    may_end_in_image: bool = False,
) -> ImageChain:
    """The `steps` are known transforms. `shape` is that of an array or tensor that they get."""
    if not steps:
        raise NotNative("the dataset has no transform, and Pillow images cannot be collated")
    if facts.result(tv_tensors._torch_function_helpers._must_return_subclass):
        raise NotNative("tv_tensors.set_return_type('TVTensor') is in force")
    require_attributes(facts, Image.Image, "convert", "crop", "resize", "transpose", "tobytes")
    require_attributes(facts, ImageOps, "expand")
    _dialect.require_known_generator()

    values = _Values(facts, _ramp(form, shape))
    moves = []
    for step in steps:
        if name_of(step) in MOVES:
            arguments = Arguments(facts, step)
            moves.append(MOVES[name_of(step)][0](arguments))
            values.move(step, moves[-1], arguments)
            require_agreement(type(step), frozenset(facts.proved))
        else:
            values.convert(step)
    if may_end_in_image and isinstance(values.ramp, Image.Image):
        values.ramp = torch.arange(256, dtype=torch.uint8).repeat(len(values.ramp.mode), 1, 1)
    table = values.table()
    entries = table.view(torch.uint8).numpy().tobytes()
    return ImageChain(
        native=_core.Chain(
            [move.native for move in moves], entries, len(table), *values.guess_formula(len(table))
        ),
        channels=len(table),
        dtype=table.dtype,
        random=any(move.random for move in moves),
        description=" > ".join(map(name_of, steps)),
    )
