"""The transforms that have a native form, and the proof that one is torchvision's own."""

from dataclasses import replace
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from .. import _core
from .._facts import Facts, NotNative, name_of
from .._original import require_methods, require_no_hooks
from .arguments import Arguments
from .canvas import CONVERSIONS, Canvas
from .choices import choices
from .colours import COLOURS
from .geometry import GEOMETRY
from .move import Move, Trait, all_traits, require_may_follow
from .policies import POLICIES
from .selfcheck import require_agreement
from .warps import WARPS

_METHODS = (
    *("__call__", "forward", "check_inputs", "make_params", "transform"),
    *("_call_kernel", "_needs_transform_list", "_generate_value", "_augmentation_space"),
    *("_get_random_item", "_apply_image_or_video_transform"),
    *("_flatten_and_extract_image_or_video", "_unflatten_and_insert_image_or_video"),
)


def require_own_code(facts: Facts, transform: Any) -> None:
    require_methods(facts, transform, *_METHODS)
    if not isinstance(transform, v2.Transform):  # Those have it only for the user's sake.
        require_methods(facts, transform, "get_params")
    if isinstance(transform, torch.nn.Module):
        require_no_hooks(facts, transform)


def require_known(facts: Facts, transform: Any) -> None:
    cls = facts.type_of(transform)
    if cls not in KNOWN or not cls.__module__.startswith("torchvision."):
        raise NotNative(f"the transform {name_of(transform)} has no native form")
    require_own_code(facts, transform)


def children_of(facts: Facts, transform: Any) -> tuple[Any, ...] | None:
    """None if it is not a container that only calls its children in order."""
    cls = facts.type_of(transform)
    if cls not in (v1.Compose, v2.Compose, torch.nn.Sequential):
        return None
    require_own_code(facts, transform)
    if cls is torch.nn.Sequential:
        children = facts.field(transform, "_modules").values()
    elif type(children := facts.field(transform, "transforms")) not in (list, tuple):
        raise NotNative(f"Compose holds its transforms in a {name_of(children)}")
    if not children and cls is v2.Compose:
        raise NotNative("a Compose is empty")
    return facts.contents(children)


def plan_move(facts: Facts, transform: Any, canvas: Canvas) -> Move:
    """For a known transform that is no conversion."""
    arguments = Arguments(facts, transform)
    entry, library = MOVES[arguments.name], canvas.library(arguments)
    move = entry.plan(arguments, canvas)
    require_agreement(type(transform), entry, library, canvas.channels, frozenset(facts.proved))
    traits = move.traits
    if arguments.name not in _CHOICES and Trait.PATCHES not in traits:
        keeps_strides = canvas.is_image or arguments.name == "RandomErasing"
        traits |= Trait.STEPS if keeps_strides else Trait.STEPS | Trait.ON_TENSOR
    return replace(move, traits=traits)


def _plan_child(child: Any, container: Arguments, canvas: Canvas) -> Move:
    facts = container.facts
    if (children := children_of(facts, child)) is not None:
        moves: list[Move] = []
        for inner in children:
            move = _plan_child(inner, container, canvas)
            require_may_follow(all_traits(moves), move.traits, name_of(inner))
            moves.append(move)
        return Move(_core.in_sequence([move.native for move in moves]), all_traits(moves))
    require_known(facts, child)
    if name_of(child) in MOVES:
        move = plan_move(facts, child, canvas)
        if move.channels in (None, canvas.channels):
            return move
    raise NotNative(f"{name_of(child)} changes the image's type inside a {container.name}")


_CHOICES = choices(_plan_child)
MOVES = {**GEOMETRY, **WARPS, **COLOURS, **POLICIES, **_CHOICES}
"""By class name, which v1 and v2 share."""
KNOWN = frozenset(
    getattr(api, name) for api in (v1, v2) for name in (*MOVES, *CONVERSIONS) if hasattr(api, name)
)
