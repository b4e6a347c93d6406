"""Iteration over what is the same for every sample. The machine unrolls such loops."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from .._facts import Unproved
from .._interruptions import pass_on_interruption
from .._original import require_attributes
from .symbols import BuiltDict, BuiltList, Iteration, is_immutable

if TYPE_CHECKING:
    from .reader import Reader

_LONGEST = 64


def iterate(reader: "Reader", value: Any) -> Iterator[Any]:
    kind, facts = type(value), reader.facts
    if kind is Iteration:
        return value.items  # type: ignore[no-any-return]
    if kind in (torch.nn.ModuleList, torch.nn.Sequential):
        require_attributes(facts, kind, "__iter__")
        value, kind = facts.contents(facts.field(value, "_modules").values()), tuple
    if kind not in (tuple, list, range, BuiltList, BuiltDict):
        raise Unproved("has a loop over something other than a fixed list or range")
    if len(value) > _LONGEST:
        raise Unproved(f"has a loop of over {_LONGEST} rounds")
    return iter(facts.contents(value) if kind is list else value)


def call(reader: "Reader", function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """One of `BUILTINS`. The lazy ones stay lazy, as the order of calls decides that of draws."""
    if keywords and (function is not zip or set(keywords) != {"strict"}):
        raise Unproved(f"passes a keyword to {function.__name__}")
    if function is range and all(map(is_immutable, arguments)):
        return reader.attempt(range, *arguments)
    if function in (list, tuple) and len(arguments) <= 1:
        items = list(iterate(reader, arguments[0])) if arguments else []
        return BuiltList(items) if function is list else tuple(items)
    if function is enumerate and len(arguments) == 1:
        return Iteration(enumerate(iterate(reader, arguments[0])))
    if function is zip and all(type(flag) is bool for flag in keywords.values()):
        return Iteration(_zipped([iterate(reader, a) for a in arguments], **keywords))
    if function is map and len(arguments) == 2:
        change, given = arguments[0], iterate(reader, arguments[1])
        return Iteration(reader.call(change, [item], {}) for item in given)
    raise Unproved(f"calls {function.__name__} in a way that is no fixed loop")


def _zipped(columns: list[Iterator[Any]], strict: bool = False) -> Iterator[Any]:
    try:
        yield from zip(*columns, strict=strict)
    except ValueError as error:
        pass_on_interruption(error)
        raise Unproved("zips lists of different lengths") from None


BUILTINS = [f"builtins.{name}" for name in ("range", "list", "tuple", "enumerate", "zip", "map")]
