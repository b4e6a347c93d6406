"""Turns the transforms that an image goes through into a native chain."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from PIL import Image, ImageEnhance, ImageOps

from ringloader import _core
from ringloader._compat import library_probes
from ringloader._compat.fallbacks import NotNative, tolerating
from ringloader._compat.vision import returns_subclasses, torchvision_transforms
from ringloader._plan.guards import Guards, name_of
from ringloader._plan.patch_detection import require_attributes
from ringloader._plan.program.images import Call, ImageChain, Origin
from .arguments import Arguments
from .image_state import ImageState
from .known import OPS, plan_op
from .native_op import NativeOp, Trait, require_may_follow

_IMAGE_METHODS = "convert crop resize transpose tobytes rotate transform point filter histogram"


def _require_plain_libraries(guards: Guards) -> None:
    torchvision_transforms.require()
    if guards.result(returns_subclasses):
        raise NotNative("tv_tensors.set_return_type('TVTensor') is in force")
    require_attributes(guards, Image.Image, *_IMAGE_METHODS.split())
    require_attributes(guards, Image, "blend")
    require_attributes(guards, ImageOps, "expand")
    for name in ("Brightness", "Color", "Contrast", "Sharpness"):
        require_attributes(guards, getattr(ImageEnhance, name), "__init__", "enhance")
    library_probes.torch_generator.require()


class View:
    """One way through known transforms."""

    def __init__(self, guards: Guards, steps: Sequence[Any], state: ImageState) -> None:
        _require_plain_libraries(guards)
        self.ops: list[NativeOp | None] = []  # None for a conversion.
        self.traits = Trait.NONE
        self.first_tensor = None if state.is_image else 0  # How many steps it takes to get one.
        for step in steps:
            self.ops.append(self._add(guards, step, state))
            if self.first_tensor is None and not state.is_image:
                self.first_tensor = len(self.ops)
        self.ends_in_image = state.is_image
        self.table, self.values = state.table()
        self.channels, self.dtype = len(self.values), self.values.dtype
        self.description = " > ".join(map(name_of, steps))

    def _add(self, guards: Guards, step: object, state: ImageState) -> NativeOp | None:
        if name_of(step) not in OPS:
            arguments = Arguments(guards, step)
            state.convert(step, arguments)
            if arguments.name == "Normalize" and arguments.flag("inplace"):
                self.traits |= Trait.IN_PLACE
            return None
        op = plan_op(guards, step, state)
        require_may_follow(self.traits, op.traits, name_of(step))
        self.traits |= op.traits
        if op.channels is not None:
            state.set_channels(op.channels)
        return op


def join(views: Sequence[View], links: list[tuple[_core.Transform, list[int]]]) -> ImageChain:
    return ImageChain(
        native=_core.Chain(links, [view.table for view in views]),
        kinds=tuple((view.channels, view.dtype) for view in views),
        random=any(Trait.RANDOM in view.traits for view in views),
        python_random=any(Trait.PYTHON_RANDOM in view.traits for view in views),
        descriptions=tuple(view.description for view in views),
        takes=frozenset(),
        values=tuple(view.values for view in views),
    )


def plan_chain(guards: Guards, origins: Sequence[Origin]) -> ImageChain:
    """The `origins` are views of one image."""
    chain, first = _plan_views(guards, origins), origins[0]
    if first.decoder is None:
        return chain
    channels = first.shape[0]
    if first.decoder.keeps_channels:  # Grey and colour may end alike, as by Normalize's broadcast.
        with tolerating(NotNative):
            other = _plan_views(guards, [replace(o, shape=(4 - channels, 1, 1)) for o in origins])
            if other.kinds == chain.kinds:
                colour, grey = (chain, other) if channels == 3 else (other, chain)
                native = colour.native.or_for_grey(grey.native)
                values = chain.values if chain.has_the_values_of(other) else ()
                return replace(chain, native=native, takes=frozenset({1, 3}), values=values)
    return replace(chain, takes=frozenset({channels}))


def _plan_views(guards: Guards, origins: Sequence[Origin]) -> ImageChain:
    """A call that several have in common draws once."""
    first = origins[0]
    area = math.inf if first.is_file else math.prod(first.node.example.shape[:2])
    if not all(origin.calls for origin in origins):
        raise NotNative("the dataset has no transform, and Pillow images cannot be collated")
    views = [View(guards, o.transforms(), ImageState(o.form, o.shape, area)) for o in origins]
    if any(view.ends_in_image for view in views):
        raise NotNative("the transforms end in a Pillow image, not a tensor")
    users: dict[Call, list[tuple[int, int]]] = {}
    for number, origin in enumerate(origins):
        for place, call in enumerate(origin.calls):
            users.setdefault(call, []).append((number, place))

    links = []
    for call in sorted(users, key=lambda call: call.number):
        (number, place), *others = users[call]
        shares_a_tensor = bool(others) and place + 1 >= (views[number].first_tensor or 0)
        if shares_a_tensor and any(Trait.IN_PLACE in views[n].traits for n, _ in users[call]):
            raise NotNative("a transform works in place on a tensor that several views share")
        if (op := views[number].ops[place]) is not None:
            links.append((op.native, [n for n, _ in users[call]]))
    return join(views, links)
