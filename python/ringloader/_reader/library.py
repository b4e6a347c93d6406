"""The closed list of library functions and methods. None has a side effect on plain data."""

import operator
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._facts import MISSING, Unproved, name_of
from .._original import require_function, require_tensor_method
from .._program.arrays import Taken
from .._program.lists import Picked
from .._program.nodes import Node, example_of, itself
from .._program.numeric import converted, rearranged
from .._program.pictures import Picture
from .._program.values import ARRAYS, NUMPY_ARRAYS, NUMPY_NUMBERS, shape_of
from . import loops, operators
from .subscripts import CONTAINERS, subscript
from .symbols import BuiltDict, BuiltList, Zeros, is_class, is_immutable, library_name

if TYPE_CHECKING:
    from .reader import Reader

Arguments = list[Any]
Keywords = dict[str, Any]
Rule = Callable[["Reader", Any, Arguments, Keywords], Any]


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
    "torch._C._nn.one_hot",
]
_TEXT_METHODS = {*_names("", "strip rstrip split replace lower zfill format joinpath with_suffix")}
_ARITHMETIC_METHODS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def _is_conversion_option(value: Any) -> bool:
    """A dtype, a flag or the CPU."""
    if is_class(value):
        return library_name(value) in (*_CONVERSIONS, *_LEGACY_TENSORS)
    if type(value) is torch.device:
        return value.type == "cpu"
    if type(value) is str:
        return value == "cpu" or value in np.sctypeDict or bool(re.fullmatch("[iuf][1248]", value))
    return value is None or type(value) in (bool, torch.dtype) or isinstance(value, np.dtype)


def convert(reader: "Reader", function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    options = (*arguments[1:], *keywords.values())
    known = set(keywords) <= {"dtype", "device", "copy"}
    if not arguments or not known or not all(map(_is_conversion_option, options)):
        raise Unproved("converts a value with options other than a dtype")
    value = operand = arguments[0]
    if type(value) in (BuiltList, tuple) and len(value) == 1 and isinstance(value[0], Node):
        operand = value[0] if shape_of(value[0].example) == () else value
    rest = arguments[1:]

    def call(given: Any) -> Any:
        return function(given, *rest, **keywords)

    def refine(node: Node) -> Node:
        return converted(node, operand) if isinstance(operand, Node) else node

    return reader.apply(call if rest or keywords else function, value, refine=refine)


def _legacy_tensor(reader: "Reader", cls: Any, arguments: Arguments, keywords: Keywords) -> Any:
    """Given a number, these make that many elements, and leave them uninitialised."""
    given = arguments[0] if len(arguments) == 1 else None
    example = given.example if isinstance(given, Node) else given
    if keywords or not (type(example) in (list, tuple, BuiltList) or shape_of(example)):
        raise Unproved(f"calls {name_of(cls)} with something other than a sequence")
    return convert(reader, cls, arguments, keywords)


def _rearrange(reader: "Reader", function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    rest = [reader.lift(argument) for argument in arguments[1:]]
    named = {name: reader.lift(argument) for name, argument in keywords.items()}
    for option in (*rest, *named.values()):
        items = option if type(option) in (tuple, list, torch.Size) else [option]
        if not arguments or not set(map(type, items)) <= {int}:
            raise Unproved("changes a shape by something other than fixed integers")
    return reader.apply(lambda x: function(x, *rest, **named), *arguments[:1], refine=rearranged)


def _call(reader: "Reader", function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    if not keywords:
        return reader.apply(function, *arguments)
    if "key" in keywords or "out" in keywords:
        raise Unproved(f"passes a key or an out to {name_of(function)}")
    count, names = len(arguments), tuple(keywords)

    def call(*values: Any) -> Any:
        return function(*values[:count], **dict(zip(names, values[count:], strict=True)))

    return reader.apply(call, *arguments, *keywords.values())


def _length(reader: "Reader", function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    if len(arguments) != 1 or keywords:
        raise Unproved("calls len wrongly")
    return operators.length(reader, arguments[0])


def _is_instance(reader: "Reader", function: Any, arguments: Arguments, keywords: Keywords) -> Any:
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


def _dictionary(reader: "Reader", function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    if arguments:
        raise Unproved("calls dict with a positional argument")
    return BuiltDict(keywords)


def _zeros(reader: "Reader", function: Any, arguments: Arguments, keywords: Keywords) -> Zeros:
    fixed = all(map(is_immutable, (*arguments, *keywords.values())))
    if not fixed or not set(keywords) <= {"dtype"}:
        raise Unproved("calls zeros with more than a fixed shape and dtype")
    return Zeros(reader.attempt(lambda: function(*arguments, **keywords)))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_CONVERSIONS, convert),
    **dict.fromkeys(_LEGACY_TENSORS, _legacy_tensor),
    **dict.fromkeys(_REARRANGEMENTS, _rearrange),
    **dict.fromkeys(_OTHERS, _call),
    **dict.fromkeys(loops.BUILTINS, loops.call),
    "builtins.len": _length,
    "builtins.dict": _dictionary,
    "builtins.isinstance": _is_instance,
    "torch.is_tensor": _is_instance,
    "torch.zeros": _zeros,
}


def call_function(reader: "Reader", function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    require_function(reader.facts, function, library_name(function))
    return RULES[library_name(function)](reader, function, arguments, keywords)


def call_method(
    reader: "Reader", owner: Any, name: str, arguments: Arguments, keywords: Keywords
) -> Any:
    def method(instance: Any, *rest: Any, **named: Any) -> Any:
        if name == "replace" and not isinstance(instance, str | bytes):  # A path's renames a file.
            raise TypeError(f"replace is called on a {name_of(instance)}")
        return getattr(instance, name)(*rest, **named)

    require_tensor_method(reader.facts, name)
    kind = type(owner)
    if kind is BuiltList and name in ("append", "extend") and len(arguments) == 1 and not keywords:
        items = arguments if name == "append" else [*loops.iterate(reader, *arguments)]
        return owner.to_change().extend(items)
    if kind is Zeros and name == "scatter_" and owner.tensor is not None and owner.may_change:
        zeros, owner.tensor = owner.tensor, None
        return _call(reader, zeros.scatter, arguments, keywords)
    is_tensor = kind is torch.Tensor or (kind is Taken and type(owner.example) is torch.Tensor)
    if name == "size" and is_tensor and len(arguments) <= 1 and not keywords:
        shape = reader.attribute(owner, "shape")
        return reader.apply(operator.getitem if arguments else itself, shape, *arguments)
    if kind in ARRAYS and name != "__getitem__":
        owner = reader.as_node(owner)
    elif kind in (*CONTAINERS, *ARRAYS) and not keywords:
        return _call_on_source(reader, owner, name, arguments)
    if isinstance(owner, Node) and not isinstance(owner, Picture):
        if name in _CONVERTING_METHODS:
            return convert(reader, method, [owner, *arguments], keywords)
        if name in _REARRANGING_METHODS:
            return _rearrange(reader, method, [owner, *arguments], keywords)
        if name in _ARITHMETIC_METHODS and len(arguments) == 1 and not keywords:
            tensor = reader.apply(_require_tensor, owner, refine=lambda n: converted(n, owner))
            operand = reader.lift(arguments[0])
            if type(example_of(operand)) not in NUMPY_ARRAYS:
                return operators.binary(reader, _ARITHMETIC_METHODS[name], tensor, operand)
    if name in _TEXT_METHODS and (isinstance(owner, Node) or is_immutable(owner)):
        return _call(reader, method, [owner, *arguments], keywords)
    raise Unproved(f"calls the method {name}")


def _require_tensor(value: Any) -> Any:
    if type(value) is not torch.Tensor:
        raise AttributeError(f"a {name_of(value)} lacks the methods of a tensor")
    return value


def _call_on_source(reader: "Reader", owner: Any, name: str, arguments: Arguments) -> Any:
    kind = type(owner)
    if name == "__getitem__" and len(arguments) == 1:
        return subscript(reader, owner, arguments[0])
    is_lookup = (kind, name) in ((dict, "get"), (list, "index"), (tuple, "index"))
    if is_lookup and arguments and isinstance(arguments[0], Node):
        rest = map(reader.lift, arguments[1:])
        call = reader.plain_call(getattr(kind, name), reader.source(owner), arguments[0], *rest)
        return reader.emit(Picked(call, is_subscript=False))
    if (kind, name) == (dict, "get") and 1 <= len(arguments) <= 2 and is_immutable(arguments[0]):
        item = reader.facts.entry(owner, arguments[0])
        return (*arguments, None)[1] if item is MISSING else item
    raise Unproved(f"calls {reader.label_of(owner)}.{name}")
