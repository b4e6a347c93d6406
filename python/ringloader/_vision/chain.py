"""Turns the transforms that an image goes through into a native chain."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from PIL import Image, ImageEnhance, ImageOps
from torchvision import tv_tensors

from .. import _core, _dialect
from .._facts import Facts, NotNative, name_of
from .._original import require_attributes
from .._program.pictures import Call, Form, ImageChain, Origin
from .arguments import Arguments
from .canvas import Canvas
from .known import MOVES, plan_move
from .move import Move, Trait, require_may_follow

_IMAGE_METHODS = (
    *("convert", "crop", "resize", "transpose", "tobytes"),
    *("rotate", "transform", "point", "filter", "histogram"),
)


def _require_plain_libraries(facts: Facts) -> None:
    if facts.result(tv_tensors._torch_function_helpers._must_return_subclass):
        raise NotNative("tv_tensors.set_return_type('TVTensor') is in force")
    require_attributes(facts, Image.Image, *_IMAGE_METHODS)
    require_attributes(facts, Image, "blend")
    require_attributes(facts, ImageOps, "expand")
    for name in ("Brightness", "Color", "Contrast", "Sharpness"):
        require_attributes(facts, getattr(ImageEnhance, name), "__init__", "enhance")
    _dialect.require_known_generator()


class View:
    """One way through known transforms. `shape` is that of an array or tensor that they get."""

    def __init__(
        self,
        facts: Facts,
        steps: Sequence[Any],
        form: Form,
        shape: tuple[int, ...] = (),
        area: float = math.inf,
    ) -> None:
        if not steps:
            raise NotNative("the dataset has no transform, and Pillow images cannot be collated")
        _require_plain_libraries(facts)
        canvas = Canvas(form, shape, area)
        self.moves: list[Move | None] = []
        """None for a conversion."""
        self.traits = Trait.NONE
        self.first_tensor = None if canvas.is_image else 0
        """How many steps it takes to get one."""
        for step in steps:
            self.moves.append(self._add(facts, step, canvas))
            if self.first_tensor is None and not canvas.is_image:
                self.first_tensor = len(self.moves)
        self.ends_in_image = canvas.is_image
        self.table, self.channels, self.dtype = canvas.table()
        self.description = " > ".join(map(name_of, steps))

    def _add(self, facts: Facts, step: Any, canvas: Canvas) -> Move | None:
        if name_of(step) not in MOVES:
            arguments = Arguments(facts, step)
            canvas.convert(step, arguments)
            if arguments.name == "Normalize" and arguments.flag("inplace"):
                self.traits |= Trait.IN_PLACE
            return None
        move = plan_move(facts, step, canvas)
        require_may_follow(self.traits, move.traits, name_of(step))
        self.traits |= move.traits
        if move.channels is not None:
            canvas.set_channels(move.channels)
        return move


def join(views: Sequence[View], links: list[tuple[_core.Transform, list[int]]]) -> ImageChain:
    return ImageChain(
        native=_core.Chain(links, [view.table for view in views]),
        kinds=tuple((view.channels, view.dtype) for view in views),
        random=any(Trait.RANDOM in view.traits for view in views),
        python_random=any(Trait.PYTHON_RANDOM in view.traits for view in views),
        descriptions=tuple(view.description for view in views),
        takes=frozenset(),
    )


def plan_chain(facts: Facts, origins: Sequence[Origin]) -> ImageChain:
    """The `origins` are views of one image."""
    chain, first = _plan_views(facts, origins), origins[0]
    if first.decoder is None:
        return chain
    channels = first.shape[0]
    if first.decoder.keeps_channels:  # Grey and colour may end alike, as by Normalize's broadcast.
        with contextlib.suppress(NotNative):
            other = _plan_views(facts, [replace(o, shape=(4 - channels, 1, 1)) for o in origins])
            if other.kinds == chain.kinds:
                colour, grey = (chain, other) if channels == 3 else (other, chain)
                return replace(
                    chain, native=colour.native.or_for_grey(grey.native), takes=frozenset({1, 3})
                )
    return replace(chain, takes=frozenset({channels}))


def _plan_views(facts: Facts, origins: Sequence[Origin]) -> ImageChain:
    """A call that several have in common draws once."""
    first = origins[0]
    area = math.inf if first.is_file else math.prod(first.node.example.shape[:2])
    views = [
        View(facts, [call.transform for call in o.calls], o.form, o.shape, area) for o in origins
    ]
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
        if (move := views[number].moves[place]) is not None:
            links.append((move.native, [n for n, _ in users[call]]))
    return join(views, links)
