"""Turns what the machine meets into the nodes of a program.

The only code that runs while reading is that of the closed list of library functions, on the sample
at index 0. It gives each node its example, and so its type.
"""

import functools
import operator
import warnings
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import torch

from .._facts import MISSING, Facts, NotNative, Unproved, name_of
from .._interruptions import LIBRARY_ERRORS, pass_on_interruption
from .._original import is_library_module, require_methods, require_no_hooks
from .._program.arrays import ArraySource, Taken, require_ordinary
from .._program.lists import ListSource, survey
from .._program.nodes import Container, Node, Position, Program, example_of, itself
from .._program.numeric import rearranged
from .._program.pictures import Picture, holds_a_picture
from .._program.sources import Source, Sources
from .._program.values import ARRAYS, flaw_of
from . import datasets, library
from .frames import Part, as_part, attribute_of_part
from .machine import Frame
from .objects import Objects
from .subscripts import CONTAINERS, holds_numbers
from .symbols import (
    Bound,
    BuiltDict,
    BuiltList,
    Cell,
    Inner,
    Iteration,
    Method,
    Super,
    Zeros,
    is_class,
    is_immutable,
    library_name,
)

_DEEPEST = 16
_MOST_JUMPS = 2000
_LONGEST_WHOLE_LIST = 1 << 14
_LARGEST_WHOLE_ARRAY = 256 << 10
_SYMBOLS = (BuiltList, BuiltDict, Method, Bound, Super, Part, Zeros, Cell, Inner, Iteration)
_JOINT_TRANSFORM = ("torchvision.datasets.vision", "StandardTransform")
_IMAGE_LIBRARIES = ("PIL.", "torchvision.", "ringloader._storage.opener.")


class Reader(Objects):
    def __init__(self, facts: Facts, position: Position) -> None:
        super().__init__(facts)
        self.sources = Sources()
        self.program = Program(position)
        self.datasets: list[str] = []
        """The names of the datasets that were met, outermost first."""
        self._depth = 0
        self._jumps = 0

    def count_jump(self) -> None:
        self._jumps += 1
        if self._jumps > _MOST_JUMPS:
            raise Unproved("has a loop that goes on too long")

    def note_dataset(self, name: str) -> None:
        self.datasets += [name] if name not in self.datasets else []

    def sample_of(self, dataset: Any, index: Any) -> Any:
        return self._nested(lambda: datasets.fetch(self, dataset, index, batched=False))

    def is_object(self, value: Any) -> bool:
        """Whether it is an instance of a class that the reader has no rules for."""
        known = type(value) in (*CONTAINERS, *ARRAYS, *_SYMBOLS, ModuleType, slice)
        return not (known or issubclass(type(value), Node | type) or is_immutable(value))

    # Nodes

    def source(self, container: Any) -> Source:
        def make() -> Source:
            label = self.label_of(container)
            if type(container) in ARRAYS and holds_numbers(container):
                return ArraySource(self.facts, container, label)
            if type(container) in ARRAYS:
                self.facts.result(lambda: (container.shape, container.dtype))
            source = ListSource(container, label)
            source.check()
            return source

        return self.sources.add(id(container), make)

    def lift(self, value: Any) -> Any:
        """A node, an array's source, or a constant that nothing can change."""
        kind = type(value)
        if issubclass(kind, Node | Source) or is_immutable(value):
            return value
        if kind is slice:
            return self.apply(slice, value.start, value.stop, value.step)
        if kind is Zeros and value.tensor is not None:
            value.may_change = False
            return value.tensor
        if kind in ARRAYS:
            source = self.source(value)
            if value.nbytes <= _LARGEST_WHOLE_ARRAY:
                source.is_used_whole = True
                return source
        if kind is list and len(value) <= _LONGEST_WHOLE_LIST:
            value = BuiltList(self.facts.contents(value))
        if type(value) not in (tuple, BuiltList, BuiltDict):
            raise Unproved(f"uses {self.label_of(value)} as a whole")
        if kind in (BuiltList, BuiltDict):
            value.is_copied = True
        keys = tuple(value) if kind is BuiltDict else ()
        built = dict if kind is BuiltDict else tuple if kind is tuple else list
        items = self._nested(lambda: [self.lift(value[at]) for at in keys or range(len(value))])
        if built is not dict and not any(isinstance(item, Node | Source) for item in items):
            return built(items)
        return self.emit(Container(built, keys, map(self._constant_node, items)))

    def _constant_node(self, lifted: Any) -> Node:
        return (
            lifted
            if isinstance(lifted, Node)
            else self.emit(Node(itself, (lifted,), example_of(lifted)))
        )

    def as_node(self, value: Any) -> Node:
        return self._constant_node(self.lift(value))

    def attempt(self, function: Callable[..., Any], *values: Any) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "To copy construct from a tensor")
                return function(*values)
        except LIBRARY_ERRORS as error:
            pass_on_interruption(error)
            raise Unproved(f"raises {type(error).__name__} for index 0: {error}") from None

    def plain_call(self, function: Callable[..., Any], *arguments: Any) -> Node:
        """On lifted values and sources. The node is not yet a step of the program."""
        if any(map(holds_a_picture, arguments)):
            raise Unproved("does more with an image than to transform and return it")
        example = self.attempt(function, *map(example_of, arguments))
        if not _is_key(example):
            arrays = survey([example], "a sample")
            if flaw := next(filter(None, map(flaw_of, arrays)), None):
                raise NotNative(f"a part of the sample {flaw}")
        return Node(function, arguments, example)

    def emit(self, node: Node) -> Node:
        self.program.phases[-1].append(node)
        return node

    def apply(
        self,
        function: Callable[..., Any],
        *values: Any,
        refine: Callable[[Node], Node] | None = None,
    ) -> Any:
        """`function` has no side effect. `refine` may give its node a dense form."""
        arguments = [self.lift(value) for value in values]
        if not any(isinstance(argument, Node | Source) for argument in arguments):
            return self.attempt(function, *arguments)
        call = self.plain_call(function, *arguments)
        return self.emit(call if refine is None else refine(call))

    def convert(self, function: Callable[[Any], Any], value: Any) -> Any:
        return library.convert(self, function, [value], {})

    # Attributes and calls

    def attribute(self, owner: Any, name: str) -> Any:
        kind = type(owner)
        if kind is Part:
            return attribute_of_part(self, owner, name)
        if name == "shape" and kind in ARRAYS:
            require_ordinary(self.facts, owner, self.label_of(owner))
            return owner.shape
        if name == "shape" and kind is Taken and type(owner.example) in ARRAYS:
            if owner.window is not None:
                raise Unproved("reads the shape of a window, which is shorter at the end")
            owner.fix_type()
            return owner.example.shape
        if name == "T" and issubclass(kind, Node):
            return self.apply(operator.attrgetter("T"), owner, refine=rearranged)
        if kind is ModuleType:
            return as_part(self.of_module(owner, name))
        if kind is Super or is_class(owner):
            return as_part(self.of_class(owner, name))
        if self.is_object(owner):
            return as_part(self.of_instance(owner, name))
        if kind in (Method, Bound) or not _has_method(owner, name):
            raise Unproved(f"reads the attribute {name}")
        return Method(owner, name)

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        return self._nested(lambda: self._call(function, arguments, keywords))

    def _nested(self, read: Callable[[], Any]) -> Any:
        if self._depth == _DEEPEST:
            raise Unproved("is nested too deeply")
        self._depth += 1
        try:
            return read()
        finally:
            self._depth -= 1

    def _call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        kind, name = type(function), library_name(function)
        if kind is Bound:
            arguments = [*function.first, *arguments]
            if function.holder in datasets.OWN and function.function.__name__ == "__getitem__":
                if len(arguments) != 2 or keywords:
                    raise Unproved("calls __getitem__ wrongly")
                return datasets.read_own(self, function.holder, arguments[0], arguments[1], False)
            if function.holder.__module__ == "torchvision.datasets.coco" and not keywords:
                from .._vision import coco

                result = coco.call(self, function.holder, function.function.__name__, arguments)
                if result is not MISSING:
                    return result
            label = f"{function.holder.__name__}.{function.function.__name__}"
            return Frame(self, function.function, label).run(arguments, keywords)
        if kind is Inner:
            return Frame(self, function, function.code.co_name).run(arguments, keywords)
        if kind is Method and not isinstance(function.owner, Picture):
            return library.call_method(self, function.owner, function.name, arguments, keywords)
        if name in library.RULES:
            return library.call_function(self, function, arguments, keywords)

        has_picture = any(isinstance(value, Picture) for value in arguments)
        module = name or f"{kind.__module__}."
        if (kind.__module__, kind.__name__) == _JOINT_TRANSFORM:
            return self.call(self.special_method(function, "__call__"), arguments, keywords)
        is_visions = kind in (Method, torch.nn.Sequential) or module.startswith(_IMAGE_LIBRARIES)
        if is_visions or (has_picture and _is_librarys_transform(function)):
            return _vision().call(self, function, arguments, keywords)
        if kind is functools.partial:
            stored = {key: self.facts.entry(function.keywords, key) for key in function.keywords}
            self.facts.contents(function.keywords)
            return self.call(function.func, [*function.args, *arguments], stored | keywords)
        if kind is MethodType and type(function.__func__) is FunctionType:
            return self.call(function.__func__, [function.__self__, *arguments], keywords)
        if (
            kind in (BuiltinFunctionType, MethodWrapperType)
            and type(function.__self__) in CONTAINERS
        ):
            return self.call(Method(function.__self__, function.__name__), arguments, keywords)
        return self._call_users_code(function, arguments, keywords)

    def _call_users_code(self, function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
        kind, label = type(function), self.label_of(function, name_of(function))
        is_function = kind is FunctionType
        module = function.__globals__.get("__name__", "") if is_function else kind.__module__
        if is_library_module(str(module)) or not (is_function or self.is_object(function)):
            raise Unproved(f"calls {label}")
        if not is_function:
            method = self._called_method(function)
            if is_library_module(method.holder.__module__):
                raise Unproved(f"calls {label}, a {name_of(function)}")
            return self.call(method, arguments, named)
        if "__wrapped__" in vars(function):
            raise Unproved(f"calls {function.__name__}, which is decorated")
        return Frame(self, function, label).run(arguments, named)

    def _called_method(self, instance: Any) -> Bound:
        if self.facts.inherited(self.facts.type_of(instance), "__call__")[0] is not torch.nn.Module:
            return self.special_method(instance, "__call__")
        require_methods(self.facts, instance, "__call__", "_call_impl")
        require_no_hooks(self.facts, instance)
        if type(forward := self.of_instance(instance, "forward")) is not Bound:
            raise Unproved(f"calls a {name_of(instance)} whose forward is no method")
        return forward


def _is_librarys_transform(function: Any) -> bool:
    """Or one of a subclass, which only the library's code could explain."""
    return any(base.__module__.startswith("torchvision.") for base in type(function).__mro__)


def _is_key(value: Any) -> bool:
    return type(value) is slice or (type(value) is tuple and any(map(_is_key, value)))


def _has_method(owner: Any, name: str) -> bool:
    """Other attributes must not be mistaken for one, as in `if x.requires_grad:`."""
    if isinstance(owner, Picture | Zeros):
        return name in ("convert", "scatter_")
    example = owner.example if isinstance(owner, Node) else owner
    return callable(getattr(type(example), name, None))


def _vision() -> Any:
    try:
        from .._vision import calls
    except ImportError as error:
        raise NotNative(f"images are native only with torchvision: {error}") from None
    return calls
