"""The transforms that have a native form, and the proof that one is torchvision's own."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from ringloader import _core
from ringloader._compat.fallbacks import NotNative
from ringloader._compat.torch_settings import CHILDREN
from ringloader._plan.guards import Guards, name_of
from ringloader._plan.patch_detection import require_attributes, require_methods, require_no_hooks
from .arguments import Arguments
from .colours import COLOURS
from .geometry import GEOMETRY, WARPS
from .image_state import CONVERSIONS, ImageState
from .native_op import NativeOp, OpRule, Trait, all_traits, require_may_follow
from .policies import POLICIES
from .selfcheck import require_agreement

Children = Callable[[Any, Arguments, ImageState], NativeOp]  # Plans one child of a container.


def choices(plan_child: Children) -> dict[str, OpRule]:
    def children(arguments: Arguments, state: ImageState) -> list[NativeOp]:
        guards, transform = arguments.guards, arguments.transform
        held = guards.entry(vars(transform).get(CHILDREN, {}), "transforms")
        if type(held) in (torch.nn.ModuleList, torch.nn.Sequential):
            require_attributes(guards, type(held), "__iter__", "__len__", "__getitem__")
            held = guards.field(held, CHILDREN).values()
        elif type(held := guards.field(transform, "transforms")) not in (list, tuple):
            raise NotNative(f"{arguments.name} holds its transforms in a {name_of(held)}")
        ops = [plan_child(child, arguments, state) for child in guards.contents(held)]
        if not ops:
            raise NotNative(f"a {arguments.name} is empty")
        return ops

    def traits_of(ops: list[NativeOp], uses_python: bool) -> Trait:
        return all_traits(ops) | Trait.RANDOM | (Trait.PYTHON_RANDOM if uses_python else Trait.NONE)

    def apply(arguments: Arguments, state: ImageState) -> NativeOp:
        ops, probability = children(arguments, state), arguments.single("p")
        for earlier, later in itertools.combinations(ops, 2):
            require_may_follow(earlier.traits, later.traits, "a part of RandomApply")
        if not arguments.v2:  # It also applies at a draw that equals p.
            probability = math.nextafter(probability, math.inf)
        native = _core.sometimes(probability, [op.native for op in ops])
        return NativeOp(native, traits_of(ops, False))

    def order(arguments: Arguments, state: ImageState) -> NativeOp:
        ops = children(arguments, state)
        for earlier, later in itertools.permutations(ops, 2):
            require_may_follow(earlier.traits, later.traits, "a part of RandomOrder")
        native = _core.in_random_order([op.native for op in ops], arguments.v2)
        return NativeOp(native, traits_of(ops, not arguments.v2))

    def choice(arguments: Arguments, state: ImageState) -> NativeOp:
        ops = children(arguments, state)
        counts = (len(ops),) if arguments.v2 else (0, len(ops))
        weights = arguments.numbers("p", counts) or (1.0,) * len(ops)
        is_floats = not arguments.v2 or float in map(type, arguments.read("p"))
        if min(weights) < 0 or sum(weights) < 1e-30 or not is_floats:
            arguments.refuse("p")
        natives = [op.native for op in ops]
        if arguments.v2:
            return NativeOp(_core.choice_by_torch(natives, weights), traits_of(ops, False))
        totals = list(itertools.accumulate(weights))
        return NativeOp(_core.choice_by_python(natives, totals), traits_of(ops, True))

    parts = {"transforms": [v1.RandomHorizontalFlip(1), v1.CenterCrop((8, 11)), v1.CenterCrop(9)]}
    return {
        "RandomApply": OpRule(apply, [parts], repeats=6),
        "RandomOrder": OpRule(order, [parts], repeats=6),
        "RandomChoice": OpRule(choice, [parts, {**parts, "p": [0.6, 0.1, 0.3]}], repeats=8),
    }


_METHODS = ("__call__", "forward", "check_inputs", "make_params", "transform")


@functools.cache
def _private_methods(cls: type) -> set[str]:
    bases = (base for base in cls.__mro__ if base.__module__.startswith("torchvision."))
    members = (member for base in bases for member in vars(base).items())
    methods = (name for name, value in members if callable(value) and not isinstance(value, type))
    return {name for name in methods if name.startswith("_") and not name.endswith("__")}


def require_own_code(guards: Guards, transform: object) -> None:
    require_methods(guards, transform, *_METHODS, *_private_methods(cast(type, type(transform))))
    if not isinstance(transform, v2.Transform):  # Those have it only for the user's sake.
        require_methods(guards, transform, "get_params")
    if isinstance(transform, torch.nn.Module):
        require_no_hooks(guards, transform)


def require_known(guards: Guards, transform: object) -> None:
    cls = guards.type_of(transform)
    if cls not in KNOWN or not cls.__module__.startswith("torchvision."):
        raise NotNative(f"the transform {name_of(transform)} has no native form")
    require_own_code(guards, transform)


def children_of(guards: Guards, transform: object) -> tuple[Any, ...] | None:
    """None if it is not a container that only calls its children in order."""
    cls = guards.type_of(transform)
    if cls not in (v1.Compose, v2.Compose, torch.nn.Sequential):
        return None
    require_own_code(guards, transform)
    if cls is torch.nn.Sequential:
        children = guards.field(transform, CHILDREN).values()
    elif type(children := guards.field(transform, "transforms")) not in (list, tuple):
        raise NotNative(f"Compose holds its transforms in a {name_of(children)}")
    if not children and cls is v2.Compose:
        raise NotNative("a Compose is empty")
    return guards.contents(children)


def plan_op(guards: Guards, transform: object, state: ImageState) -> NativeOp:
    """For a known transform that is no conversion."""
    arguments = Arguments(guards, transform)
    rule, library = OPS[arguments.name], state.library(arguments)
    op = rule.plan(arguments, state)
    on_tensor = library is _core.Library.torch or arguments.name == "RandomErasing"
    require_agreement(type(transform), rule, on_tensor, state.channels, frozenset(guards.proved))
    traits = op.traits
    if arguments.name not in _CHOICES and Trait.PATCHES not in traits:
        keeps_strides = state.is_image or arguments.name == "RandomErasing"
        traits |= Trait.STEPS if keeps_strides else Trait.STEPS | Trait.ON_TENSOR
    return replace(op, traits=traits)


def _plan_child(child: object, container: Arguments, state: ImageState) -> NativeOp:
    guards = container.guards
    if (children := children_of(guards, child)) is not None:
        ops: list[NativeOp] = []
        for inner in children:
            op = _plan_child(inner, container, state)
            require_may_follow(all_traits(ops), op.traits, name_of(inner))
            ops.append(op)
        return NativeOp(_core.in_sequence([op.native for op in ops]), all_traits(ops))
    require_known(guards, child)
    if name_of(child) in OPS:
        op = plan_op(guards, child, state)
        if op.channels in (None, state.channels):
            return op
    raise NotNative(f"{name_of(child)} changes the image's type inside a {container.name}")


_CHOICES = choices(_plan_child)
OPS = {**GEOMETRY, **WARPS, **COLOURS, **POLICIES, **_CHOICES}
"""By class name, which v1 and v2 share."""
KNOWN = frozenset(
    getattr(api, name) for api in (v1, v2) for name in (*OPS, *CONVERSIONS) if hasattr(api, name)
)


def disagreements() -> Iterator[str]:
    """Compares every native op with torchvision's now, on an RGB image."""
    for cls in sorted((cls for cls in KNOWN if cls.__name__ in OPS), key=str):
        try:
            require_agreement(
                cls, OPS[cls.__name__], cls.__name__ == "RandomErasing", 3, frozenset()
            )
        except NotNative as refusal:
            yield str(refusal)
