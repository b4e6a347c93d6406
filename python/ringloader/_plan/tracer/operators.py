"""Operators, and the conditions and loops that are the same for every sample."""

import operator
from collections.abc import Callable, Iterator
from types import FunctionType

import torch

from ringloader._compat.fallbacks import Unproved, note_fallback
from ringloader._compat.torch_settings import CHILDREN
from ringloader._plan.guards import MISSING, name_of
from ringloader._plan.patch_detection import require_attributes, require_tensor_method
from ringloader._plan.program.images import ImageNode
from ringloader._plan.program.nodes import Node
from ringloader._plan.program.numeric import computed
from ringloader._plan.program.values import ARRAYS
from . import symbols
from .symbols import Bound, BuiltDict, BuiltList, Method, TablePart, Value, is_immutable
from .tracing import Args, Kwargs, Tracing

_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"}
_NAMES |= {"**": "pow", "&": "and_", **_COMPARISONS}
_LIST_OPERATIONS: dict[tuple[str, type], Callable[[Value, Value], Value]] = {
    ("+", BuiltList): operator.add,
    ("+=", BuiltList): lambda left, right: operator.iadd(left.to_change(), right),
    ("*", int): operator.mul,
}
_MOST_REPEATS = 1 << 14


def binary(tracer: Tracing, symbol: str, left: Value, right: Value) -> object:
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
        if tracer.is_object(other):
            _require_absent(tracer, other, "__eq__", "__ne__")
            return symbol == "!="
    if {type(left), type(right)} == {tuple} and symbol == "+":
        return left + right
    name = _NAMES[symbol]
    require_tensor_method(tracer.guards, f"__{name.rstrip('_')}__")
    function: Callable[[Value, Value], Value] = getattr(operator, name)
    return tracer.apply(function, left, right, refine=computed)


def _require_absent(tracer: Tracing, instance: object, *names: str) -> None:
    for name in names:
        holder, _ = tracer.guards.inherited(tracer.guards.type_of(instance), name)
        if holder not in (None, object):
            raise Unproved(f"calls {name_of(instance)}.{name}")


def are_identical(left: object, right: object) -> bool:
    for one, other in ((left, right), (right, left)):
        if other is None or other is True or other is False:
            if isinstance(one, Node) and not isinstance(one, ImageNode):
                one.fix_type()
                if type(one.example) is bool:
                    break
                one = one.example
            return one is other
    raise Unproved("compares identities")


def length(tracer: Tracing, value: Value) -> Value:
    kind = type(value)
    if kind in (tuple, BuiltList, BuiltDict):
        return len(value)
    if kind in (list, dict):
        return tracer.guards.result(value.__len__)
    if kind is TablePart and value.accessor == "[]" and value.row is None:
        return tracer.guards.result(value.table.__len__)
    if kind in ARRAYS:
        return tracer.apply(operator.itemgetter(0), tracer.attribute(value, "shape"))
    if tracer.is_object(value):
        return tracer.call(tracer.special_method(value, "__len__"), [], {})
    return tracer.apply(len, value)


def truth(tracer: Tracing, value: Value) -> bool:
    kind = type(value)
    if isinstance(value, Node) or kind in (*ARRAYS, TablePart, symbols.Zeros):
        raise Unproved("branches on the data")
    if kind in (list, dict, tuple, BuiltList, BuiltDict):
        return bool(length(tracer, value))
    if is_immutable(value):
        return bool(value)
    if kind is torch.nn.Sequential:
        require_attributes(tracer.guards, kind, "__len__")
        return bool(tracer.guards.result(value.__len__))
    if kind not in (FunctionType, Method, Bound, symbols.Super):
        _require_absent(tracer, value, "__bool__", "__len__")
    return True


def contains(tracer: Tracing, container: Value, item: Value) -> bool:
    if type(container) in (dict, BuiltDict) and is_immutable(item):
        known = type(container) is BuiltDict
        return item in container if known else tracer.guards.entry(container, item) is not MISSING
    found = tracer.apply(operator.contains, container, item)
    return truth(tracer, found)


_LONGEST = 64


def iterate(tracer: Tracing, value: Value) -> Iterator[Value]:
    kind, guards = type(value), tracer.guards
    if kind is symbols.Iteration:
        return value.items  # type: ignore[no-any-return]
    if kind in (torch.nn.ModuleList, torch.nn.Sequential):
        require_attributes(guards, kind, "__iter__")
        value, kind = guards.contents(guards.field(value, CHILDREN).values()), tuple
    if kind not in (tuple, list, dict, range, BuiltList, BuiltDict):
        raise Unproved("has a loop over something other than a fixed list or range")
    if len(value) > _LONGEST:
        raise Unproved(f"has a loop of over {_LONGEST} rounds")
    return iter(guards.contents(value) if kind in (list, dict) else value)


def call_builtin(tracer: Tracing, function: Value, arguments: Args, keywords: Kwargs) -> object:
    """One of `BUILTINS`. The lazy ones stay lazy, as the order of calls decides that of draws."""
    if keywords and (function is not zip or set(keywords) != {"strict"}):
        raise Unproved(f"passes a keyword to {function.__name__}")
    if function is range and all(map(is_immutable, arguments)):
        return tracer.attempt(range, *arguments)
    if function in (list, tuple) and len(arguments) <= 1:
        items = list(iterate(tracer, arguments[0])) if arguments else []
        return BuiltList(items) if function is list else tuple(items)
    if function is enumerate and len(arguments) == 1:
        return symbols.Iteration(enumerate(iterate(tracer, arguments[0])))
    if function is zip and all(type(flag) is bool for flag in keywords.values()):
        return symbols.Iteration(_zipped([iterate(tracer, a) for a in arguments], **keywords))
    if function is map and len(arguments) == 2:
        change, given = arguments[0], iterate(tracer, arguments[1])
        return symbols.Iteration(tracer.call(change, [item], {}) for item in given)
    raise Unproved(f"calls {function.__name__} in a way that is no fixed loop")


def _zipped(columns: list[Iterator[Value]], strict: bool = False) -> Iterator[object]:
    try:
        yield from zip(*columns, strict=strict)
    except ValueError as error:
        note_fallback(error)
        raise Unproved("zips lists of different lengths") from None


BUILTINS = [f"builtins.{name}" for name in ("range", "list", "tuple", "enumerate", "zip", "map")]
