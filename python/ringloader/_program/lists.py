"""Lists, tuples, ranges, dicts and arrays of text as sources, and the node that picks from them."""

from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
import torch

from .. import _core
from .._dlpack import EXCHANGE_API
from .._facts import NotNative
from .nodes import Node, Run
from .sharing import SharedMemory
from .sources import Data, Held, Source
from .values import ARRAYS, SCALARS, Dense, Indices, Irregular, flaw_of

_SMALL = 1 << 31


def survey(container: Any, label: str) -> tuple[list[Any], int]:
    """Raises NotNative unless it is plain data. Returns its arrays, and its inner lists' bytes."""
    stranger, arrays, inner_bytes = _core.survey(container, SCALARS, ARRAYS)
    if stranger is not None:
        raise NotNative(f"{label} holds a {stranger.__name__}")
    return arrays, inner_bytes


def require_plain(items: list[Any]) -> None:
    stranger, arrays, _ = _core.survey(items, SCALARS, ARRAYS)
    if stranger is not None:
        raise Irregular
    may_hold_objects = np.ndarray in map(type, arrays)
    if may_hold_objects and any(a.dtype.hasobject for a in arrays if type(a) is np.ndarray):
        raise Irregular


@dataclass
class _Copy(Held):
    digest: int
    originals: list[Any] = field(default_factory=list)
    """The arrays that were copied."""
    copies: list[Any] = field(default_factory=list)
    integers: Indices | None = None
    """If that is all that it holds."""


class ListSource(Source):
    def __init__(self, container: Any, label: str) -> None:
        super().__init__(label)
        self._container = container
        self._arrays: list[Any] = []
        self._inner_bytes = 0
        self.item_type: type | None = None
        """If the program relies on it."""

    def live(self) -> Held:
        return Held(self._container)

    def _contents(self) -> Any:
        container = self._container
        if type(container) in ARRAYS:
            return container.ravel().tolist() if container.dtype.hasobject else ()
        return () if type(container) is range else container

    def check(self) -> None:
        contents = self._contents()
        self._arrays, self._inner_bytes = survey(contents, self.label)
        if self.item_type is not None:
            items = contents.values() if type(contents) is dict else contents
            if others := set(map(type, items)) - {self.item_type}:
                raise NotNative(f"{self.label} also holds a {others.pop().__name__}")

    def measure(self, forked: bool) -> int:
        self.check()
        if flaw := next(filter(None, map(flaw_of, self._arrays)), None):
            raise NotNative(f"an item of {self.label} {flaw}")
        if any(min(a.strides, default=0) < 0 for a in self._arrays if type(a) is not torch.Tensor):
            raise NotNative(
                f"an item of {self.label} has negative strides, which a copy would lose"
            )
        if self._arrays:
            shared = SharedMemory(forked)
            self._arrays = [array for array in self._arrays if not shared.holds(array)]
        own = self._container.nbytes if type(self._container) in ARRAYS else 0
        return own + self._inner_bytes + sum(int(array.nbytes) for array in self._arrays)

    def snapshot(self, data: Data, copy: bool, forked: bool) -> _Copy:
        container, arrays, self._arrays = self._container, self._arrays, []
        held = _Copy(container, _core.identity_digest(container))
        private = set(map(id, arrays))

        def copy_array(array: Any) -> Any:
            if id(array) not in private and array is not container:
                return array
            held.originals.append(array)
            held.copies.append(array.clone() if type(array) is torch.Tensor else array.copy("K"))
            return held.copies[-1]

        is_array = type(container) in ARRAYS
        has_inner_state = bool(arrays or self._inner_bytes)
        if copy and (is_array or has_inner_state):
            held.value = _core.deep_copy(container, ARRAYS, copy_array)
        elif type(container) in (list, dict):
            held.value = container.copy()
        # The objects in an array are never copied.
        if (is_array and not copy) or (has_inner_state and (is_array or not copy)):
            data.uncopied.append(self.label)
            for array in arrays:
                if type(array) is torch.Tensor:
                    data.watch(array)
        if (integers := _core.integers(held.value)) is not None:
            held.integers = np.frombuffer(integers, np.int64)
        return held

    def equals(self, held: _Copy, gatherer: _core.Gatherer) -> bool:
        container = self._container
        if type(container) in ARRAYS:  # Objects are compared by their addresses.
            return held.value is container or held.value.tobytes() == container.tobytes()
        return (
            held.digest == _core.identity_digest(container)
            and _core.same_items(held.originals, held.copies, EXCHANGE_API)
            and not any(map(getattr, held.originals, repeat("requires_grad"), repeat(False)))
        )


class Picked(Node):
    """Its arguments are a list source, and a key that depends on the index."""

    def __init__(self, call: Node, is_subscript: bool) -> None:
        super().__init__(call.function, call.arguments, call.example)
        self._source: ListSource = call.arguments[0]
        self._key: Node = call.arguments[1]
        self._is_row = is_subscript and type(self._key.example) is int

    def listed(self, run: Run) -> list[Any]:
        items = super().listed(run)
        if not run.data.is_snapshot:
            require_plain(items)
            if (kind := self._source.item_type) and set(map(type, items)) != {kind}:
                raise Irregular
        return items

    def dense(self, run: Run) -> Dense | None:
        if self._is_row and type(self.example) is int and run.dense(self._key) is not None:
            container, rows = run.data.resolve(self._source), run.indices(self._key)
            if run.data.is_snapshot and (table := run.data.held[self._source].integers) is not None:
                return table[rows]  # type: ignore[no-any-return]
            if (found := _core.integers(container, rows)) is not None:
                return np.frombuffer(found, np.int64)
            small = type(container) is range and all(
                abs(n) < _SMALL for n in (container.start, container.stop, container.step)
            )
            if small and rows.min() >= 0 and rows.max() < len(container):
                return container.start + rows * container.step  # type: ignore[no-any-return]
        return super().dense(run)

    def fix_type(self) -> None:
        if not self._is_row or type(self._source.live().value) in ARRAYS:
            super().fix_type()
        self._key.fix_type()
        self._source.item_type = type(self.example)
