"""The closed list of library functions and methods. None has a side effect on plain data."""

import operator
import re
from collections.abc import Callable

import numpy as np
import torch

from ringloader._compat.fallbacks import Unproved
from ringloader._compat.names import ONE_HOT
from ringloader._plan.guards import MISSING, name_of
from ringloader._plan.patch_detection import require_function, require_tensor_method
from ringloader._plan.program.arrays import ArrayRow
from ringloader._plan.program.images import ImageNode
from ringloader._plan.program.lists import ListItem
from ringloader._plan.program.nodes import Node, example_of, itself
from ringloader._plan.program.numeric import concatenated, converted, rearranged
from ringloader._plan.program.values import ARRAYS, NUMPY_ARRAYS, NUMPY_NUMBERS, shape_of
from . import operators, symbols
from .subscripts import subscript
from .symbols import CONTAINERS, BuiltDict, BuiltList, Value, is_immutable, library_name
from .tracing import Args, Kwargs, Tracing

Rule = Callable[[Tracing, Value, Args, Kwargs], Value]


def _names(prefix: str, names: str) -> list[str]:
    return [f"{prefix}{name}" for name in names.split()]


_LEGACY_TENSORS = _names(
    "torch.", "Tensor FloatTensor DoubleTensor LongTensor IntTensor ByteTensor"
)
_CONVERSIONS = [
    *_names("builtins.", "int float bool"),
    *_names("torch.", "tensor as_tensor from_numpy"),
    *_names("numpy.", "array asarray ascontiguousarray copy"),
    *map(library_name, NUMPY_NUMBERS),
]
_CONVERTING_METHODS = {
    *_names("", "float double half bfloat16 long int short byte bool to type astype"),
    *_names("", "numpy item tolist clone copy contiguous detach cpu"),
}
_REARRANGEMENTS = [
    *_names("torch.", "reshape flatten squeeze unsqueeze permute transpose"),
    *_names("numpy.", "reshape squeeze expand_dims transpose moveaxis swapaxes"),
]
_REARRANGING_METHODS = {
    *_names("", "reshape view flatten ravel squeeze unsqueeze permute transpose swapaxes t")
}
_OTHERS = [
    *_names("builtins.", "str abs min max"),
    *_names("posixpath.", "join basename dirname splitext"),
    *_names("pathlib.", "Path PosixPath"),
    "posix.fspath",
    "torch.device",
    ONE_HOT,
]
_TEXT_METHODS = {*_names("", "strip rstrip split replace lower zfill format joinpath with_suffix")}
_ARITHMETIC_METHODS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def _is_conversion_option(value: object) -> bool:
    """A dtype, a flag or the CPU."""
    if symbols.is_class(value):
        return library_name(value) in (*_CONVERSIONS, *_LEGACY_TENSORS)
    if type(value) is torch.device:
        return value.type == "cpu"
    if type(value) is str:
        return value == "cpu" or value in np.sctypeDict or bool(re.fullmatch("[iuf][1248]", value))
    return value is None or type(value) in (bool, torch.dtype) or isinstance(value, np.dtype)


def convert(tracer: Tracing, function: Value, arguments: Args, keywords: Kwargs) -> Value:
    options = (*arguments[1:], *keywords.values())
    known = set(keywords) <= {"dtype", "device", "copy"}
    if not arguments or not known or not all(map(_is_conversion_option, options)):
        raise Unproved("converts a value with options other than a dtype")
    value = operand = arguments[0]
    if type(value) in (BuiltList, tuple) and len(value) == 1 and isinstance(value[0], Node):
        operand = value[0] if shape_of(value[0].example) == () else value
    rest = arguments[1:]

    def call(given: Value) -> Value:
        return function(given, *rest, **keywords)

    def refine(node: Node) -> Node:
        return converted(node, operand) if isinstance(operand, Node) else node

    return tracer.apply(call if rest or keywords else function, value, refine=refine)


def _legacy_tensor(tracer: Tracing, cls: type, arguments: Args, keywords: Kwargs) -> object:
    """Given a number, these make that many elements, and leave them uninitialised."""
    given = arguments[0] if len(arguments) == 1 else None
    example = given.example if isinstance(given, Node) else given
    if keywords or not (type(example) in (list, tuple, BuiltList) or shape_of(example)):
        raise Unproved(f"calls {name_of(cls)} with something other than a sequence")
    return convert(tracer, cls, arguments, keywords)


def _rearrange(tracer: Tracing, function: Value, arguments: Args, keywords: Kwargs) -> object:
    rest = [tracer.lift(argument) for argument in arguments[1:]]
    named = {name: tracer.lift(argument) for name, argument in keywords.items()}
    for option in (*rest, *named.values()):
        items = option if type(option) in (tuple, list, torch.Size) else [option]
        if not arguments or not set(map(type, items)) <= {int}:
            raise Unproved("changes a shape by something other than fixed integers")
    return tracer.apply(lambda x: function(x, *rest, **named), *arguments[:1], refine=rearranged)


def _call(tracer: Tracing, function: Value, arguments: Args, keywords: Kwargs) -> object:
    if not keywords:
        return tracer.apply(function, *arguments)
    if "key" in keywords or "out" in keywords:
        raise Unproved(f"passes a key or an out to {name_of(function)}")
    count, names = len(arguments), tuple(keywords)

    def call(*values: Value) -> Value:
        return function(*values[:count], **dict(zip(names, values[count:], strict=True)))

    return tracer.apply(call, *arguments, *keywords.values())


def _concatenate(tracer: Tracing, function: Value, arguments: Args, keywords: Kwargs) -> Value:
    if len(arguments) != 1 or keywords or type(arguments[0]) not in (tuple, BuiltList):
        raise Unproved(f"calls {name_of(function)} with options")
    return tracer.apply(lambda *pieces: function(pieces), *arguments[0], refine=concatenated)


def _length(tracer: Tracing, function: object, arguments: Args, keywords: Kwargs) -> Value:
    if len(arguments) != 1 or keywords:
        raise Unproved("calls len wrongly")
    return operators.length(tracer, arguments[0])


def _is_instance(tracer: Tracing, function: object, arguments: Args, keywords: Kwargs) -> object:
    arguments = arguments if function is isinstance else [*arguments, torch.Tensor]
    if len(arguments) != 2 or keywords:
        raise Unproved("calls isinstance wrongly")
    value, classes = arguments
    classes = classes if type(classes) is tuple else (classes,)
    if isinstance(value, Node):
        value.fix_type()
        value = value.example
    elif not is_immutable(value) and type(value) not in (*CONTAINERS, *ARRAYS):
        raise Unproved("asks for the type of an object")
    if not all(type(cls) in (type, type(torch.Tensor)) for cls in classes):
        raise Unproved("asks for an abstract type")
    return isinstance(value, classes)


def _dictionary(tracer: Tracing, function: object, arguments: Args, keywords: Kwargs) -> object:
    if arguments:
        raise Unproved("calls dict with a positional argument")
    return BuiltDict(keywords)


def _zeros(tracer: Tracing, function: Value, arguments: Args, keywords: Kwargs) -> symbols.Zeros:
    fixed = all(map(is_immutable, (*arguments, *keywords.values())))
    if not fixed or not set(keywords) <= {"dtype"}:
        raise Unproved("calls zeros with more than a fixed shape and dtype")
    return symbols.Zeros(tracer.attempt(lambda: function(*arguments, **keywords)))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_CONVERSIONS, convert),
    **dict.fromkeys(_LEGACY_TENSORS, _legacy_tensor),
    **dict.fromkeys(_REARRANGEMENTS, _rearrange),
    **dict.fromkeys(_OTHERS, _call),
    **dict.fromkeys(operators.BUILTINS, operators.call_builtin),
    **dict.fromkeys(("numpy.concatenate", "torch.cat"), _concatenate),
    "builtins.len": _length,
    "builtins.dict": _dictionary,
    "builtins.isinstance": _is_instance,
    "torch.is_tensor": _is_instance,
    "torch.zeros": _zeros,
}


def call_function(tracer: Tracing, function: object, arguments: Args, keywords: Kwargs) -> Value:
    require_function(tracer.guards, function, library_name(function))
    return RULES[library_name(function)](tracer, function, arguments, keywords)


def call_method(
    tracer: Tracing, owner: Value, name: str, arguments: Args, keywords: Kwargs
) -> Value:
    def method(instance: object, *rest: object, **named: object) -> Value:
        if name == "replace" and not isinstance(instance, str | bytes):  # A path's renames a file.
            raise TypeError(f"replace is called on a {name_of(instance)}")
        return getattr(instance, name)(*rest, **named)

    require_tensor_method(tracer.guards, name)
    kind = type(owner)
    if kind is BuiltList and name in ("append", "extend") and len(arguments) == 1 and not keywords:
        items = arguments if name == "append" else [*operators.iterate(tracer, *arguments)]
        return owner.to_change().extend(items)
    is_unchanged = kind is symbols.Zeros and owner.tensor is not None and owner.may_change
    if is_unchanged and name == "scatter_":
        zeros, owner.tensor = owner.tensor, None
        return _call(tracer, zeros.scatter, arguments, keywords)
    is_tensor = kind is torch.Tensor or (kind is ArrayRow and type(owner.example) is torch.Tensor)
    if name == "size" and is_tensor and len(arguments) <= 1 and not keywords:
        shape = tracer.attribute(owner, "shape")
        return tracer.apply(operator.getitem if arguments else itself, shape, *arguments)
    if kind in ARRAYS and name != "__getitem__":
        owner = tracer.as_node(owner)
    elif kind in (*CONTAINERS, *ARRAYS) and not keywords:
        return _call_on_source(tracer, owner, name, arguments)
    if isinstance(owner, Node) and not isinstance(owner, ImageNode):
        if name in _CONVERTING_METHODS:
            return convert(tracer, method, [owner, *arguments], keywords)
        if name in _REARRANGING_METHODS:
            return _rearrange(tracer, method, [owner, *arguments], keywords)
        if name in _ARITHMETIC_METHODS and len(arguments) == 1 and not keywords:
            tensor = tracer.apply(_require_tensor, owner, refine=lambda n: converted(n, owner))
            operand = tracer.lift(arguments[0])
            if type(example_of(operand)) not in NUMPY_ARRAYS:
                return operators.binary(tracer, _ARITHMETIC_METHODS[name], tensor, operand)
    if name in _TEXT_METHODS and (isinstance(owner, Node) or is_immutable(owner)):
        return _call(tracer, method, [owner, *arguments], keywords)
    raise Unproved(f"calls the method {name}")


def _require_tensor(value: object) -> object:
    if type(value) is not torch.Tensor:
        raise AttributeError(f"a {name_of(value)} lacks the methods of a tensor")
    return value


def _call_on_source(tracer: Tracing, owner: Value, name: str, arguments: Args) -> object:
    kind = type(owner)
    if name == "__getitem__" and len(arguments) == 1:
        return subscript(tracer, owner, arguments[0])
    if kind is dict and name in ("keys", "values", "items") and not arguments:
        keys = tuple(operators.iterate(tracer, owner))
        values = [subscript(tracer, owner, key) for key in keys]
        items = {"keys": keys, "values": values, "items": zip(keys, values, strict=True)}[name]
        return symbols.Iteration(iter(tuple(items)))
    is_lookup = (kind, name) in ((dict, "get"), (list, "index"), (tuple, "index"))
    if is_lookup and arguments and isinstance(arguments[0], Node):
        rest = map(tracer.lift, arguments[1:])
        call = tracer.plain_call(getattr(kind, name), tracer.source(owner), arguments[0], *rest)
        return tracer.emit(ListItem(call, is_subscript=False))
    if (kind, name) == (dict, "get") and 1 <= len(arguments) <= 2 and is_immutable(arguments[0]):
        item = tracer.guards.entry(owner, arguments[0])
        return (*arguments, None)[1] if item is MISSING else item
    raise Unproved(f"calls {tracer.label_of(owner)}.{name}")
