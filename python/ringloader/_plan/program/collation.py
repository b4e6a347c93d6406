"""Makes of a program's result what `default_collate` makes of the samples."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ringloader import _core
from ringloader._compat.fallbacks import refusing, tolerating
from ringloader._compat.loader import Index, collate
from ringloader._compat.tensors import is_view
from .arrays import ArrayRow
from .images import ImageFields, ImageNode
from .lists import ListItem, RecordNode, require_plain
from .nodes import BatchValues, Container, Node, Program, itself
from .packing import dense_part, item_of
from .sources import SourceData
from .values import ARRAYS, FAILURES, Dense, NotBatchable, as_tensor, dtype_of

_IMAGE_COST = 16 << 10
_MOST_FIELDS = 32


def _stack_as_workers_do(batch: Any, *, collate_fn_map: object = None) -> torch.Tensor:
    """Into a contiguous tensor with the first sample's dtype."""
    out = batch[0].new_empty(sum(sample.numel() for sample in batch))
    return torch.stack(batch, 0, out=out.resize_(len(batch), *batch[0].shape))


def collate_as_workers_do(samples: object) -> object:
    functions = {**collate.default_collate_fn_map, torch.Tensor: _stack_as_workers_do}
    return collate.collate(samples, collate_fn_map=functions)


class Replay:
    """A dataset that runs the program sample by sample, for a batch that has no native form."""

    def __init__(self, program: Program, data: SourceData) -> None:
        self._program, self._data = program, data

    def __getitems__(self, indices: Sequence[Index]) -> list[Any]:
        return [values[self._program.result] for values in self._program.trace(indices, self._data)]


@dataclass(frozen=True)
class _Field:
    node: Node
    container: type  # What stock passes the samples in, and returns strings in.
    stacks_densely: bool
    item: ListItem | None = None  # If it is a fixed part of an item of a list.

    def dense(self, batch: BatchValues) -> Dense | None:
        return dense_part(self.node, self.item, batch) if self.item else batch.dense(self.node)


def _opened(node: Node) -> Node:
    """With a node for each field, so that each can be gathered on its own."""
    if isinstance(node, Container):
        return Container(node.kind, node.keys, map(_opened, node.arguments))
    example, kind = node.example, type(node.example)
    if node.is_ragged or kind not in (tuple, list, dict) or not 0 < len(example) <= _MOST_FIELDS:
        return node
    record = RecordNode(itself, (node,), example)
    keys = tuple(example if kind is dict else range(len(example)))
    items = (_opened(Node(operator.getitem, (record, key), example[key])) for key in keys)
    return Container(kind, keys, items)


def _fields(node: Node, container: type = list) -> Iterator[_Field]:
    if isinstance(node, Container):
        for item in node.arguments:
            yield from _fields(item, list if node.kind is dict else tuple)
    elif isinstance(node, ImageNode):
        yield _Field(node, container, False)
    else:
        with refusing("the samples cannot be collated: {error}"):
            batch = collate.default_collate([node.example] * 2)
        dense = type(batch) is torch.Tensor and batch.dtype is dtype_of(node.example)
        if dense := dense and batch.numel() > 0:
            plain = torch.empty_like(batch, memory_format=torch.contiguous_format)
            dense = batch.stride() == plain.stride()
        yield _Field(node, container, dense, item_of(node))


def _own_tensor(batch: Dense, handed_out: set[int]) -> torch.Tensor:
    """With stock's strides, no view, and sharing no memory with an earlier field."""
    tensor = as_tensor(batch).contiguous()
    is_part = is_view(tensor)
    address = tensor.untyped_storage().data_ptr() if is_part else tensor.data_ptr()
    if address in handed_out:
        tensor = tensor.clone()
    handed_out.add(address)
    return tensor.view(-1).view(tensor.shape).detach() if is_part or 1 in tensor.shape else tensor


def _arrange(node: Node, values: Iterator[Any]) -> object:
    if not isinstance(node, Container):
        return next(values)
    items = [_arrange(item, values) for item in node.arguments]
    return dict(zip(node.keys, items, strict=True)) if node.kind is dict else items


class Collation:
    def __init__(
        self, program: Program, plan_images: Callable[[dict[int, ImageNode]], ImageFields]
    ) -> None:
        self._program = program
        result = self._result = _opened(program.result)
        self._fields = list(_fields(result))
        by_source: dict[object, dict[int, ImageNode]] = {}
        for place, node in enumerate(field.node for field in self._fields):
            if isinstance(node, ImageNode):
                key = tuple((origin.source, origin.decoder, origin.turn) for origin in node.origins)
                by_source.setdefault(key, {})[place] = node
        self.images = sorted(map(plan_images, by_source.values()), key=lambda group: group.random)
        """Those that draw come last, as nothing may fail after the draws."""
        self.field_count = len(self._fields)
        self.views = sum(len(images.places) for images in self.images)
        is_sequence = isinstance(result, Container) and result.kind is not dict
        self._is_flat = is_sequence and Container not in map(type, result.arguments)
        self.gathers = [f.node for f in self._fields if isinstance(f.node, ArrayRow)]
        self.cost = sum(node.cost for node in self.gathers) + _IMAGE_COST * self.views
        """Of the part of a sample that threads can make, in bytes that could be copied."""
        self.is_direct = not program.unused and all(map(self._is_direct, self._fields))
        """Whether each field is the index, or a row at the index."""
        self.is_packable = all(field.item is not None for field in self._fields)
        """Whether each field is a fixed part of an item of a list. See packing.py."""

    def is_dense(self, data: SourceData, gatherer: _core.Gatherer) -> bool:
        """Whether a batch takes no call for each sample, to judge by index 0."""
        batch = self.begin(np.zeros(2, np.int64).data, data, gatherer)
        with tolerating(*FAILURES):
            self.start(batch, ahead=False)
            return not batch.known_listed
        return False

    def _is_direct(self, field: _Field) -> bool:
        node, position = field.node, self._program.position
        if not isinstance(node, ArrayRow):
            return node is position
        plain = node.window is None and node.source.carrier is node.source.dtype
        return plain and node.row is position and field.stacks_densely

    def direct_arrays(self, data: SourceData) -> tuple[_core.Array | None, ...]:
        if (arrays := data.direct_arrays.get(self)) is None or not data.stays_in_place:
            nodes = (field.node for field in self._fields)
            arrays = tuple(n.array(data) if isinstance(n, ArrayRow) else None for n in nodes)
            data.direct_arrays[self] = arrays
        return arrays

    def begin(self, request: Any, data: SourceData, gatherer: _core.Gatherer) -> BatchValues:
        kind, position = type(request), self._program.position
        if kind not in (memoryview, list, tuple, *ARRAYS) or len(request) == 0:
            raise NotBatchable
        batch = BatchValues(data, gatherer, len(request))
        if kind is memoryview:
            batch.known_dense[position] = np.frombuffer(request, np.int64)
        elif position.has_fixed_type:
            raise NotBatchable
        else:
            require_plain(batch.known_listed.setdefault(position, list(request)))
        return batch

    def start(self, batch: BatchValues, ahead: bool) -> list[Any]:
        """Each field but the images. If `ahead`, it may be a function that waits for the field."""
        batch.evaluate(self._program.unused)
        values: list[Any] = []
        handed_out: set[int] = set()
        for field in self._fields:
            node = field.node
            if isinstance(node, ImageNode):
                values.append(None)
            elif field.stacks_densely and isinstance(node, ArrayRow):
                values.append(node.start(batch) if ahead else node.dense(batch))
            elif field.stacks_densely and (dense := field.dense(batch)) is not None:
                values.append(_own_tensor(dense, handed_out))
            else:
                stack = collate_as_workers_do if batch.data.is_snapshot else collate.default_collate
                values.append(stack(field.container(batch.listed(node))))
        return values

    def arrange(self, values: list[Any]) -> Any:
        return values if self._is_flat else _arrange(self._result, iter(values))
