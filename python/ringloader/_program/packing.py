"""Packs one field of all items of a copied list into an array, whose rows are quick to gather."""

import math
from operator import getitem

import numpy as np

from .. import _core
from .._dlpack import ELEMENT_TYPES, from_capsule, lend
from .._interruptions import tolerating
from .layout import NUMPY_CARRIERS
from .lists import Picked, Record
from .nodes import Node, Run
from .sources import MOST_COPIED_BYTES
from .values import FAILURES, Dense, as_tensor, dtype_of, shape_of


def item_of(node: Node) -> Picked | None:
    """The item of a list that `node` is, or is a fixed part of."""
    while type(node) is Record or (type(node) is Node and node.function is getitem):
        whole, *key = node.arguments
        if not isinstance(whole, Node) or not set(map(type, key)) <= {int, str}:
            return None
        node = whole
    return node if isinstance(node, Picked) and node.is_row else None


def dense_part(node: Node, item: Picked, run: Run) -> Dense | None:
    """As `run.dense(node)`. Packing costs as much as an epoch, so it waits until one has passed."""
    source, key = item.arguments
    if not run.data.is_snapshot or not (count := run.data.held[source].packable_items):
        return run.dense(node)
    packed = run.data.packed.get(node, 0)
    if isinstance(packed, int):
        packed = packed + run.count if packed < count else _pack(node, key, count, run)
        run.data.packed[node] = packed
    if not isinstance(packed, _core.Array) or run.dense(key) is None:
        return run.dense(node)
    return from_capsule(run.gatherer.take(packed, run.indices(key)))


def _pack(node: Node, key: Node, count: int, run: Run) -> _core.Array | None:
    dtype, shape = dtype_of(node.example), (count, *shape_of(node.example))
    if dtype not in ELEMENT_TYPES or math.prod(shape) * dtype.itemsize > MOST_COPIED_BYTES:
        return None
    whole = Run(run.data, run.gatherer, count)
    whole.known_dense[key], whole.known_listed[key] = np.arange(count), list(range(count))
    with tolerating(*FAILURES):  # Some item is unlike the others.
        if (dense := whole.dense(node)) is not None and _keys_are_in_one_order(whole):
            tensor = as_tensor(dense).contiguous()
            elements = lend(tensor.data_ptr(), tensor.nbytes, tensor).copy()
            rows = elements.view(NUMPY_CARRIERS[dtype.itemsize]).reshape(shape)
            return _core.Array(rows, ELEMENT_TYPES[dtype], True, False, False)
    return None


def _keys_are_in_one_order(run: Run) -> bool:
    """A batch has the order of its first sample, which nothing looks at once all is packed."""
    return all(
        len({repr(list(record)) for record in records}) == 1
        for node, records in run.known_listed.items()
        if type(node) is Record and type(node.example) is dict
    )
