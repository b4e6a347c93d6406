"""A column of a pandas table as a source, and the node that reads a cell of it."""

from typing import Any

import numpy as np
import torch

from ringloader import _core
from ringloader._compat.fallbacks import NotNative
from ringloader._plan.guards import same_objects
from .lists import require_plain, survey
from .nodes import BatchValues, Node
from .sources import Held, SharedMemory, Source, SourceData
from .values import SCALARS, NotBatchable, is_integer

_LARGEST_COLUMN = 64 << 20


class _LiveColumn:
    def __init__(self, table: Any, column: int | None) -> None:
        self._table, self._column = table, column

    @property
    def value(self) -> Any:
        return self._table if self._column is None else self._table.iloc[:, self._column]


class ColumnSource(Source):
    def __init__(self, table: Any, column: int | None, label: str) -> None:
        """A Series has no `column`."""
        super().__init__(label)
        self._live = _LiveColumn(table, column)

    def live(self) -> _LiveColumn:
        return self._live

    def check(self) -> None:
        series = self._live.value
        if series.dtype != object:
            return
        cells = tuple(series.tolist())
        if survey(cells, self.label) or _core.survey(cells, SCALARS, (list, dict))[1]:
            raise NotNative(f"{self.label} has lists or arrays in its cells")

    def measure(self, forked: bool) -> int:
        self.check()
        series = self._live.value
        if isinstance(series.dtype, np.dtype) and series.dtype != object:
            if SharedMemory(forked).holds(array := series.to_numpy()):
                raise NotNative(f"{self.label} is in shared memory")
            if forked and array.nbytes > _LARGEST_COLUMN:
                raise NotNative(f"{self.label} is too large to copy")
        return 0  # One column is like the top level of a list, which is always copied.

    def snapshot(self, data: SourceData, copy: bool, forked: bool) -> Held:
        return Held(self._live.value.copy())

    def equals(self, held: Held, gatherer: _core.Gatherer) -> bool:
        now, then = self._live.value, held.value
        if now.dtype == object:  # Where 1 equals 1.0 and True.
            return same_objects(now.tolist(), then.tolist())
        is_float = isinstance(now.dtype, np.dtype) and now.dtype.kind in "fc"
        return now.values.tobytes() == then.values.tobytes() if is_float else bool(now.equals(then))


class TableCell(Node):
    """Its arguments are a column and a row."""

    def __init__(self, call: Node, by_place: bool) -> None:
        super().__init__(call.function, call.arguments, call.example)
        self._by_place = by_place

    def listed(self, batch: BatchValues) -> list[Any]:
        source, row = self.arguments
        series = batch.data.resolve(source)
        is_number = is_integer(row.example) and type(row.example) is not torch.Tensor
        has_places = self._by_place or series.index.dtype.kind == "i"
        if has_places and is_number and batch.dense(row) is not None:
            places = batch.indices(row)
            if not self._by_place and (places := series.index.get_indexer(places)).min() < 0:
                raise NotBatchable
            cells = list(map(series.array.__getitem__, places.tolist()))
        else:
            cells = super().listed(batch)
        require_plain(cells)
        return cells
