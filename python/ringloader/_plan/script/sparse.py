"""Rows of SciPy's CSR matrices, made dense straight from the arrays that hold them."""

import functools
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringloader._compat.fallbacks import Unproved
from ringloader._plan.patch_detection import defined_in_place
from ringloader._plan.tracer.symbols import Value
from .builder import Symbol
from .rules import Rule, Rules
from .steps import Variable


@dataclass(frozen=True, eq=False)
class Sparse(Symbol):
    matrix: Any
    dense: Variable | None = None  # What `toarray()` makes of the rows that have been picked.


def is_csr(value: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and type(value) in (sparse.csr_matrix, sparse.csr_array)


def attribute(tracer: Rules, part: Sparse, name: str) -> Value:
    if name == "toarray" and part.dense is not None:
        return Rule(functools.partial(_to_array, tracer, part))
    if name == "shape" and part.dense is None:
        return tracer.guards.result(functools.partial(getattr, part.matrix, name))
    raise Unproved(f"uses {name} of a sparse matrix, where only `matrix[i].toarray()` is known")


def _to_array(tracer: Rules, part: Sparse, *arguments: Value, **keywords: Value) -> Value:
    if arguments or keywords:
        raise Unproved("calls toarray with arguments")
    return tracer.use(".copy", part.dense)


def _dense(cls: type, shape: Any, row_shape: Any, has_columns: bool, *given: Any) -> object:
    values, columns, ends, key = given
    if (type(key) is int or isinstance(key, np.integer)) and -shape[0] <= key < shape[0]:
        at, row = int(key) % shape[0], np.zeros(shape[1], values.dtype)
        span = slice(ends[at], ends[at + 1])
        np.add.at(row, columns[span], values[span])  # A column may come twice.
        return row.reshape(row_shape)
    return cls((values, columns, ends), shape)[(key, slice(None)) if has_columns else key].toarray()


def subscript(tracer: Rules, part: Sparse, key: Value) -> Value:
    matrix, guards, cls = part.matrix, tracer.guards, type(part.matrix)
    has_columns = type(key) is tuple and len(key) == 2 and _is_all(key[1])
    if part.dense is not None or type(row := key[0] if has_columns else key) is not Variable:
        raise Unproved("picks other than a whole row of a sparse matrix")
    if not all(
        defined_in_place(cls, n, guards.attribute(cls, n)) for n in ("__getitem__", "toarray")
    ):
        raise Unproved("reads a sparse matrix whose methods have been replaced")
    if len(shape := attribute(tracer, part, "shape")) != 2:
        raise Unproved("reads a sparse array that has one dimension")
    example = tracer.attempt(lambda: matrix[(0, slice(None)) if has_columns else 0].toarray())
    label, tracer.makes_costly_samples = tracer.label_of(matrix), True
    arrays = (
        tracer.labelled(guards.field(matrix, n), label) for n in ("data", "indices", "indptr")
    )
    make = functools.partial(_dense, cls, shape, example.shape, has_columns)
    return Sparse(matrix, tracer.helper(make, *arrays, row))


def _is_all(key: Value) -> bool:
    return type(key) is slice and key.start is key.stop is key.step is None
