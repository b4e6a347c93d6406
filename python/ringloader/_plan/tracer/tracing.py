"""Builds the nodes of a program, for the tracer's rules.

The only code that runs while tracing is that of the closed list of library functions, on the sample
at index 0. It gives each node its example, and so its type.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ringloader._compat.fallbacks import NotNative, Unproved, refusing
from ringloader._plan.guards import Guards
from ringloader._plan.program.arrays import ArraySource
from ringloader._plan.program.images import holds_an_image
from ringloader._plan.program.lists import ListSource, survey
from ringloader._plan.program.nodes import Container, Node, Position, Program, example_of, itself
from ringloader._plan.program.sources import Source, Sources
from ringloader._plan.program.values import ARRAYS, flaw_of
from .objects import Objects
from .symbols import CONTAINERS, SYMBOLS, BuiltDict, BuiltList, Value, Zeros, is_immutable

T = TypeVar("T")
Function: TypeAlias = Callable[..., Any]
Args: TypeAlias = list[Value]
Kwargs: TypeAlias = dict[str, Value]
Refine: TypeAlias = Callable[[Node], Node]
_DEEPEST = 16
_MOST_JUMPS = 2000
_LONGEST_WHOLE_LIST = 1 << 14
_LARGEST_WHOLE_ARRAY = 256 << 10


class Tracing(Objects, ABC):
    def __init__(self, guards: Guards, position: Position) -> None:
        super().__init__(guards)
        self.sources = Sources()
        self.program = Program(position)
        self.datasets: list[str] = []  # The names of the datasets that were met, outermost first.
        self._depth = 0
        self._jumps = 0

    def count_jump(self) -> None:
        self._jumps += 1
        if self._jumps > _MOST_JUMPS:
            raise Unproved("has a loop that goes on too long")

    def note_dataset(self, name: str) -> None:
        self.datasets += [name] if name not in self.datasets else []

    @abstractmethod
    def sample_of(self, dataset: object, index: Value) -> Value: ...
    @abstractmethod
    def attribute(self, owner: Value, name: str) -> Value: ...
    @abstractmethod
    def call(
        self, function: Value, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value: ...

    def is_object(self, value: object) -> bool:
        """Whether it is an instance of a class that the tracer has no rules for."""
        known = type(value) in (*CONTAINERS, *ARRAYS, *SYMBOLS, ModuleType, slice)
        return not (known or issubclass(type(value), Node | type) or is_immutable(value))

    def source(self, container: Value) -> Source:
        def make() -> Source:
            label = self.label_of(container)
            if type(container) in ARRAYS and not _holds_text(container):
                return ArraySource(self.guards, container, label)
            if type(container) in ARRAYS:
                self.guards.result(lambda: (container.shape, container.dtype))
            source = ListSource(container, label)
            source.check()
            return source

        return self.sources.add(id(container), make)

    def lift(self, value: Value) -> Value:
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
            value = BuiltList(self.guards.contents(value))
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

    def _constant_node(self, lifted: object) -> Node:
        if isinstance(lifted, Node):
            return lifted
        return self.emit(Node(itself, (lifted,), example_of(lifted)))

    def as_node(self, value: object) -> Node:
        return self._constant_node(self.lift(value))

    def attempt(self, function: Callable[..., T], *values: object) -> T:
        with refusing("raises {name} for index 0: {error}", Unproved), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "To copy construct from a tensor")
            return function(*values)

    def plain_call(self, function: Callable[..., object], *arguments: object) -> Node:
        """On lifted values and sources. The node is not yet a step of the program."""
        if any(map(holds_an_image, arguments)):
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

    def apply(self, function: Function, *values: Value, refine: Refine | None = None) -> Value:
        """`function` has no side effect. `refine` may give its node a dense form."""
        arguments = [self.lift(value) for value in values]
        if not any(isinstance(argument, Node | Source) for argument in arguments):
            return self.attempt(function, *arguments)
        call = self.plain_call(function, *arguments)
        return self.emit(call if refine is None else refine(call))

    def _nested(self, read: Callable[[], Value]) -> Value:
        if self._depth == _DEEPEST:
            raise Unproved("is nested too deeply")
        self._depth += 1
        try:
            return read()
        finally:
            self._depth -= 1


def _is_key(value: object) -> bool:
    return type(value) is slice or (type(value) is tuple and any(map(_is_key, value)))


def _holds_text(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind in "OUS"
