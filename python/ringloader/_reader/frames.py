"""The ways of reading one cell of a pandas DataFrame or Series."""

import dataclasses
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._facts import Unproved
from .._program.columns import Cell, ColumnSource
from .._program.nodes import Node

if TYPE_CHECKING:
    from .reader import Reader

_ACCESSORS = ("iloc", "iat", "loc", "at")
_BY_PLACE = ("iloc", "iat", "values")


@dataclass(frozen=True, eq=False)
class Part:
    """A table, or as much of the way to one of its cells as has been read."""

    table: Any
    is_series: bool
    column: int | None = None
    accessor: str = "[]"
    row: Node | None = None
    """With the accessor that it was picked by."""
    row_accessor: str = "[]"


def as_part(value: Any) -> Any:
    """Other values than tables are returned as they are."""
    pandas = sys.modules.get("pandas")
    if pandas is None or type(value) not in (pandas.DataFrame, pandas.Series):
        return value
    is_series = type(value) is pandas.Series
    return Part(value, is_series, 0 if is_series else None)


def attribute_of_part(reader: "Reader", part: Part, name: str) -> Any:
    if part.accessor == "[]" and name in _ACCESSORS:
        return dataclasses.replace(part, accessor=name)
    if part.accessor == "[]" and name == "values" and part.column is not None:
        if not _cells_are_alike_in_values(reader, part):
            raise Unproved("reads the values of a column with an extension dtype")
        return dataclasses.replace(part, accessor=name)
    holder = type(part.table) if part.row is None else sys.modules["pandas"].Series
    if part.accessor != "[]" or part.column is not None or hasattr(holder, name):
        raise Unproved(f"uses the pandas attribute {name}")
    if name.startswith("_") or name in vars(part.table):
        raise Unproved(f"reads the attribute {name} of a DataFrame")
    return subscript_part(reader, part, name)


def _dtypes(reader: "Reader", part: Part) -> list[Any]:
    table = part.table
    return reader.facts.result(lambda: [table.dtype] if part.is_series else table.dtypes.tolist())


def _cells_are_alike_in_values(reader: "Reader", part: Part) -> bool:
    dtype = _dtypes(reader, part)[part.column or 0]
    return dtype.kind in "biufO" and (isinstance(dtype, np.dtype) or dtype.kind == "O")


def subscript_part(reader: "Reader", part: Part, key: Any) -> Any:
    if part.column is not None:
        return _cell(reader, part, key, part.accessor)
    if part.row is not None:
        column = _column(reader, part, key)
        cell = _cell(reader, dataclasses.replace(part, column=column), part.row, part.row_accessor)
        return _as_in_a_row(reader, part, cell)
    if part.accessor == "[]":
        return dataclasses.replace(part, column=_column(reader, part, key))
    if type(key) is tuple and len(key) == 2:
        chosen = dataclasses.replace(part, column=_column(reader, part, key[1]))
        return _cell(reader, chosen, key[0], part.accessor, of_frame=True)
    if part.accessor in ("iat", "at"):
        raise Unproved(f"uses {part.accessor} without a column")
    # A row that is not there raises, whether or not a cell of it is read.
    _cell(reader, dataclasses.replace(part, column=0), key, part.accessor)
    return dataclasses.replace(part, accessor="[]", row=key, row_accessor=part.accessor)


def _column(reader: "Reader", part: Part, key: Any) -> int:
    columns = reader.facts.attribute(part.table, "columns")
    if columns.nlevels == 1 and columns.is_unique and type(key) in (int, str):
        if part.accessor in _BY_PLACE:
            if type(key) is int and -len(columns) <= key < len(columns):
                return key % len(columns)
        elif key in columns and type(place := columns.get_loc(key)) is int:
            return place
    raise Unproved("reads something other than one known column of a DataFrame")


def _cell(reader: "Reader", part: Part, row: Any, accessor: str, of_frame: bool = False) -> Node:
    if not isinstance(row, Node):
        raise Unproved("reads something other than one cell of a pandas column")
    table, label = part.table, reader.label_of(part.table)
    index = reader.facts.attribute(table, "index")
    if accessor not in _BY_PLACE and not (index.nlevels == 1 and index.is_unique):
        raise Unproved(f"reads {label} by labels that are not unique")
    _dtypes(reader, part)
    column = None if part.is_series else part.column
    if column is not None:
        reader.facts.attribute(table, "columns")
    source = reader.sources.add((id(table), column), lambda: ColumnSource(table, column, label))
    source.check()

    def look_up(series: Any, key: Any) -> Any:
        if of_frame:  # For a bad key, a frame raises other errors than a column.
            return getattr(series.to_frame(0), accessor)[key, 0]
        return (series if accessor == "[]" else getattr(series, accessor))[key]

    return reader.emit(Cell(reader.plain_call(look_up, source, row), accessor in _BY_PLACE))


def _as_in_a_row(reader: "Reader", part: Part, cell: Node) -> Any:
    """A row has one dtype for all its cells."""
    dtypes = _dtypes(reader, part)
    numeric = [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes]
    if not all(is_numeric or d.kind == "O" for is_numeric, d in zip(numeric, dtypes, strict=True)):
        raise Unproved("reads a row of a DataFrame that has more than numbers and text")
    row = part.table.iloc[0]
    if row.dtype.kind != "O":
        if not all(numeric):
            raise Unproved("reads a row of numbers that has a categorical column")
        return reader.convert(row.dtype.type, cell)
    return cell
