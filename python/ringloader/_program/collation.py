"""Makes of a program's result what `default_collate` makes of the samples."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate

from .. import _core
from .._facts import NotNative
from .._interruptions import LIBRARY_ERRORS, pass_on_interruption
from .arrays import Taken
from .lists import Picked, Record, require_plain
from .nodes import Container, Node, Program, Run, itself
from .packing import dense_part, item_of
from .pictures import Images, Picture
from .sources import Data
from .values import ARRAYS, Dense, Irregular, as_tensor, dtype_of

_IMAGE_COST = 16 << 10
_MOST_FIELDS = 32


def _stack_as_workers_do(batch: Any, *, collate_fn_map: Any = None) -> torch.Tensor:
    """Into a contiguous tensor with the first sample's dtype."""
    out = batch[0].new_empty(sum(sample.numel() for sample in batch))
    return torch.stack(batch, 0, out=out.resize_(len(batch), *batch[0].shape))


def collate_as_workers_do(samples: Any) -> Any:
    functions = {**collate.default_collate_fn_map, torch.Tensor: _stack_as_workers_do}
    return collate.collate(samples, collate_fn_map=functions)


class Replay:
    """A dataset that runs the program sample by sample, for a batch that is irregular."""

    def __init__(self, program: Program, data: Data) -> None:
        self._program = program
        self._data = data

    def __getitems__(self, indices: Any) -> list[Any]:
        return [values[self._program.result] for values in self._program.trace(indices, self._data)]


@dataclass(frozen=True)
class _Field:
    node: Node
    container: type
    """What stock passes the samples in, and returns strings in."""
    stacks_densely: bool
    item: Picked | None = None
    """If it is a fixed part of an item of a list."""

    def dense(self, run: Run) -> Dense | None:
        return dense_part(self.node, self.item, run) if self.item else run.dense(self.node)


def _opened(node: Node) -> Node:
    """With a node for each field, so that each can be gathered on its own."""
    if isinstance(node, Container):
        return Container(node.kind, node.keys, map(_opened, node.arguments))
    example, kind = node.example, type(node.example)
    if node.is_ragged or kind not in (tuple, list, dict) or not 0 < len(example) <= _MOST_FIELDS:
        return node
    record = Record(itself, (node,), example)
    keys = tuple(example if kind is dict else range(len(example)))
    items = (_opened(Node(operator.getitem, (record, key), example[key])) for key in keys)
    return Container(kind, keys, items)


def _fields(node: Node, container: type = list) -> Iterator[_Field]:
    if isinstance(node, Container):
        for item in node.arguments:
            yield from _fields(item, list if node.kind is dict else tuple)
    elif isinstance(node, Picture):
        yield _Field(node, container, False)
    else:
        try:
            batch = collate.default_collate([node.example] * 2)
        except LIBRARY_ERRORS as error:
            pass_on_interruption(error)
            raise NotNative(f"the samples cannot be collated: {error}") from None
        dense = type(batch) is torch.Tensor and batch.dtype is dtype_of(node.example)
        yield _Field(
            node,
            container,
            dense
            and batch.numel() > 0
            and batch.stride()
            == torch.empty_like(batch, memory_format=torch.contiguous_format).stride(),
            item_of(node),
        )


def _own_tensor(batch: Dense, handed_out: set[int]) -> torch.Tensor:
    """With stock's strides, no view, and sharing no memory with an earlier field."""
    tensor = as_tensor(batch).contiguous()
    is_view = tensor._base is not None
    address = tensor.untyped_storage().data_ptr() if is_view else tensor.data_ptr()
    if address in handed_out:
        tensor = tensor.clone()
    handed_out.add(address)
    return tensor.view(-1).view(tensor.shape).detach() if is_view or 1 in tensor.shape else tensor


def _arrange(node: Node, values: Iterator[Any]) -> Any:
    if not isinstance(node, Container):
        return next(values)
    items = [_arrange(item, values) for item in node.arguments]
    return dict(zip(node.keys, items, strict=True)) if node.kind is dict else items


class Collation:
    def __init__(
        self, program: Program, plan_images: Callable[[dict[int, Picture]], Images]
    ) -> None:
        self._program = program
        result = self._result = _opened(program.result)
        self._fields = list(_fields(result))
        by_source: dict[object, dict[int, Picture]] = {}
        for place, node in enumerate(field.node for field in self._fields):
            if isinstance(node, Picture):
                key = tuple((origin.source, origin.decoder) for origin in node.origins)
                by_source.setdefault(key, {})[place] = node
        self.images = sorted(map(plan_images, by_source.values()), key=lambda group: group.random)
        """Those that draw come last, as nothing may fail after the draws."""
        self.views = sum(len(images.places) for images in self.images)
        self._is_flat = (
            isinstance(result, Container)
            and result.kind is not dict
            and not any(isinstance(item, Container) for item in result.arguments)
        )
        self.gathers = [f.node for f in self._fields if isinstance(f.node, Taken)]
        self.cost = sum(node.cost for node in self.gathers) + _IMAGE_COST * self.views
        """Of the part of a sample that threads can make, in bytes that could be copied."""
        self.is_direct = not program.unused and all(map(self._is_direct, self._fields))
        """Whether each field is the index, or a row at the index."""

    def _is_direct(self, field: _Field) -> bool:
        node, position = field.node, self._program.position
        if not isinstance(node, Taken):
            return node is position
        plain = node.window is None and node.source.carrier is node.source.dtype
        return plain and node.row is position and field.stacks_densely

    def direct_arrays(self, data: Data) -> tuple[_core.Array | None, ...]:
        if data.direct_arrays is None or not data.stays_in_place:
            nodes = (field.node for field in self._fields)
            data.direct_arrays = tuple(
                n.array(data) if isinstance(n, Taken) else None for n in nodes
            )
        return data.direct_arrays

    def begin(self, request: Any, data: Data, gatherer: _core.Gatherer) -> Run:
        kind, position = type(request), self._program.position
        if kind not in (memoryview, list, tuple, *ARRAYS) or len(request) == 0:
            raise Irregular
        run = Run(data, gatherer, len(request))
        if kind is memoryview:
            run.known_dense[position] = np.frombuffer(request, np.int64)
        elif position.has_fixed_type:
            raise Irregular
        else:
            require_plain(run.known_listed.setdefault(position, list(request)))
        return run

    def start(self, run: Run, ahead: bool) -> list[Any]:
        """Each field but the images. If `ahead`, it may be a function that waits for the field."""
        run.evaluate(self._program.unused)
        values: list[Any] = []
        handed_out: set[int] = set()
        for field in self._fields:
            node = field.node
            if isinstance(node, Picture):
                values.append(None)
            elif field.stacks_densely and isinstance(node, Taken):
                values.append(node.start(run) if ahead else node.dense(run))
            elif field.stacks_densely and (batch := field.dense(run)) is not None:
                values.append(_own_tensor(batch, handed_out))
            else:
                stack = collate_as_workers_do if run.data.is_snapshot else collate.default_collate
                values.append(stack(field.container(run.listed(node))))
        return values

    def arrange(self, values: list[Any]) -> Any:
        return values if self._is_flat else _arrange(self._result, iter(values))
