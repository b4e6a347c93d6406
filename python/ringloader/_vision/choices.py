"""RandomApply, RandomChoice and RandomOrder."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torchvision import transforms as v1

from .. import _core
from .._facts import NotNative, name_of
from .._original import require_attributes
from .arguments import Arguments
from .canvas import Canvas
from .move import Entry, Move, Trait, all_traits, require_may_follow

Children = Callable[[Any, Arguments, Canvas], Move]
"""Plans one child of a container."""


def choices(plan_child: Children) -> dict[str, Entry]:
    def children(arguments: Arguments, canvas: Canvas) -> list[Move]:
        facts, transform = arguments.facts, arguments.transform
        held = facts.entry(vars(transform).get("_modules", {}), "transforms")
        if type(held) in (torch.nn.ModuleList, torch.nn.Sequential):
            require_attributes(facts, type(held), "__iter__", "__len__", "__getitem__")
            held = facts.field(held, "_modules").values()
        elif type(held := facts.field(transform, "transforms")) not in (list, tuple):
            raise NotNative(f"{arguments.name} holds its transforms in a {name_of(held)}")
        if not (moves := [plan_child(child, arguments, canvas) for child in facts.contents(held)]):
            raise NotNative(f"a {arguments.name} is empty")
        return moves

    def traits_of(moves: list[Move], uses_python: bool) -> Trait:
        return (
            all_traits(moves) | Trait.RANDOM | (Trait.PYTHON_RANDOM if uses_python else Trait.NONE)
        )

    def apply(arguments: Arguments, canvas: Canvas) -> Move:
        moves, probability = children(arguments, canvas), arguments.single("p")
        for earlier, later in itertools.combinations(moves, 2):
            require_may_follow(earlier.traits, later.traits, "a part of RandomApply")
        if not arguments.v2:  # It also applies at a draw that equals p.
            probability = math.nextafter(probability, math.inf)
        return Move(
            _core.sometimes(probability, [m.native for m in moves]), traits_of(moves, False)
        )

    def order(arguments: Arguments, canvas: Canvas) -> Move:
        moves = children(arguments, canvas)
        for earlier, later in itertools.permutations(moves, 2):
            require_may_follow(earlier.traits, later.traits, "a part of RandomOrder")
        native = _core.in_random_order([move.native for move in moves], arguments.v2)
        return Move(native, traits_of(moves, not arguments.v2))

    def choice(arguments: Arguments, canvas: Canvas) -> Move:
        moves = children(arguments, canvas)
        counts = (len(moves),) if arguments.v2 else (0, len(moves))
        weights = arguments.numbers("p", counts) or (1.0,) * len(moves)
        is_floats = not arguments.v2 or float in map(type, arguments.read("p"))
        if min(weights) < 0 or sum(weights) < 1e-30 or not is_floats:
            arguments.refuse("p")
        natives = [move.native for move in moves]
        if arguments.v2:
            return Move(_core.choice_by_torch(natives, weights), traits_of(moves, False))
        totals = list(itertools.accumulate(weights))
        return Move(_core.choice_by_python(natives, totals), traits_of(moves, True))

    parts = {"transforms": [v1.RandomHorizontalFlip(1), v1.CenterCrop((8, 11)), v1.CenterCrop(9)]}
    return {
        "RandomApply": Entry(apply, [parts], repeats=6),
        "RandomOrder": Entry(order, [parts], repeats=6),
        "RandomChoice": Entry(choice, [parts, {**parts, "p": [0.6, 0.1, 0.3]}], repeats=8),
    }
