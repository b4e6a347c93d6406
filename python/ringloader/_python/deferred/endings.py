"""Runs the known transforms with which a Compose ends as one native call.

Their Python would take as long as their kernels, and `ToTensor` and `Normalize` a pass each.
"""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from ringloader import _core
from ringloader._compat.fallbacks import NotNative, never_fails, tolerating
from ringloader._compat.torch_math import ask_torch
from ringloader._plan.guards import Guards, same_objects
from ringloader._plan.patch_detection import require_attributes
from ringloader._plan.planner import require_plain_torch
from ringloader._plan.program.images import Form, ImageChain
from ringloader._plan.vision.chain import View, join
from ringloader._plan.vision.image_state import ImageState
from ringloader._plan.vision.known import KNOWN, require_known
from ringloader._plan.vision.native_op import Trait
from ringloader._runtime.streams import claim_draws, global_stream, private_stream
from .images import count_image, pixels_of
from .patches import Patch, standing_in
from .workspace import Workspace, here

COMPOSES = v1.Compose, v2.Compose
_FORMS = {"RGB": Form.RGB, "L": Form.GREY}
_CROPS = v1.RandomCrop, v1.CenterCrop, v2.RandomCrop, v2.CenterCrop
_USUAL_MOST_PIXELS = (1 << 30) // 12
_PROBE = (5, 7)
_NO_DRAWS = _core.Stream(0)
# Planning costs as much as a few samples, so a Compose that is made anew for each gets no plan.
_CALLS_BEFORE_A_PLAN = 16
_MOST_PLANS = 256


@dataclass(frozen=True)
class _Ending:
    guards: Guards
    places: range  # Among the Compose's transforms.
    most_copied: int  # Pixels of an image that is not deferred.
    chain: ImageChain
    example: torch.Tensor
    """What the conversions make of an image of the probe's size."""

    def apply(self, image: _core.DeferredImage, workspace: Workspace) -> object:
        """None, having drawn nothing, if the transforms have to do it themselves."""
        chain, example = self.chain, self.example
        stream = global_stream(chain.python_random) if chain.random else _NO_DRAWS
        drawn = image.through(chain.native, stream, ask_torch)
        if drawn is not None and chain.random and not claim_draws(stream):
            drawn = image.through(chain.native, private_stream(chain.python_random), ask_torch)
        if drawn is None:
            return None
        count_image()
        ((channels, dtype),) = chain.kinds
        (rows, columns), (width, height) = _PROBE, drawn.image.size
        result = workspace.new_tensor("ending", (channels, height, width), dtype)
        drawn.write(chain.native, result.data_ptr(), result.nbytes)
        scaled = {columns: width, columns * channels: width * channels}
        scaled[rows * columns] = height * width
        strides = tuple(scaled.get(stride, stride) for stride in example.stride())
        if strides != result.stride():
            result = torch.empty_strided(result.shape, strides, dtype=dtype).copy_(result)
        return result if type(example) is torch.Tensor else tv_tensors.Image(result)


@never_fails
def _plan(steps: Sequence[Any], places: range, mode: str) -> _Ending:
    guards, steps = Guards(), steps[places.start : places.stop]
    require_plain_torch(guards)
    limit = guards.attribute(Image, "MAX_IMAGE_PIXELS")
    if limit is not None and limit < _USUAL_MOST_PIXELS:
        raise NotNative("Pillow might refuse a crop as too large")
    for step in steps:
        require_known(guards, step)
    view = View(guards, steps, ImageState(_FORMS[mode], area=math.inf))
    pairs = list(zip(steps, view.ops, strict=True))
    if Trait.ON_TENSOR in view.traits or all(view.ops):
        raise NotNative("it does not end in a conversion")
    chain = join([view], [(op.native, [0]) for _, op in pairs if op is not None])
    # Not the view's channels, since Normalize can broadcast one to three.
    set_to = [op.channels for op in view.ops if op is not None and op.channels]
    example: Any = Image.new({1: "L", 3: "RGB"}[set_to[-1]] if set_to else mode, _PROBE[::-1])
    for step in (step for step, op in pairs if op is None):
        example = step(example)
    if type(example) not in (torch.Tensor, tv_tensors.Image):
        raise NotNative("it ends in an unknown type")
    most_copied = 1 << (16 if isinstance(steps[0], _CROPS) else 22)
    return _Ending(guards, places, most_copied, chain, example.clone())


def _longest_ending(steps: Sequence[Any], mode: str) -> _Ending | None:
    """Around the first conversion to a tensor."""
    names = [type(step).__name__ if type(step) in KNOWN else None for step in steps]
    turns = (at for at, name in enumerate(names) if name in ("ToTensor", "PILToTensor", "ToImage"))
    if (turn := next(turns, None)) is None:
        return None
    first = max((at + 1 for at in range(turn) if names[at] is None), default=0)
    last = next((at for at in range(turn, len(steps)) if names[at] is None), len(steps))
    for start in range(first, turn + 1):
        for stop in range(last, turn, -1):
            with tolerating(NotNative):
                return _plan(steps, range(start, stop), mode)
    return None


class Endings:
    """The plans of one loader."""

    def __init__(self) -> None:
        self._plans: dict[tuple[int, str], tuple[Any, tuple[Any, ...], _Ending | None]] = {}
        self._calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._plans_left = _MOST_PLANS

    def plan_ahead(self, found: Sequence[Any]) -> None:
        """So that forked workers need not. It forgets all other plans."""
        kept = {(id(compose), mode) for compose in found for mode in _FORMS}
        self._plans = {key: plan for key, plan in self._plans.items() if key in kept and plan[2]}
        self._plans_left = _MOST_PLANS
        for compose in found:
            self._calls[compose] = _CALLS_BEFORE_A_PLAN
            self.of(compose, "RGB")
            self._calls[compose] = _CALLS_BEFORE_A_PLAN

    def of(self, compose: Any, mode: str) -> _Ending | None:
        if type(steps := vars(compose).get("transforms")) not in (list, tuple):
            return None
        _, planned, ending = self._plans.get((id(compose), mode), (None, (), None))
        if planned and same_objects(planned, steps) and (ending is None or ending.guards.hold()):
            return ending
        self._calls[compose] = calls = self._calls.get(compose, 0) + 1
        if calls < _CALLS_BEFORE_A_PLAN or self._plans_left <= 0:
            return None
        self._calls[compose], self._plans_left = 0, self._plans_left - 1
        ending = _longest_ending(planned := tuple(steps), mode)
        self._plans[id(compose), mode] = compose, planned, ending
        return ending


@standing_in
def _compose(original: Callable[..., Any], compose: Any, *inputs: Any, **named: Any) -> object:
    workspace = here.workspace
    endings: Endings | None = workspace and workspace.endings  # type: ignore[assignment]
    is_usual = type(compose) in COMPOSES and len(inputs) == 1 and not named
    is_image = is_usual and isinstance(inputs[0], Image.Image) and inputs[0].mode in _FORMS
    if not (workspace and endings and is_image):
        return original(compose, *inputs, **named)
    value, mode = inputs[0], inputs[0].mode
    if (ending := endings.of(compose, mode)) is None:
        return original(compose, value)
    skipped = range(0)
    for place, step in enumerate(compose.transforms):
        is_turn = place == ending.places.start
        if is_turn and (pixels := pixels_of(value, mode, ending.most_copied)) is not None:
            # The steps so far may have changed the later ones.
            is_valid = place == 0 or endings.of(compose, mode) is ending
            result = ending.apply(pixels, workspace) if is_valid and workspace.has_room() else None
            if result is not None:
                value, skipped = result, ending.places
        value = value if place in skipped else step(value)
    return value


def patches(guards: Guards) -> Iterator[Patch]:
    for cls, name in zip(COMPOSES, ("__call__", "forward"), strict=True):
        require_attributes(guards, cls, name)
        yield Patch(cls, name, _compose)
