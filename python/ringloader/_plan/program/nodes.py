"""The typed form of a program, and its evaluation.

A node is one call of a library function. Making that very call for each sample is always right, so
a node only adds a `dense` form where one operation on the whole batch gives the same bits.
"""

import math
from collections.abc import Callable, Iterable
from itertools import repeat
from operator import attrgetter, getitem
from typing import Any

import numpy as np
import torch

from ringloader import _core
from ringloader._compat.fallbacks import NotNative, Unproved
from ringloader._compat.tensors import ELEMENT_TYPES, EXCHANGE_API, from_capsule
from . import frozen
from .sources import Source, SourceData
from .values import ARRAYS, Dense, Indices, NotBatchable, as_numpy, dtype_of, is_integer, kind_of

Values = dict["Node", Any]
Operands = tuple[Any, ...]


class Node:
    may_be_unused = True
    is_ragged = False  # Whether it is a list whose length is known to differ from sample to sample.

    def __init__(self, function: Callable[..., Any], arguments: Operands, example: Any) -> None:
        """`arguments` are nodes, sources and constants. `example` is the value for index 0."""
        self.function, self.arguments, self.example = function, arguments, example

    def single(self, values: Values, data: SourceData) -> Any:
        """For one sample, given the `values` of the earlier nodes."""
        given = (values[a] if isinstance(a, Node) else data.resolve(a) for a in self.arguments)
        return self.function(*given)

    def listed(self, batch: "BatchValues") -> list[Any]:
        """Frozen arrays among the values may stay so."""
        columns: list[Iterable[Any]] = []
        for place, argument in enumerate(self.arguments):
            if not isinstance(argument, Node):
                columns.append(repeat(batch.data.resolve(argument), batch.count))
            elif place == 0 and self.function is getitem:
                columns.append(batch.unthawed(argument))
            else:
                columns.append(batch.listed(argument))
        return list(map(self.function, *columns))

    def dense(self, batch: "BatchValues") -> Dense | None:
        kind, dtype = kind_of(self.example), dtype_of(self.example)
        if dtype is None:
            return None
        if kind in ARRAYS:
            return _stacked(self, dtype, batch)
        if set(map(type, items := batch.listed(self))) != {kind}:
            return None
        try:
            return np.array(items, kind)
        except OverflowError:
            return None

    def fix_type(self) -> None:
        """Sees to it that each sample's value has the example's type."""
        raise Unproved("depends on the type of a sample")


def _stacked(node: Node, dtype: torch.dtype, batch: "BatchValues") -> Dense | None:
    example, size = node.example, math.prod(node.example.shape)
    if dtype not in ELEMENT_TYPES or dtype.is_complex or size == 0:
        return None
    if batch.data.frozen:
        dense = frozen.stacked(batch.unthawed(node), example, batch.gatherer)
        if dense is not None:
            return dense
    kinds = {torch.Tensor} if type(example) is torch.Tensor else {np.ndarray, np.memmap}
    if not kinds.issuperset(map(type, items := batch.listed(node))):
        return None
    if type(example) is not torch.Tensor:
        if set(map(attrgetter("dtype"), items)) != {example.dtype}:
            return None
    elif not batch.data.is_snapshot:  # Whose tensors have been checked.
        # Lazily negated tensors are imaginary parts, so only a single element is contiguous.
        is_lazy = size == 1 and any(map(torch.Tensor.is_neg, items))
        if is_lazy or any(map(attrgetter("requires_grad"), items)):
            return None
    ring, element_type = batch.gatherer.ring, ELEMENT_TYPES[dtype]
    capsule = _core.stack(ring, items, example.shape, element_type, EXCHANGE_API)
    return None if capsule is None else from_capsule(capsule)


def whole_arguments(node: Node) -> list[Node]:
    """Those that it needs all of, as it does not of what it subscripts."""
    return [a for a in node.arguments[node.function is getitem :] if isinstance(a, Node)]


def example_of(argument: Any) -> Any:
    if isinstance(argument, Source):
        return argument.live().value
    return argument.example if isinstance(argument, Node) else argument


def itself(value: Any) -> object:
    return value


class Position(Node):
    """The index. A batch has it from the start: dense if it is an int, or else listed."""

    def __init__(self, example: object = 0) -> None:
        super().__init__(itself, (), example)
        self.has_fixed_type = False

    def listed(self, batch: "BatchValues") -> list[Any]:
        return batch.indices(self).tolist()  # type: ignore[no-any-return]

    def fix_type(self) -> None:
        self.has_fixed_type = True


class Container(Node):
    """A tuple, list or dict that the program builds. Its arguments are all nodes."""

    def __init__(self, kind: type, keys: tuple[Any, ...], items: Iterable[Node]) -> None:
        def build(*values: object) -> object:
            return dict(zip(keys, values, strict=True)) if kind is dict else kind(values)

        arguments = tuple(items)
        super().__init__(build, arguments, build(*(item.example for item in arguments)))
        self.kind, self.keys = kind, keys

    def listed(self, batch: "BatchValues") -> list[Any]:
        if not self.arguments:
            return [self.function() for _ in range(batch.count)]
        return super().listed(batch)


class Program:
    result: Node
    unused: list[Node]  # They add nothing to the result, but may raise.

    def __init__(self, position: Position) -> None:
        self.position = position
        self.phases: list[list[Node]] = [[]]
        """Stock takes all samples through one phase before the next, as `__getitems__` do."""

    def finish(self, result: Node) -> None:
        steps = [node for phase in self.phases for node in phase]
        used = {a for node in steps for a in node.arguments if isinstance(a, Node)}
        self.result = result
        self.unused = [node for node in steps if node not in used and node is not result]
        taken_whole = {a for node in steps for a in whole_arguments(node)}
        self._stay_frozen = used - taken_whole - {result}
        if not all(node.may_be_unused for node in self.unused):
            raise NotNative("the dataset makes an image that it does not return")

    def trace(self, indices: Iterable[object], data: SourceData) -> list[Values]:
        """Makes stock's calls in stock's order, and so raises what stock raises."""
        samples: list[Values] = [{self.position: index} for index in indices]
        for phase in self.phases:
            for values in samples:
                for node in phase:
                    values[node] = node.single(values, data)
                    if data.snapshot_gatherer is not None and node not in self._stay_frozen:
                        (values[node],) = frozen.thawed([values[node]], data.snapshot_gatherer)
        return samples


class BatchValues:
    """The values of a program's nodes for one batch, each computed when it is first asked for."""

    def __init__(self, data: SourceData, gatherer: _core.Gatherer, count: int) -> None:
        self.data, self.gatherer, self.count = data, gatherer, count
        self.known_dense: dict[Node, Dense | None] = {}
        self.known_listed: dict[Node, list[Any]] = {}
        self._thawed: dict[Node, list[Any]] = {}

    def dense(self, node: Node) -> Dense | None:
        if node not in self.known_dense:
            self.known_dense[node] = node.dense(self)
        return self.known_dense[node]

    def unthawed(self, node: Node) -> list[Any]:
        """For a step that takes only a part of each value, which may be a frozen array."""
        if node not in self.known_listed:
            self.known_listed[node] = node.listed(self)
        return self.known_listed[node]

    def listed(self, node: Node) -> list[Any]:
        if not self.data.frozen:
            return self.unthawed(node)
        if node not in self._thawed:
            self._thawed[node] = frozen.thawed(self.unthawed(node), self.gatherer)
        return self._thawed[node]

    def indices(self, node: Node) -> Indices:
        """For a node whose example is an integer."""
        if (dense := self.dense(node)) is not None:
            return np.ascontiguousarray(as_numpy(dense), np.int64)
        if not all(map(is_integer, items := self.listed(node))):
            raise NotBatchable
        return np.array(list(map(int, items)), np.int64)

    def evaluate(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if self.dense(node) is None:
                self.listed(node)
