"""A dataset as the native path sees it: columns, each of which becomes one field of a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from . import _core
from ._cells import check_pairs
from ._indices import Indices, Route, pick


@dataclass(frozen=True)
class ImageChain:
    native: _core.Chain
    channels: int
    dtype: torch.dtype
    random: bool
    description: str


@dataclass(frozen=True)
class Decoding:
    most_pixels: int
    formats: frozenset[_core.Format]
    fallback: Callable[[Any], Any]
    """Opens a path as an RGB Pillow image."""


@dataclass(frozen=True)
class ImageFiles:
    cell: int
    chain: ImageChain
    decoding: Decoding

    def pick(self, data: list[Any], rows: Indices) -> list[Any]:
        pairs = pick(data[self.cell], rows)
        check_pairs(pairs)
        return [(pair[0], self.chain.native) for pair in pairs]


@dataclass(frozen=True)
class Values:
    cell: int

    def pick(self, data: list[Any], rows: Indices) -> list[Any]:
        return [pair[1] for pair in pick(data[self.cell], rows)]


@dataclass(frozen=True)
class Column:
    route: Route
    parts: list[Any]
    """One for each dataset that the route leads to."""

    @staticmethod
    def of(part: object) -> "Column":
        return Column(Route(), [part])

    def pick(self, data: list[Any], indices: Indices) -> list[Any]:
        items: list[Any] = [None] * len(indices)
        for share in self.route.follow(data, indices):
            picked: list[Any] = self.parts[share.part].pick(data, share.rows)
            if share.positions is None:
                return picked
            for position, item in zip(share.positions.tolist(), picked, strict=True):
                items[position] = item
        return items


@dataclass(frozen=True)
class Layout:
    columns: list[Column]
    rebuild: Callable[[list[Any]], Any]
    """A dataset that reads the given data, and is otherwise as the real one was when planned."""
    description: str
