"""Lists, tuples, ranges, dicts and arrays of text as sources, and the node that picks from them."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from ringloader import _core
from ringloader._compat.fallbacks import NotNative
from ringloader._compat.tensors import EXCHANGE_API
from .frozen import Frozen
from .nodes import BatchValues, Node
from .sources import Held, SharedMemory, Source, SourceData
from .values import ARRAYS, SCALARS, Array, Dense, Indices, NotBatchable, flaw_of, memory_map_of

_SMALL = 1 << 31


def survey(container: Any, label: str) -> list[Any]:
    """Raises NotNative unless it is plain data. Returns its arrays."""
    stranger, arrays = _core.survey(container, SCALARS, ARRAYS)
    if stranger is not None:
        raise NotNative(f"{label} holds a {stranger.__name__}")
    return arrays


def require_plain(items: list[Any]) -> None:
    stranger, arrays = _core.survey(items, SCALARS, ARRAYS)
    if stranger is not None:
        raise NotBatchable
    may_hold_objects = np.ndarray in map(type, arrays)
    if may_hold_objects and any(a.dtype.hasobject for a in arrays if type(a) is np.ndarray):
        raise NotBatchable


@dataclass
class _Copy(Held):
    digest: int = 0
    tensors: list[torch.Tensor] = field(default_factory=list)
    originals: list[Any] = field(default_factory=list)
    """All its arrays and tensors, with those that were copied first."""
    memory_maps: set[Any] = field(default_factory=set)
    record: _core.ItemRecord | None = None
    integers: Indices | None = None  # If that is all that it holds.
    packable_items: int = 0  # Their number, if it is a list or a tuple and all was copied.


class ListSource(Source):
    def __init__(self, container: Any, label: str) -> None:
        super().__init__(label)
        self._container = container
        self._is_text = type(container) in ARRAYS and not container.dtype.hasobject
        self._objects: list[Any] = []
        self._arrays: list[Any] = []
        self._shared: SharedMemory | None = None
        self.item_type: type | None = None  # If the program relies on it.

    def live(self) -> Held:
        return Held(self._container)

    def _contents(self) -> Any:
        """Always the same object, since its address is part of its digest."""
        container = self._container
        if self._is_text or type(container) is range:
            return ()
        if type(container) not in ARRAYS:
            return container
        self._objects[:] = container.ravel().tolist()
        return self._objects

    def check(self) -> None:
        contents = self._contents()
        self._arrays = [self._container] if self._is_text else survey(contents, self.label)
        if self.item_type is not None:
            items = contents.values() if type(contents) is dict else contents
            if others := set(map(type, items)) - {self.item_type}:
                raise NotNative(f"{self.label} also holds a {others.pop().__name__}")

    def _is_shared(self, array: Array) -> bool:
        return self._shared is not None and self._shared.holds(array)

    def measure(self, forked: bool) -> int:
        """Lists and dicts are always copied. A worker copies them too, by counting references."""
        self.check()
        arrays = self._arrays = list({id(array): array for array in self._arrays}.values())
        if flaw := next(filter(None, map(flaw_of, arrays)), None):
            raise NotNative(f"an item of {self.label} {flaw}")
        strides = (s for a in arrays if type(a) is not torch.Tensor for s in a.strides)
        if not self._is_text and min(strides, default=0) < 0:
            raise NotNative(f"a copy would lose the negative strides of an item of {self.label}")
        self._shared = SharedMemory(forked) if arrays else None
        return sum(int(array.nbytes) for array in arrays if not self._is_shared(array))

    def snapshot(self, data: SourceData, copy: bool, forked: bool) -> _Copy:
        container, arrays, self._arrays = self._container, self._arrays, []
        stand_ins: dict[int, Any] = {}
        copied, others = list[Any](), list[Any]()
        for array in arrays:
            is_copied = not array.nbytes or (copy and not self._is_shared(array))
            (copied if is_copied else others).append(array)
            stand_ins[id(array)] = _copy_of(array) if is_copied else self._view(array, data, forked)

        contents = self._contents()
        value = _core.deep_copy(contents, ARRAYS, lambda array: stand_ins[id(array)])
        if self._is_text or type(container) is range:
            value = stand_ins.get(id(container), container)
        elif type(container) in ARRAYS:
            value = np.fromiter(value, object, len(value)).reshape(container.shape)
        held = _Copy(value, _core.identity_digest(contents), originals=copied + others)
        held.tensors = [array for array in arrays if type(array) is torch.Tensor]
        held.memory_maps = set(map(memory_map_of, arrays)) - {None}
        held.record = _core.ItemRecord(held.originals, len(copied), EXCHANGE_API)
        if (integers := _core.integers(value)) is not None:
            held.integers = np.frombuffer(integers, np.int64)
        elif type(value) in (list, tuple) and not others:
            held.packable_items = len(value)
        return held

    def _view(self, array: Any, data: SourceData, forked: bool) -> object:
        if not forked:
            data.share_as_pickled(array)
            return array.detach()
        shared = self._shared
        if shared and shared.holds(array) and (twin := shared.mapped_again(array)) is not None:
            return twin
        data.frozen[self] = None
        return Frozen.of(array)

    def equals(self, held: _Copy, gatherer: _core.Gatherer) -> bool:
        return (
            held.digest == _core.identity_digest(self._contents())
            and not any(mapping.closed for mapping in held.memory_maps)
            and (held.record is None or held.record.matches(held.originals))
            and not any(map(attrgetter("requires_grad"), held.tensors))
        )


def _copy_of(array: Any) -> object:
    return array.clone() if type(array) is torch.Tensor else array.copy("K")


class ListItem(Node):
    """Its arguments are a list source, and a key that depends on the index."""

    def __init__(self, call: Node, is_subscript: bool) -> None:
        super().__init__(call.function, call.arguments, call.example)
        self._source: ListSource = call.arguments[0]
        self._key: Node = call.arguments[1]
        self.is_row = is_subscript and type(self._key.example) is int

    def listed(self, batch: BatchValues) -> list[Any]:
        items = None
        if self.is_row and batch.known_dense.get(self._key) is not None:
            items = _core.pick(batch.data.resolve(self._source), batch.indices(self._key))
        items = items or super().listed(batch)
        if not batch.data.is_snapshot:
            require_plain(items)
            if (kind := self._source.item_type) and set(map(type, items)) != {kind}:
                raise NotBatchable
        return items

    def dense(self, batch: BatchValues) -> Dense | None:
        if self.is_row and type(self.example) is int and batch.dense(self._key) is not None:
            container, rows = batch.data.resolve(self._source), batch.indices(self._key)
            held = batch.data.held[self._source]
            if batch.data.is_snapshot and held.integers is not None:
                return held.integers.take(rows)  # type: ignore[no-any-return]
            if (found := _core.integers(container, rows)) is not None:
                return np.frombuffer(found, np.int64)
            small = type(container) is range and all(
                abs(n) < _SMALL for n in (container.start, container.stop, container.step)
            )
            if small and rows.min() >= 0 and rows.max() < len(container):
                return container.start + rows * container.step  # type: ignore[no-any-return]
        return super().dense(batch)

    def fix_type(self) -> None:
        if not self.is_row or type(self._source.live().value) in ARRAYS:
            super().fix_type()
        self._key.fix_type()
        self._source.item_type = type(self.example)


class RecordNode(Node):
    """Passes on tuples, lists or dicts from a source, if they all have the example's form."""

    def listed(self, batch: BatchValues) -> list[Any]:
        records, example = batch.unthawed(self.arguments[0]), self.example
        if set(map(type, records)) != {type(example)} or set(map(len, records)) != {len(example)}:
            raise NotBatchable
        if type(example) is dict and [*map(repr, records[0])] != [*map(repr, example)]:
            raise NotBatchable
        return records
