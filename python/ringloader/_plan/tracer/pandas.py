"""The ways of reading one cell of a pandas DataFrame or Series."""

import dataclasses
import sys

import numpy as np

from ringloader._compat.fallbacks import Unproved
from ringloader._plan.program.columns import ColumnSource, TableCell
from ringloader._plan.program.nodes import Node
from .symbols import TablePart, Value
from .tracing import Tracing

_ACCESSORS = ("iloc", "iat", "loc", "at")
_BY_PLACE = ("iloc", "iat", "values")


def as_table_part(value: object) -> Value:
    """Other values than tables are returned as they are."""
    pandas = sys.modules.get("pandas")
    if pandas is None or type(value) not in (pandas.DataFrame, pandas.Series):
        return value
    is_series = type(value) is pandas.Series
    return TablePart(value, is_series, 0 if is_series else None)


def attribute_of_part(tracer: Tracing, part: TablePart, name: str) -> Value:
    if part.accessor == "[]" and name in _ACCESSORS:
        return dataclasses.replace(part, accessor=name)
    if part.accessor == "[]" and name == "values" and part.column is not None:
        if not _cells_are_alike_in_values(tracer, part):
            raise Unproved("reads the values of a column with an extension dtype")
        return dataclasses.replace(part, accessor=name)
    holder = type(part.table) if part.row is None else sys.modules["pandas"].Series
    if part.accessor != "[]" or part.column is not None or hasattr(holder, name):
        raise Unproved(f"uses the pandas attribute {name}")
    if name.startswith("_") or name in vars(part.table):
        raise Unproved(f"reads the attribute {name} of a DataFrame")
    return subscript_part(tracer, part, name)


def _dtypes(tracer: Tracing, part: TablePart) -> list[Value]:
    table = part.table
    return tracer.guards.result(lambda: [table.dtype] if part.is_series else table.dtypes.tolist())


def _cells_are_alike_in_values(tracer: Tracing, part: TablePart) -> bool:
    dtype = _dtypes(tracer, part)[part.column or 0]
    return dtype.kind in "biufO" and (isinstance(dtype, np.dtype) or dtype.kind == "O")


def subscript_part(tracer: Tracing, part: TablePart, key: Value) -> object:
    if part.column is not None:
        return _cell(tracer, part, key, part.accessor)
    if part.row is not None:
        column = _column(tracer, part, key)
        cell = _cell(tracer, dataclasses.replace(part, column=column), part.row, part.row_accessor)
        return _as_in_a_row(tracer, part, cell)
    if part.accessor == "[]":
        return dataclasses.replace(part, column=_column(tracer, part, key))
    if type(key) is tuple and len(key) == 2:
        chosen = dataclasses.replace(part, column=_column(tracer, part, key[1]))
        return _cell(tracer, chosen, key[0], part.accessor, of_frame=True)
    if part.accessor in ("iat", "at"):
        raise Unproved(f"uses {part.accessor} without a column")
    # A row that is not there raises, whether or not a cell of it is read.
    _cell(tracer, dataclasses.replace(part, column=0), key, part.accessor)
    return dataclasses.replace(part, accessor="[]", row=key, row_accessor=part.accessor)


def _column(tracer: Tracing, part: TablePart, key: object) -> int:
    columns = tracer.guards.attribute(part.table, "columns")
    if columns.nlevels == 1 and columns.is_unique and type(key) in (int, str):
        if part.accessor in _BY_PLACE:
            if type(key) is int and -len(columns) <= key < len(columns):
                return key % len(columns)
        elif key in columns and type(place := columns.get_loc(key)) is int:
            return place
    raise Unproved("reads something other than one known column of a DataFrame")


def _cell(
    tracer: Tracing, part: TablePart, row: object, accessor: str, of_frame: bool = False
) -> Node:
    if not isinstance(row, Node):
        raise Unproved("reads something other than one cell of a pandas column")
    table, label = part.table, tracer.label_of(part.table)
    index = tracer.guards.attribute(table, "index")
    if accessor not in _BY_PLACE and not (index.nlevels == 1 and index.is_unique):
        raise Unproved(f"reads {label} by labels that are not unique")
    _dtypes(tracer, part)
    column = None if part.is_series else part.column
    if column is not None:
        tracer.guards.attribute(table, "columns")
    source = tracer.sources.add((id(table), column), lambda: ColumnSource(table, column, label))
    source.check()

    def look_up(series: Value, key: Value) -> Value:
        if of_frame:  # For a bad key, a frame raises other errors than a column.
            return getattr(series.to_frame(0), accessor)[key, 0]
        return (series if accessor == "[]" else getattr(series, accessor))[key]

    return tracer.emit(TableCell(tracer.plain_call(look_up, source, row), accessor in _BY_PLACE))


def _as_in_a_row(tracer: Tracing, part: TablePart, cell: Node) -> object:
    """A row has one dtype for all its cells."""
    dtypes = _dtypes(tracer, part)
    numeric = [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes]
    if not all(is_numeric or d.kind == "O" for is_numeric, d in zip(numeric, dtypes, strict=True)):
        raise Unproved("reads a row of a DataFrame that has more than numbers and text")
    row = part.table.iloc[0]
    if row.dtype.kind != "O":
        if not all(numeric):
            raise Unproved("reads a row of numbers that has a categorical column")
        return tracer.call(row.dtype.type, [cell], {})
    return cell
