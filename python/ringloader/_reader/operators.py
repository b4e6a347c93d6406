"""Operators, and the conditions that the reader can decide."""

import operator
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

import torch

from .._facts import MISSING, Unproved, name_of
from .._original import require_attributes, require_tensor_method
from .._program.nodes import Node
from .._program.numeric import computed
from .._program.pictures import Picture
from .._program.values import ARRAYS
from .frames import Part
from .symbols import Bound, BuiltDict, BuiltList, Method, Super, Zeros, is_immutable

if TYPE_CHECKING:
    from .reader import Reader

_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_NAMES = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "truediv",
    "//": "floordiv",
    "%": "mod",
    "**": "pow",
    "&": "and_",
    **_COMPARISONS,
}
_LIST_OPERATIONS: dict[tuple[str, type], Callable[[Any, Any], Any]] = {
    ("+", BuiltList): operator.add,
    ("+=", BuiltList): lambda left, right: operator.iadd(left.to_change(), right),
    ("*", int): operator.mul,
}
_MOST_REPEATS = 1 << 14


def binary(reader: "Reader", symbol: str, left: Any, right: Any) -> Any:
    if type(left) is BuiltList and (symbol, type(right)) in _LIST_OPERATIONS:
        if type(right) is int and right > _MOST_REPEATS:
            raise Unproved(f"repeats a list over {_MOST_REPEATS} times")
        result = _LIST_OPERATIONS[symbol, type(right)](left, right)
        return result if result is left else BuiltList(result)
    if symbol not in _NAMES and symbol[:-1] in _NAMES:
        # On a number or a string, `x += y` only binds x anew.
        if not is_immutable(left.example if isinstance(left, Node) else left):
            raise Unproved(f"changes a value in place, with {symbol}")
        if isinstance(left, Node):
            left.fix_type()
        symbol = symbol[:-1]
    if symbol not in _NAMES:
        raise Unproved(f"uses the operator {symbol}")
    if symbol in ("==", "!=") and (left is None or right is None):
        other = right if left is None else left
        if type(other) in (list, dict):
            return symbol == "!="
        if reader.is_object(other):
            _require_absent(reader, other, "__eq__", "__ne__")
            return symbol == "!="
    if {type(left), type(right)} == {tuple} and symbol == "+":
        return left + right
    name = _NAMES[symbol]
    require_tensor_method(reader.facts, f"__{name.rstrip('_')}__")
    function: Callable[[Any, Any], Any] = getattr(operator, name)
    return reader.apply(function, left, right, refine=computed)


def _require_absent(reader: "Reader", instance: Any, *names: str) -> None:
    for name in names:
        holder, _ = reader.facts.inherited(reader.facts.type_of(instance), name)
        if holder not in (None, object):
            raise Unproved(f"calls {name_of(instance)}.{name}")


def are_identical(left: Any, right: Any) -> bool:
    for one, other in ((left, right), (right, left)):
        if other is None or other is True or other is False:
            if isinstance(one, Node) and not isinstance(one, Picture):
                one.fix_type()
                if type(one.example) is bool:
                    break
                one = one.example
            return one is other
    raise Unproved("compares identities")


def length(reader: "Reader", value: Any) -> Any:
    kind = type(value)
    if kind in (tuple, BuiltList, BuiltDict):
        return len(value)
    if kind in (list, dict):
        return reader.facts.result(value.__len__)
    if kind is Part and value.accessor == "[]" and value.row is None:
        return reader.facts.result(value.table.__len__)
    if kind in ARRAYS:
        return reader.apply(operator.itemgetter(0), reader.attribute(value, "shape"))
    if reader.is_object(value):
        return reader.call(reader.special_method(value, "__len__"), [], {})
    return reader.apply(len, value)


def truth(reader: "Reader", value: Any) -> bool:
    kind = type(value)
    if isinstance(value, Node) or kind in (*ARRAYS, Part, Zeros):
        raise Unproved("branches on the data")
    if kind in (list, dict, tuple, BuiltList, BuiltDict):
        return bool(length(reader, value))
    if is_immutable(value):
        return bool(value)
    if kind is torch.nn.Sequential:
        require_attributes(reader.facts, kind, "__len__")
        return bool(reader.facts.result(value.__len__))
    if kind not in (FunctionType, Method, Bound, Super):
        _require_absent(reader, value, "__bool__", "__len__")
    return True


def contains(reader: "Reader", container: Any, item: Any) -> bool:
    if type(container) in (dict, BuiltDict) and is_immutable(item):
        known = type(container) is BuiltDict
        return item in container if known else reader.facts.entry(container, item) is not MISSING
    found = reader.apply(operator.contains, container, item)
    return truth(reader, found)
