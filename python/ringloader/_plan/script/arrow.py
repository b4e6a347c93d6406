"""Hugging Face's `datasets.Dataset`, read straight from its Arrow buffers, which never change.

The library's own first sample tells which type and dtype its format gives each column.
"""

import functools
import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ringloader._compat import tables as names
from ringloader._compat.fallbacks import Unproved
from ringloader._plan.patch_detection import defined_in_place
from ringloader._plan.program.values import NUMPY_NUMBERS
from ringloader._plan.tracer.symbols import Value
from . import models
from .rules import Rules
from .steps import Variable

_PLAIN_FEATURES = ("Value", "ClassLabel")
_LISTS = ("List", "Sequence", "LargeList")


def is_dataset(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("datasets.arrow_dataset"), "Dataset", None)


def length(tracer: Rules, dataset: Any) -> int:
    for name in (names.ARROW_TABLE, names.ARROW_ORDER):
        tracer.guards.field(dataset, name)
    return len(dataset)


def _fetch(dataset: Any, is_batched: bool, key: Any) -> Any:
    return dataset.__getitems__([key])[0] if is_batched else dataset[key]


def _place(count: int, key: Any) -> int | None:
    """None for a key that is left to the library."""
    return (
        int(key)
        if isinstance(key, int | np.integer)
        and key is not True
        and key is not False
        and 0 <= key < count
        else None
    )


def _require_plain(tracer: Rules, dataset: Any) -> None:
    guards, cls = tracer.guards, type(dataset)
    for name in names.ARROW_READERS:
        if not defined_in_place(cls, name, guards.attribute(cls, name)):
            raise Unproved(f"has a patched {name}")
    form, options = (guards.field(dataset, n) for n in (names.FORMAT_TYPE, names.FORMAT_OPTIONS))
    if form not in (None, "torch", "numpy") or guards.contents(options or ()):
        raise Unproved("has a transform, or a format other than plain torch or NumPy")
    chosen = guards.contents(guards.field(dataset, names.FORMAT_COLUMNS) or ())
    keeps_others = guards.field(dataset, names.KEEPS_OTHERS)
    for name, feature in dataset.features.items():
        inner = feature.feature if type(feature).__name__ in _LISTS else feature
        is_read = name in chosen or keeps_others or not chosen
        if is_read and type(inner).__name__ not in _PLAIN_FEATURES:
            raise Unproved(
                f"has the column {name}, which is more than numbers, lists of those or text"
            )


def sample_of(tracer: Rules, dataset: Any, index: Value, is_batched: bool) -> Value:
    tracer.note_dataset("Dataset")
    tracer.makes_costly_samples = True
    _require_plain(tracer, dataset)
    if type(index) is not Variable or (count := length(tracer, dataset)) == 0:
        raise Unproved("reads an Arrow table otherwise than by one index")
    example = tracer.attempt(_fetch, dataset, is_batched, 0)
    tracer.has_foreign_arrays |= np.ndarray in map(type, example.values())
    row = tracer.helper(functools.partial(_place, count), index, native=("within", index, count))
    by_library = functools.partial(
        tracer.helper, functools.partial(_fetch, dataset, is_batched), index
    )
    return tracer.either(
        tracer.identical(row, None),
        by_library,
        lambda: _row(tracer, dataset, row, example, is_batched and tracer.only_pads),
    )


def _row(
    tracer: Rules, dataset: Any, row: Variable, example: dict[str, Any], is_padded: bool
) -> Value:
    """If it `is_padded` next, the collator makes the same of arrays as of lists of ints."""
    table = tracer.guards.attribute(vars(dataset)[names.ARROW_TABLE], "table")
    first = 0
    if (order := vars(dataset)[names.ARROW_ORDER]) is not None:
        places = order.column(0).to_numpy().astype(np.int64)
        row, first = tracer.use(int, tracer.subscript(Variable(places), row)), int(places[0])
    sample = tracer.use(dict)
    for name, expected in example.items():
        read, parts = _reader(name, table.column(name))
        convert = _conversion(name, expected)
        if repr(convert(_now, read(*parts, first))) != repr(expected):
            raise Unproved(f"formats the column {name} in a way that is not known")
        cell = tracer.call(read, [*map(Variable, parts), row], {})
        if not (is_padded and _are_ints(expected) and _are_ints(example.get("input_ids"))):
            cell = convert(functools.partial(_later, tracer), cell)
        tracer.use(operator.setitem, sample, name, cell)
    return sample


def _are_ints(value: object) -> bool:
    return type(value) is list and {int} == {*map(type, value)}


def _reader(name: str, column: Any) -> tuple[Callable[..., Any], list[object]]:
    """A model, and its arguments but the row."""
    kinds, kind = sys.modules["pyarrow"].types, column.type
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    ends = list(itertools.accumulate(map(len, chunks)))
    is_list = kinds.is_list(kind) or kinds.is_large_list(kind) or kinds.is_fixed_size_list(kind)
    values = [chunk.values for chunk in chunks] if is_list else chunks
    if any(each.null_count for each in (*chunks, *values)):
        raise Unproved(f"has missing values in the column {name}")
    bounds: list[object] = [ends, [0, *ends]]
    if kinds.is_string(kind) or kinds.is_large_string(kind):
        dtype = np.int32 if kinds.is_string(kind) else np.int64
        offsets = [
            np.frombuffer(c.buffers()[1], dtype, c.offset + len(c) + 1)[c.offset :] for c in chunks
        ]
        texts = [memoryview(chunk.buffers()[2] or b"") for chunk in chunks]
        return models.in_ragged_chunks, [*bounds, texts, offsets]
    element = kind.value_type if is_list else kind
    if not (kinds.is_integer(element) or kinds.is_floating(element) or kinds.is_boolean(element)):
        raise Unproved(f"has the column {name} of the type {kind}")
    arrays = [each.to_numpy(zero_copy_only=False) for each in values]
    if not is_list:
        return models.in_chunks, [*bounds, arrays]
    if kinds.is_fixed_size_list(kind):
        size = kind.list_size
        starts = [range(c.offset * size, (c.offset + len(c) + 1) * size, size) for c in chunks]
        return models.in_ragged_chunks, [*bounds, arrays, starts]
    return models.in_ragged_chunks, [*bounds, arrays, [c.offsets.to_numpy() for c in chunks]]


def _text(data: memoryview) -> str:
    return str(data, "utf-8")


def _now(function: Any, cell: Any, **options: object) -> object:
    return cell.tolist() if function == ".tolist" else function(cell, **options)


def _later(tracer: Rules, function: Any, cell: Variable, **options: object) -> Value:
    return (
        tracer.helper(_text, cell) if function is _text else tracer.use(function, cell, **options)
    )


def _conversion(name: str, expected: Any) -> Callable[[Any, Any], Any]:
    """It takes `_now` or `_later`, and a cell."""
    kind = type(expected)
    if kind in (torch.Tensor, np.ndarray):
        function = torch.tensor if kind is torch.Tensor else np.array
        return lambda call, cell: call(function, cell, dtype=expected.dtype)
    if kind not in (list, str, int, float, bool, *NUMPY_NUMBERS):
        raise Unproved(f"formats the column {name} as a {kind.__name__}")
    convert = ".tolist" if kind is list else _text if kind is str else kind
    return lambda call, cell: call(convert, cell)
