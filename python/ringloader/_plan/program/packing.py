"""Packs one field of all items of a copied list into an array, whose rows are quick to gather."""

import math
from operator import getitem

import numpy as np

from ringloader import _core
from ringloader._compat.fallbacks import tolerating
from ringloader._compat.tensors import ELEMENT_TYPES, from_capsule, lend
from .lists import ListItem, RecordNode
from .nodes import BatchValues, Node
from .sources import MOST_COPIED_BYTES
from .values import FAILURES, NUMPY_CARRIERS, Dense, as_tensor, dtype_of, shape_of


def item_of(node: Node) -> ListItem | None:
    """The item of a list that `node` is, or is a fixed part of."""
    while type(node) is RecordNode or (type(node) is Node and node.function is getitem):
        whole, *key = node.arguments
        if not isinstance(whole, Node) or not set(map(type, key)) <= {int, str}:
            return None
        node = whole
    return node if isinstance(node, ListItem) and node.is_row else None


def dense_part(node: Node, item: ListItem, batch: BatchValues) -> Dense | None:
    """As `batch.dense(node)`. Packing costs as much as an epoch, so it waits for one to pass."""
    source, key = item.arguments
    if not batch.data.is_snapshot or not (count := batch.data.held[source].packable_items):
        return batch.dense(node)
    packed = batch.data.packed.get(node, 0)
    if isinstance(packed, int):
        packed = packed + batch.count if packed < count else _pack(node, key, count, batch)
        batch.data.packed[node] = packed
    if not isinstance(packed, _core.Array) or batch.dense(key) is None:
        return batch.dense(node)
    return from_capsule(batch.gatherer.take(packed, batch.indices(key)))


def _pack(node: Node, key: Node, count: int, batch: BatchValues) -> _core.Array | None:
    dtype, shape = dtype_of(node.example), (count, *shape_of(node.example))
    if dtype not in ELEMENT_TYPES or math.prod(shape) * dtype.itemsize > MOST_COPIED_BYTES:
        return None
    whole = BatchValues(batch.data, batch.gatherer, count)
    whole.known_dense[key], whole.known_listed[key] = np.arange(count), list(range(count))
    with tolerating(*FAILURES):  # Some item is unlike the others.
        if (dense := whole.dense(node)) is not None and _keys_are_in_one_order(whole):
            tensor = as_tensor(dense).contiguous()
            elements = lend(tensor.data_ptr(), tensor.nbytes, tensor).copy()
            rows = elements.view(NUMPY_CARRIERS[dtype.itemsize]).reshape(shape)
            return _core.Array(rows, ELEMENT_TYPES[dtype], True, False, False)
    return None


def _keys_are_in_one_order(batch: BatchValues) -> bool:
    """A batch has the order of its first sample, which nothing looks at once all is packed."""
    return all(
        len({repr(list(record)) for record in records}) == 1
        for node, records in batch.known_listed.items()
        if type(node) is RecordNode and type(node.example) is dict
    )
