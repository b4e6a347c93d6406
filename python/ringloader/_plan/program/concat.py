"""ConcatDataset: each part has a program of its own, which runs on its share of a batch."""

import bisect
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .nodes import BatchValues, Node, Position, Program, Values, itself
from .sources import SourceData
from .values import Dense, Indices, NotBatchable, as_tensor, dtype_of, shape_of


class Share(BatchValues):
    """The samples of a batch that one part gives."""

    def __init__(self, whole: BatchValues, places: Indices, rows: Indices) -> None:
        super().__init__(whole.data, whole.gatherer, len(places))
        self.places, self.rows = places, rows


class Split(Node):
    """For one sample, the part's number and values. For a batch, a list of a Share or None each."""

    def __init__(self, index: Node, ends: tuple[int, ...]) -> None:
        super().__init__(itself, (index,), None)
        self.index = index
        self.programs: dict[int, Program] = {}
        self._ends = ends
        self._starts = (0, *ends[:-1])

    def locate(self, index: Any) -> tuple[int, Any]:
        if index < 0:
            if -index > self._ends[-1]:
                raise ValueError("absolute value of index should not exceed dataset length")
            index = self._ends[-1] + index
        part = bisect.bisect_right(self._ends, index)
        return part, index - self._starts[part] if part else index  # IndexError past the end

    def single(self, values: Values, data: SourceData) -> tuple[int, Values]:
        part, row = self.locate(values[self.index])
        return part, self.programs[part].trace([row], data)[0]

    def listed(self, batch: BatchValues) -> list[Share | None]:
        indices, length = batch.indices(self.index), self._ends[-1]
        if indices.min() < -length or indices.max() >= length:
            raise NotBatchable
        indices = indices % length
        owners = np.searchsorted(self._ends, indices, side="right")
        are_int = type(self.index.example) is int and batch.dense(self.index) is not None
        shares: list[Share | None] = [None] * len(self._ends)
        for part in np.unique(owners).tolist():
            places = np.flatnonzero(owners == part)
            share = shares[part] = Share(batch, places, indices[places] - self._starts[part])
            position = self.programs[part].position
            if are_int:
                share.known_dense[position] = share.rows
            else:
                given = batch.listed(self.index)
                share.known_listed[position] = [self.locate(given[at])[1] for at in places]
            share.evaluate(self.programs[part].unused)
        return shares


class LocalPosition(Position):
    def __init__(self, outer: Node) -> None:
        super().__init__(outer.example * 0)
        self._outer = outer

    def fix_type(self) -> None:
        self._outer.fix_type()


@dataclass(frozen=True)
class Route:
    """Leads through nested concatenations to one dataset."""

    turns: tuple[tuple[Split, int], ...] = ()

    def follow(self, batch: BatchValues) -> tuple[BatchValues, Indices | None] | None:
        """That dataset's share, and its places unless it is the whole. None if it has no sample."""
        places = None
        for split, part in self.turns:
            share = batch.listed(split)[part]
            if share is None:
                return None
            batch, places = share, share.places if places is None else places[share.places]
        return batch, places


class Merged(Node):
    """One field of the sample, from whichever part has the sample."""

    def __init__(self, split: Split, fields: dict[int, Node]) -> None:
        examples = [field.example for field in fields.values()]
        super().__init__(itself, (split,), examples[0])
        self._split, self._fields = split, fields
        self._alike = len({(type(e), dtype_of(e), shape_of(e)) for e in examples}) == 1
        # Stock's batch of channels-last samples is channels-last.
        self._alike &= len(shape_of(self.example)) < 4

    def single(self, values: Values, data: SourceData) -> Any:
        part, inner = values[self._split]
        return inner[self._fields[part]]

    def _shares(self, batch: BatchValues) -> list[tuple[Share, Node]]:
        shares = enumerate(batch.listed(self._split))
        return [(share, self._fields[part]) for part, share in shares if share is not None]

    def listed(self, batch: BatchValues) -> list[Any]:
        items: list[Any] = [None] * batch.count
        for share, field in self._shares(batch):
            for place, item in zip(share.places.tolist(), share.listed(field), strict=True):
                items[place] = item
        return items

    def dense(self, batch: BatchValues) -> Dense | None:
        if not self._alike or (dtype := dtype_of(self.example)) is None:
            return None
        shares = self._shares(batch)
        pieces = [share.dense(field) for share, field in shares]
        if len(pieces) == 1:
            return pieces[0]
        whole = torch.empty(batch.count, *shape_of(self.example), dtype=dtype)
        rows = whole.view(batch.count, -1).view(torch.uint8).numpy()
        for (share, _), piece in zip(shares, pieces, strict=True):
            if piece is None:
                return None
            flat = as_tensor(piece).contiguous().view(-1).view(torch.uint8)
            rows[share.places] = flat.numpy().reshape(share.count, -1)
        return whole
