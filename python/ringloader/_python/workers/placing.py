"""Lets our kernels write a sample's tensor in the slot, at the place that it will be sent from.

That saves a copy, and the memory of a batch. The user's code decides what becomes of a tensor, so
the last batch serves as a forecast. A wrong one costs the copy after all.
"""

import math
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ringloader._compat.tensors import storage_over, tensor_on

Memory = NDArray[np.uint8]
Kind = tuple[str, int]  # A kernel's name, and the bytes of its result.
_ALIGNMENT = 64  # As torch's own. What a matrix library computes may depend on it.
_COST_OF_A_MISS, _MOST_CREDIT = 16, 32  # In batches. Without credit, nothing is placed.


class _Field(NamedTuple):
    """Each sample makes so many tensors of one kind, and that of this turn is stacked."""

    kind: Kind
    per_sample: int
    turn: int


class _Block:
    """Room for a field of the batch."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.rows = weakref.WeakValueDictionary[int, Memory]()  # Those that a tensor lies on.


class Placer:
    """For one thread."""

    def __init__(self, allocate: Callable[[int], Memory | None]) -> None:
        """`allocate` gives memory in the current task's slot, if there is room."""
        self._allocate, self._samples = allocate, 0
        self._credit: float = _MOST_CREDIT
        # The forecast:
        self._per_sample: dict[Kind, int] = {}
        self._fields: set[_Field] = set()
        self._unstacked: set[str] = set()  # The kernels whose results are all sent as they are.
        # The current batch:
        self._counts, self._sent = Counter[Kind](), Counter[str]()
        self._made: dict[int, tuple[Kind, int]] = {}  # By address, with a number within the kind.
        self._stacked: set[_Field] = set()
        self._blocks: dict[_Field, _Block] = {}
        self.single: set[int] = set()
        """The addresses of tensors that lie in the slot by themselves."""

    def begin(self, index: object) -> None:
        self._samples = len(index) if type(index) is list else 0
        if not self._counts:
            return
        made = Counter[str]()
        for (name, _), count in self._counts.items():
            made[name] += count
        self._unstacked = {name for name in self._sent if self._sent[name] == made[name]}
        self._fields, self._stacked = self._stacked, set()
        self._per_sample = {field.kind: field.per_sample for field in self._fields}
        self._counts, self._sent, self._made, self.single = Counter(), Counter(), {}, set()

    def end(self) -> None:
        """Lets go of the slot."""
        change = -_COST_OF_A_MISS if self._blocks else 1
        self._credit, self._blocks = min(self._credit + change, _MOST_CREDIT), {}

    def stop(self) -> None:
        """For good, since the user's code keeps what lies in a slot."""
        self._credit = -math.inf

    def new_tensor(
        self, name: str, shape: Sequence[int], dtype: torch.dtype, elsewhere: Callable[..., Any]
    ) -> torch.Tensor:
        """Dense and uninitialised. `elsewhere` makes one from the shape and the dtype."""
        kind = name, math.prod(shape) * dtype.itemsize
        self._counts[kind] = (number := self._counts[kind]) + 1
        memory = self._memory_for(kind, number) if self._credit > 0 else None
        if memory is None:
            tensor: torch.Tensor = elsewhere(shape, dtype)
        else:
            tensor = torch.frombuffer(memory, dtype=dtype).view(shape).detach()
        self._made[tensor.data_ptr()] = kind, number
        return tensor

    def _memory_for(self, kind: Kind, number: int) -> Memory | None:
        name, size = kind
        if name in self._unstacked:
            if (memory := self._allocate(size)) is not None:
                self.single.add(memory.ctypes.data)
            return memory
        row, turn = divmod(number, per_sample := self._per_sample.get(kind, 1))
        if (field := _Field(kind, per_sample, turn)) not in self._fields or row >= self._samples:
            return None
        if row == 0 and (memory := self._allocate(size * self._samples)) is not None:
            self._blocks[field] = _Block(memory)
        if (block := self._blocks.get(field)) is None:
            return None
        block.rows[row] = memory = block.memory[row * size : (row + 1) * size]
        return memory

    def note_sent(self, address: int) -> None:
        if (made := self._made.pop(address, None)) is not None:
            self._sent[made[0][0]] += 1

    def stack(self, batch: Sequence[torch.Tensor]) -> torch.Tensor | None:
        """Of plain tensors of one shape and dtype. None unless they have been placed for it.

        It shares their memory, so none of the user's code may run until the batch is sent.
        """
        if (field := self._field_of(batch)) is None:
            return None
        self._stacked.add(field)
        if (block := self._blocks.get(field)) is None or len(batch) > self._samples:
            return None
        start, size = block.memory.ctypes.data, field.kind[1]
        others = [
            row
            for row, tensor in enumerate(batch)
            if tensor.data_ptr() != start + row * size or not _is_dense(tensor)
        ]
        if any(row in block.rows for row in others):
            return None
        del self._blocks[field]
        storage = storage_over(block.memory[: size * len(batch)])
        stacked = tensor_on(storage, (len(batch), *batch[0].shape), batch[0].dtype)
        for row in others:
            stacked[row] = batch[row]
        return stacked

    def _field_of(self, batch: Sequence[torch.Tensor]) -> _Field | None:
        for row, tensor in enumerate(batch):
            if _is_dense(tensor) and (made := self._made.pop(tensor.data_ptr(), None)):
                kind, number = made
                per_sample, rest = divmod(self._counts[kind], len(batch))
                fits = kind[1] == tensor.nbytes and kind[1] % _ALIGNMENT == 0 and rest == 0
                if fits and number // per_sample == row:
                    return _Field(kind, per_sample, number % per_sample)
        return None


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_neg()
