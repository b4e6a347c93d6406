"""Conversions, changes of shape and arithmetic, on a whole batch where that gives the same bits.

Each function takes a plain call, and returns it or a node that also has a dense form.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .arrays import ArrayRow
from .nodes import BatchValues, Node, example_of
from .values import NUMPY_ARRAYS, NUMPY_NUMBERS, Dense, as_numpy, as_tensor, dtype_of, shape_of

_NUMPY = (*NUMPY_ARRAYS, *NUMPY_NUMBERS)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_FLOATS = (torch.float32, torch.float64)
# Others, such as float16, are converted and computed differently by scalar and by vector code.
_ORDINARY = {
    dtype: torch.empty(0, dtype=dtype).numpy().dtype for dtype in (torch.bool, *_INTEGERS, *_FLOATS)
}
_WIDENINGS = {torch.float16: torch.float32, torch.bfloat16: torch.float32}
_WIDENINGS |= {torch.uint16: torch.int64, torch.uint32: torch.int64}
_MOST_PROBED = 1 << 22
_SMALL = 1 << 31


class _Derived(Node):
    def __init__(self, call: Node, compute: Callable[..., Dense | None], *operands: Any) -> None:
        super().__init__(call.function, call.arguments, call.example)
        self._compute, self._operands = compute, operands

    def dense(self, batch: BatchValues) -> Dense | None:
        operands = [
            batch.dense(a) if isinstance(a, Node) else batch.data.resolve(a) for a in self._operands
        ]
        result = None if any(a is None for a in operands) else self._compute(*operands)
        return super().dense(batch) if result is None else result


def _limits(before: torch.dtype, after: torch.dtype) -> tuple[float, float] | None:
    """Outside them, a conversion's result or its error depends on how it is asked for."""
    if after is torch.bool or {before, after} <= set(_FLOATS):
        return None
    if np.can_cast(_ORDINARY[before], _ORDINARY[after]):
        return None
    if after in _FLOATS:
        return -(2**53), 2**53
    limits = torch.iinfo(after)
    return max(limits.min, -(2**53)), min(limits.max, 2**53)


def converted(call: Node, operand: Node) -> Node:
    """`call` keeps the elements of `operand` in order, and may change their dtype or library."""
    before, after = dtype_of(operand.example), dtype_of(call.example)
    shape = shape_of(call.example)
    if before is None or after is None or math.prod(shape) != math.prod(shape_of(operand.example)):
        return call
    if before is after and isinstance(operand, ArrayRow) and shape == shape_of(operand.example):
        return operand.viewed(call, 0, shape, operand.layout.strides[1:])
    is_exact = before is after or _WIDENINGS.get(before) is after
    if not is_exact and (before not in _ORDINARY or after not in _ORDINARY):
        return call
    limits = None if is_exact else _limits(before, after)

    def compute(dense: Dense) -> Dense | None:
        if limits is not None:
            numbers = as_numpy(dense)
            if not limits[0] <= numbers.min().item() <= numbers.max().item() <= limits[1]:
                return None
        if before is after or before not in _ORDINARY:
            return as_tensor(dense).to(after).reshape(len(dense), *shape)
        with np.errstate(over="ignore"):  # torch would wake its OpenMP threads, which then spin.
            return as_numpy(dense).astype(_ORDINARY[after]).reshape(len(dense), *shape)

    return _Derived(call, compute, operand)


def _offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> NDArray[np.int64]:
    offsets = np.zeros(shape, np.int64)
    for steps, stride in zip(np.indices(shape, sparse=True), strides, strict=True):
        offsets += steps * stride
    return offsets


def _view(call: Node, strides: tuple[int, ...]) -> tuple[int, tuple[int, ...]] | None:
    """Runs `call` on the offsets of its operand's elements. The result as an offset and strides."""
    operand, *constants = call.arguments
    offsets = _offsets(shape_of(operand.example), strides)
    probe = torch.from_numpy(offsets) if type(operand.example) is torch.Tensor else offsets
    moved = np.asarray(call.function(probe, *constants))
    if moved.size == 0 or moved.shape != shape_of(call.example):
        return None
    first = int(moved.flat[0])
    found = tuple(
        int(moved.take(1, axis).flat[0]) - first if length > 1 else 0
        for axis, length in enumerate(moved.shape)
    )
    return (first, found) if (first + _offsets(moved.shape, found) == moved).all() else None


def rearranged(call: Node) -> Node:
    """`call` picks elements of its first argument by their place. Its others are constants."""
    operand = call.arguments[0]
    if not isinstance(operand, Node):
        return call
    before, shape = shape_of(operand.example), shape_of(call.example)
    if type(operand.example) not in (torch.Tensor, *_NUMPY) or math.prod(before) > _MOST_PROBED:
        return call
    if dtype_of(call.example) is None or dtype_of(call.example) is not dtype_of(operand.example):
        return call
    if isinstance(operand, ArrayRow) and (view := _view(call, operand.layout.strides[1:])):
        return operand.viewed(call, view[0], shape, view[1])
    view = _view(call, tuple(math.prod(before[axis + 1 :]) for axis in range(len(before))))
    if view is None or any(stride < 0 for stride in view[1]):
        return call
    offset, strides = view[0], (math.prod(before), *view[1])

    def compute(dense: Dense) -> Dense:
        whole = as_tensor(dense).contiguous()
        return whole.as_strided((len(whole), *shape), strides, whole.storage_offset() + offset)

    return _Derived(call, compute, operand)


def concatenated(call: Node) -> Node:
    """`call` joins its arguments along their first axis."""
    dtype = dtype_of(call.example)
    if dtype not in _ORDINARY or any(
        not isinstance(piece, Node) or dtype_of(piece.example) is not dtype
        for piece in call.arguments
    ):
        return call
    return _Derived(
        call, lambda *pieces: np.concatenate([*map(as_numpy, pieces)], 1), *call.arguments
    )


_EXACT = (operator.add, operator.sub, operator.mul, operator.truediv)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)


def computed(call: Node) -> Node:
    """`call` is a binary operator."""
    function = call.function
    examples = list(map(example_of, call.arguments))

    def on_integers(left: Any, right: Any) -> Dense | None:
        left, right = (n if type(n) is int else as_numpy(n) for n in (left, right))
        small = all(-_SMALL < np.min(n) <= np.max(n) < _SMALL for n in (left, right))
        defined = function not in _DIVISIONS or np.all(right)
        return function(left, right) if small and defined else None

    if function in (*_EXACT, *_DIVISIONS) and set(map(type, examples)) == {int}:
        return _Derived(call, on_integers, *call.arguments)

    library = (torch.Tensor,) if type(call.example) is torch.Tensor else _NUMPY
    rank = len(shape_of(call.example))
    probes = []
    for argument, example in zip(call.arguments, examples, strict=True):
        if isinstance(argument, Node):
            if type(example) not in library or len(shape_of(example)) != rank:
                return call
            probes.append(example[None])
        elif type(example) in (int, float, *library):
            probes.append(example)
        else:
            return call
    ordinary = all(dtype_of(value) in _ORDINARY for value in (*examples, call.example))
    # A value without dimensions takes part in type promotion in another way than a batch of them.
    if function not in _EXACT or not ordinary:
        return call
    if dtype_of(function(*probes)) is not dtype_of(call.example):
        return call
    cast: Callable[[Dense], Dense] = as_numpy if library is _NUMPY else as_tensor
    left_cast, right_cast = (cast if isinstance(a, Node) else lambda a: a for a in call.arguments)
    return _Derived(call, lambda a, b: function(left_cast(a), right_cast(b)), *call.arguments)
