"""Fused chains: known transforms that follow each other in a Compose, run as one native call.

Their Python would take as long as their kernels, and `ToTensor` and `Normalize` a pass each.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors

from ringloader import _core
from ringloader._compat import pillow
from ringloader._compat.fallbacks import NotNative, never_fails, tolerating
from ringloader._compat.tensors import interleaved_strides
from ringloader._compat.torch_math import ask_torch
from ringloader._plan.guards import Guards
from ringloader._plan.planner import require_plain_torch
from ringloader._plan.program.images import Form, ImageChain
from ringloader._plan.vision.chain import View, join
from ringloader._plan.vision.image_state import ImageState
from ringloader._plan.vision.known import KNOWN, children_of, require_known
from ringloader._plan.vision.native_op import Trait
from ringloader._runtime.streams import claim_draws, global_stream, private_stream
from .core import Core
from .files import load_if_sound
from .images import count_image, pixels_of
from .workspace import UNPARSED, Workspace

FORMS = {"RGB": Form.RGB, "L": Form.GREY}
_USUAL_MOST_PIXELS = (1 << 30) // 12
_PROBE = (5, 7)
_NO_DRAWS = _core.Stream(0)
_CONVERSIONS = "ToTensor", "PILToTensor", "ToImage"
_CROPS = "RandomCrop", "CenterCrop"
_SLOW_IN_PYTHON = {"RandomResizedCrop", "ColorJitter", "GaussianBlur"}
_BETWEEN_IMAGES = _SLOW_IN_PYTHON | {
    *("Resize", "CenterCrop", "RandomHorizontalFlip", "RandomVerticalFlip"),
    *("RandomGrayscale", "RandomSolarize"),
}
"""For these, `Drawn.keeps_info` knows what becomes of an image's `info`."""


@dataclass(frozen=True)
class Fused:
    guards: Guards
    places: range  # Among the Compose's transforms.
    mode: str
    first: str  # The name of its first transform.
    chain: ImageChain

    def apply(self, image: Any, workspace: Workspace) -> object:
        """If the guards hold. None, having drawn nothing, if the transforms have to do it."""
        raise NotImplementedError

    def _accepts(self, drawn: _core.Drawn) -> bool:
        return True

    def _draw(self, image: Any, is_sure_to_load: bool) -> _core.Drawn | None:
        if is_sure_to_load:
            load_if_sound(image)
        most_copied = 1 << (16 if self.first in _CROPS else 22)
        if (pixels := pixels_of(image, self.mode, most_copied)) is None:
            return None
        chain = self.chain
        stream = global_stream(chain.python_random) if chain.random else _NO_DRAWS
        drawn = pixels.through(chain.native, stream, ask_torch)
        if drawn and self._accepts(drawn) and chain.random and not claim_draws(stream):
            drawn = pixels.through(chain.native, private_stream(chain.python_random), ask_torch)
        return drawn if drawn and self._accepts(drawn) else None


@dataclass(frozen=True)
class _ToTensor(Fused):
    example: torch.Tensor
    """What the conversions make of an image of the probe's size."""

    def apply(self, image: Any, workspace: Workspace) -> object:
        may_raise_first = self.first == "RandomCrop"
        if not workspace.has_room() or (drawn := self._draw(image, not may_raise_first)) is None:
            return None
        count_image()
        ((channels, dtype),), (width, height) = self.chain.kinds, drawn.image.size
        rows, columns = _PROBE
        scaled = {columns: width, columns * channels: width * channels}
        scaled[rows * columns] = height * width
        strides = tuple(scaled.get(stride, stride) for stride in self.example.stride())
        is_interleaved = channels == 3 and strides == interleaved_strides(width)
        shape = (height, width, 3) if is_interleaved else (channels, height, width)
        result = workspace.new_tensor("fused", shape, dtype)
        drawn.write(self.chain.native, result.data_ptr(), result.nbytes, is_interleaved)
        if is_interleaved:
            result = result.permute(2, 0, 1).detach()
        elif strides != result.stride():
            result = torch.empty_strided(result.shape, strides, dtype=dtype).copy_(result)
        return result if type(self.example) is torch.Tensor else tv_tensors.Image(result)


@dataclass(frozen=True)
class _ToImage(Fused):
    def _accepts(self, drawn: _core.Drawn) -> bool:
        return drawn.keeps_info is not None

    def apply(self, image: Any, workspace: Workspace) -> object:
        given = getattr(image, "__dict__", {})
        is_plain = type(info := given.get("info")) is dict and "transparency" not in info
        if not (is_plain or (info is None and UNPARSED in given)):
            return None
        if (drawn := self._draw(image, self.first == "RandomResizedCrop")) is None:
            return None
        result = pillow.image_of(Core(self.mode, drawn.image))
        if drawn.keeps_info and "info" in given:
            result.info = given["info"].copy()
        elif drawn.keeps_info:
            del result.info
            vars(result)[UNPARSED] = given[UNPARSED]
        return result


def _view_of(guards: Guards, steps: Sequence[Any], mode: str) -> tuple[View, ImageChain]:
    require_plain_torch(guards)
    limit = guards.attribute(Image, "MAX_IMAGE_PIXELS")
    if limit is not None and limit < _USUAL_MOST_PIXELS:
        raise NotNative("Pillow might refuse a crop as too large")
    for step in steps:
        require_known(guards, step)
    view = View(guards, steps, ImageState(FORMS[mode], area=math.inf))
    return view, join([view], [(op.native, [0]) for op in view.ops if op is not None])


@never_fails
def _plan_to_tensor(steps: Sequence[Any], places: range, mode: str) -> Fused:
    guards, steps = Guards(), steps[places.start : places.stop]
    view, chain = _view_of(guards, steps, mode)
    if Trait.ON_TENSOR in view.traits or all(view.ops):
        raise NotNative("it does not end in a conversion")
    # Not the view's channels, since Normalize can broadcast one to three.
    set_to = [op.channels for op in view.ops if op is not None and op.channels]
    example: Any = Image.new({1: "L", 3: "RGB"}[set_to[-1]] if set_to else mode, _PROBE[::-1])
    for step, op in zip(steps, view.ops, strict=True):
        example = step(example) if op is None else example
    if type(example) not in (torch.Tensor, tv_tensors.Image):
        raise NotNative("it ends in an unknown type")
    return _ToTensor(guards, places, mode, type(steps[0]).__name__, chain, example.clone())


def _longest_to_tensor(steps: Sequence[Any], mode: str) -> Fused | None:
    """Around the first conversion to a tensor."""
    names = [type(step).__name__ if type(step) in KNOWN else None for step in steps]
    if (turn := next((at for at, name in enumerate(names) if name in _CONVERSIONS), None)) is None:
        return None
    first = max((at + 1 for at in range(turn) if names[at] is None), default=0)
    last = next((at for at in range(turn, len(steps)) if names[at] is None), len(steps))
    for start in range(first, turn + 1):
        for stop in range(last, turn, -1):
            with tolerating(NotNative):
                return _plan_to_tensor(steps, range(start, stop), mode)
    return None


def _flattened(guards: Guards, steps: Sequence[Any]) -> Iterator[Any]:
    for step in steps:
        children = children_of(guards, step)
        yield from (step,) if children is None else _flattened(guards, children)


def _names_in(steps: Sequence[Any]) -> Iterator[str | None]:
    """Of the transforms, also inside containers. None for each that is unknown."""
    for step in _flattened(Guards(), steps):
        name = type(step).__name__ if type(step) in KNOWN else None
        is_container = name == "RandomApply" and type(step.transforms) in (
            list,
            torch.nn.ModuleList,
        )
        yield from _names_in([*step.transforms]) if is_container else (name,)


def _is_between_images(step: object) -> bool:
    with tolerating(NotNative):
        return _BETWEEN_IMAGES.issuperset(never_fails(list)(_names_in([step])))
    return False


@never_fails
def _plan_to_image(steps: Sequence[Any], places: range) -> Fused:
    guards = Guards()
    steps = [*_flattened(guards, steps[places.start : places.stop])]
    if _SLOW_IN_PYTHON.isdisjoint(_names_in(steps)):
        raise NotNative("it would be no faster")
    _, chain = _view_of(guards, steps, "RGB")
    return _ToImage(guards, places, "RGB", type(steps[0]).__name__, chain)


def fuse(steps: Sequence[Any], mode: str) -> Iterator[Fused]:
    """For a Compose of these, which gets an image of that mode."""
    if (last := _longest_to_tensor(steps, mode)) is not None:
        yield last
    places = range(0 if mode != "RGB" else last.places.start if last else len(steps))
    for is_known, group in itertools.groupby(places, lambda at: _is_between_images(steps[at])):
        if is_known:
            own = [*group]
            with tolerating(NotNative):
                yield _plan_to_image(steps, range(own[0], own[-1] + 1))
