"""Cells, rows and windows of pandas tables, read straight from the arrays that hold the columns.

Each step is also taken on the real table, for its first row. That tells which columns are meant,
and the dtype that pandas gives them.
"""

import functools
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ringloader import _core
from ringloader._compat import tables as names
from ringloader._compat.fallbacks import Unproved, tolerating
from ringloader._plan.program.nodes import itself
from ringloader._plan.program.sources import Held, Source, SourceData
from ringloader._plan.tracer.symbols import Method, Value, is_class, is_immutable
from ringloader._plan.tracer.tracing import Args, Kwargs
from .builder import Symbol
from .rules import Rules
from .steps import Gives, Variable

Pick = Callable[[Any], Any]
_ACCESSORS = ("iloc", "iat", "loc", "at")


@dataclass(frozen=True, eq=False)
class Table(Symbol):
    whole: Any
    example: Any  # What the steps so far give.
    rows: Variable | slice | None = None  # By place.
    accessor: str = "[]"
    is_array: bool = False  # Whether it is a row's `values`, and those are Python objects.
    key: Variable | None = None
    pick: Pick | None = None
    """The steps so far, as a function of the `key`. If that is no one row's, `rows` holds None."""


def is_table(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and type(value) in (pandas.DataFrame, pandas.Series)


class _Extension(Source):
    """A column of text or categories."""

    def __init__(self, array: Any, label: str) -> None:
        super().__init__(label)
        self._array = array

    def live(self) -> Held:
        return Held(self._array)

    def measure(self, forked: bool) -> int:
        return 0

    def snapshot(self, data: SourceData, copy: bool, forked: bool) -> Held:
        return Held(self._array.copy())

    def equals(self, held: Held, gatherer: _core.Gatherer) -> bool:
        return bool(self._array.equals(held.value))


def _has_plain_labels(index: Any) -> bool:
    return index.dtype.kind in "iuO" and index.dtype.name != "category"


def _place(index: Any, is_by_place: bool, pick: Pick, key: Any) -> int | None:
    """None for a key that is left to pandas. It raises what pandas raises."""
    is_integer = type(key) is int or isinstance(key, np.integer)
    if is_by_place and is_integer and -len(index) <= key < len(index):
        return int(key) % len(index)
    is_label = is_integer if index.dtype.kind in "iu" else type(key) is str
    if is_label and not is_by_place and _has_plain_labels(index):
        with tolerating(KeyError):
            return int(index.get_loc(key))
    pick(key)
    return None


def _or_pandas(tracer: Rules, part: Table, read: Callable[[], Value], finish: Pick) -> Value:
    """`finish` makes the same as `read` of the real part of the table."""
    if part.pick is None:
        return read()
    pick = part.pick
    by_pandas = functools.partial(tracer.helper, lambda key: finish(pick(key)), part.key)
    return tracer.either(tracer.identical(part.rows, None), by_pandas, read)


def _blocks(tracer: Rules, table: Any) -> list[tuple[Any, list[int]]]:
    """Each one's array, and the places of its columns."""
    read, tracer.makes_costly_samples = tracer.guards.attribute, True
    blocks = read(read(table, names.MANAGER), names.BLOCKS)
    found = [(read(b, names.BLOCK_VALUES), read(b, names.BLOCK_PLACES)) for b in blocks]
    label = tracer.label_of(table)
    return [
        (tracer.labelled(array, label), names.places_of(places) if table.ndim == 2 else [0])
        for array, places in found
    ]


def _places(tracer: Rules, table: Any, labels: Any) -> list[int]:
    if table.ndim == 1:
        return [0]
    columns = tracer.guards.attribute(table, "columns")
    if columns.nlevels > 1 or not columns.is_unique:
        raise Unproved("reads a DataFrame whose columns have no names of their own")
    return columns.get_indexer(labels).tolist()  # type: ignore[no-any-return]


def length(tracer: Rules, part: Table) -> int:
    if part.rows is not None or part.accessor != "[]":
        raise Unproved("takes the length of a part of a table")
    return len(tracer.guards.attribute(part.whole, "index"))


def attribute(tracer: Rules, part: Table, name: str) -> Value:
    example = part.example
    if part.is_array or part.accessor != "[]":
        if part.is_array and name == "astype":
            return Method(part, name)
    elif name in _ACCESSORS:
        return replace(part, accessor=name)
    elif name == "values":
        if part.rows is not None and getattr(example.values, "dtype", None) == np.dtype(object):
            return replace(part, is_array=True)
        return _or_pandas(tracer, part, lambda: _values(tracer, part), operator.attrgetter(name))
    elif name == "to_numpy":
        return Method(part, name)
    elif name == "shape" and part.rows is None:
        tracer.guards.attribute(part.whole, "columns")
        return length(tracer, part), *example.shape[1:]
    elif not (hasattr(type(example), name) or name.startswith("_") or name in vars(example)):
        return subscript(tracer, part, name)
    raise Unproved(f"uses the pandas attribute {name}")


def call(tracer: Rules, part: Table, name: str, arguments: Args, keywords: Kwargs) -> Value:
    given = [*arguments, *keywords.values()]
    if (
        len(given) > 1
        or not set(keywords) <= {"dtype"}
        or not all(is_class(g) or is_immutable(g) for g in given)
    ):
        raise Unproved(f"calls {name} with more than a dtype")
    method = operator.methodcaller(name, *arguments, **keywords)
    finish = (lambda real: method(real.values)) if part.is_array else method
    return _or_pandas(tracer, part, lambda: _converted(tracer, part, name, *given), finish)


def _converted(tracer: Rules, part: Table, name: str, given: Value = None) -> Value:
    own = part.example.values.dtype
    dtype, is_mixed = own if given is None else tracer.attempt(np.dtype, given), own.hasobject
    if dtype == own and name == "to_numpy":
        return _values(tracer, part)
    if dtype.kind not in "iuf" or (is_mixed and dtype.kind != "f"):
        raise Unproved(f"turns a part of a table into {dtype}")
    numbers = (
        _gathered(tracer, part, np.dtype(float)) if is_mixed else _writable_values(tracer, part)
    )
    if type(numbers) is not Variable:
        raise Unproved("converts a whole table for each sample")
    return tracer.use(".astype", numbers, dtype)


def _read_only(array: Any) -> Any:
    (view := array.view()).flags.writeable = False
    return view


def _values(tracer: Rules, part: Table) -> Value:
    values = _writable_values(tracer, part)
    if part.example.values.flags.writeable:
        return values
    if type(values) is np.ndarray:
        return tracer.labelled(_read_only(values), tracer.label_of(values))
    return tracer.helper(_read_only, values, native=("read_only", values), gives=Gives.VIEW)


def _writable_values(tracer: Rules, part: Table) -> Value:
    example = part.example
    if part.rows is None:
        arrays = [array for array, _ in _blocks(tracer, part.whole)]
        if example.ndim == 1:
            column = _column(tracer, part.whole, example.name)
            if type(column) is np.ndarray:
                return column
        elif example is part.whole and len(arrays) == 1 and type(arrays[0]) is np.ndarray:
            return tracer.labelled(arrays[0].T, tracer.label_of(example))
        raise Unproved("makes an array of a whole table for each sample")
    if type(values := example.values) is not np.ndarray or values.dtype == object:
        raise Unproved("reads the values of a part of a table that has more than numbers")
    return _gathered(tracer, part, values.dtype)


def _gathered(tracer: Rules, part: Table, dtype: np.dtype[Any]) -> Value:
    whole, example, is_row = part.whole, part.example, type(part.rows) is Variable
    if not is_row and example.ndim == 1:
        return tracer.subscript(_column(tracer, whole, example.name), part.rows)
    wanted = _places(tracer, whole, example.index if is_row else example.columns)
    values, blocks = example.values, _blocks(tracer, whole)
    for array, places in blocks:
        if wanted and type(array) is np.ndarray and np.may_share_memory(values, array):
            first, step = places.index(wanted[0]), values.strides[-1] // array.strides[0]
            span = slice(first, stop if (stop := first + step * len(wanted)) >= 0 else None, step)
            if places[span] == wanted and array.dtype == dtype:
                view = tracer.subscript(array, (span, part.rows))
                return view if is_row else tracer.attribute(view, "T")
    if not (wanted and (values.flags.f_contiguous or values.dtype == object)):
        raise Unproved("reads a part of a table whose layout is not known")
    pieces, found = [], list[int]()
    for array, places in blocks:
        if used := [at for at, place in enumerate(places) if place in wanted]:
            if type(array) is not np.ndarray or array.dtype.kind not in "biuf":
                raise Unproved("makes an array of columns that are not all numbers")
            span = slice(used[0], used[-1] + 1)
            pieces.append(tracer.subscript(array, (span, part.rows)))
            found += places[span]
    numbers = tracer.use(np.concatenate, tuple(pieces), dtype=dtype)
    if found != wanted or not is_row:  # That also gives a window the order of pandas' own.
        numbers = tracer.use(
            np.ascontiguousarray,
            tracer.subscript(numbers, Variable(np.array([*map(found.index, wanted)]))),
        )
    return numbers if is_row else tracer.attribute(numbers, "T")


def _column(tracer: Rules, table: Any, label: object) -> Value:
    """An array, or the variable that holds an extension array."""
    (place,) = _places(tracer, table, [label])
    array, places = next(block for block in _blocks(tracer, table) if place in block[1])
    if type(array) is np.ndarray and array.dtype.kind in "biufO":
        column = array if array.ndim == 1 else array[places.index(place)]
        return tracer.labelled(column, tracer.label_of(table))
    inner = array.categories.dtype if array.dtype.name == "category" else array.dtype
    if not (inner.name in ("str", "string") or inner.kind in "biuf"):
        raise Unproved(f"reads a column of the dtype {array.dtype}")
    return tracer.input_of(id(array), lambda: _Extension(array, tracer.label_of(table)))


def _fixed(tracer: Rules, key: Value) -> Value:
    """A key that picks columns."""
    items = tracer.guards.contents(key) if type(key) is list else tracer.literal(key)
    if not is_immutable(key if items is None else tuple(items)) or type(key) is tuple:
        raise Unproved("picks columns of a table by something other than fixed names")
    if items is not None and bool in map(type, items):
        raise Unproved("picks from a table by a mask")
    return key if items is None else list(items)


def _by(accessor: str, table: Any, key: object) -> Any:
    return (table if accessor == "[]" else getattr(table, accessor))[key]


def _with_rows(tracer: Rules, part: Table, key: Value, *column: object) -> tuple[Table, Value]:
    """Also a key of the same kind for the example."""
    whole, accessor, series = part.whole, part.accessor, part.example
    index, by_place = tracer.guards.attribute(whole, "index"), accessor in ("iloc", "iat")
    if part.rows is not None or len(index) == 0:
        raise Unproved("picks from a part of a table that it has picked")
    if type(key) is slice and accessor == "iloc":
        return replace(part, rows=key), (slice(2), *column) if column else slice(2)
    if type(key) is not Variable or not (by_place or (index.nlevels == 1 and index.is_unique)):
        raise Unproved(f"reads {tracer.label_of(whole)} by other than one place or unique label")
    if not (by_place or _has_plain_labels(index)):
        raise Unproved(f"reads {tracer.label_of(whole)} by labels that are neither ints nor text")
    tracer.row_keys.append(key)
    chosen = None if series is whole else series.name if series.ndim == 1 else [*series.columns]

    def pick(row: object) -> Any:  # A part that was kept would not see a change to the table.
        return _by(
            accessor, whole if chosen is None else whole[chosen], (row, *column) if column else row
        )

    is_counted = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    native = ("within", key, len(index)) if by_place or is_counted else None
    rows = tracer.helper(functools.partial(_place, index, by_place, pick), key, native=native)
    first = 0 if by_place else index[0]
    return replace(part, rows=rows, key=key, pick=pick), (first, *column) if column else first


def subscript(tracer: Rules, part: Table, key: Value) -> Value:
    example, accessor, is_row = part.example, part.accessor, type(part.rows) is Variable
    if part.is_array:
        raise Unproved("picks from a row that has more than numbers")
    if is_row or (accessor == "[]" and example.ndim == 2):
        if type(key) is slice and not is_row:
            raise Unproved("slices a DataFrame without iloc")
        column = key = _fixed(tracer, key)
        if (earlier := part.pick) is not None:
            part = replace(part, pick=lambda row: _by(accessor, earlier(row), column))
    elif example.ndim == 2 and type(key) is tuple and len(key) == 2:
        part, key = _with_rows(tracer, part, key[0], column := _fixed(tracer, key[1]))
    else:
        (part, key), column = _with_rows(tracer, part, key), None
    picked = tracer.attempt(_by, accessor, example, key)
    if is_table(picked):
        return replace(part, example=picked, accessor="[]")
    labels = example.index if is_row else example.columns if example.ndim == 2 else None
    by_place = accessor in ("iloc", "iat") or (
        type(column) is int and labels is not None and column not in labels
    )
    label = example.name if labels is None else labels[column] if by_place else column
    source = _column(tracer, part.whole, label)
    is_number = type(source) is np.ndarray and source.dtype != object
    if is_row and (
        example.dtype != object if not is_number else not isinstance(example.dtype, np.dtype)
    ):
        raise Unproved("reads a row that has a categorical or nullable column")

    def read() -> Value:
        cell = tracer.subscript(source, part.rows)
        is_converted = is_number and type(picked) is not source.dtype.type  # To the row's dtype.
        return tracer.use(type(picked), cell) if is_converted else cell

    return _or_pandas(tracer, part, read, itself)
