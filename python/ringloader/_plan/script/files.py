"""Arrays in files: NumPy's own format, and HDF5 that is stored in one piece."""

import functools
import io
import math
import mmap
import operator
import os
import sys
from typing import Any

import numpy as np

from ringloader._compat.fallbacks import Unproved, tolerating
from ringloader._plan.tracer.symbols import Value
from .rules import Rules
from .steps import Gives, Variable

_MAGIC, _HEADER_START = b"\x93NUMPY\x01\x00", 10


@functools.lru_cache(4096)
def _form_of(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header[len(_MAGIC) :]))


def _load(path: Any, **options: Any) -> object:
    """`np.load` spends most of its time on a small file in parsing the header."""
    with tolerating(OSError, TypeError, ValueError), io.FileIO(os.fspath(path)) as file:
        if (start := file.read(_HEADER_START)).startswith(_MAGIC):
            header = start + file.read(int.from_bytes(start[len(_MAGIC) :], "little"))
            shape, is_fortran, dtype = _form_of(header)
            if dtype.kind in "biuf":
                array = np.empty(math.prod(shape), dtype)
                if file.readinto(array.view(np.uint8).data) == array.nbytes:
                    return array.reshape(shape[::-1]).T if is_fortran else array.reshape(shape)
    return np.load(path, **options)


def load(tracer: Rules, file: Value, mmap_mode: Value = None, allow_pickle: Value = False) -> Value:
    if mmap_mode not in (None, "r") or type(allow_pickle) is not bool:
        raise Unproved("calls np.load in a way that may write to the file")
    tracer.needs_workers, tracer.makes_costly_samples = "it reads a file for each sample", True
    tracer.has_foreign_arrays |= mmap_mode is not None
    read = functools.partial(np.load, mmap_mode="r") if mmap_mode else _load
    return tracer.helper(functools.partial(read, allow_pickle=allow_pickle), file)


def is_hdf5(value: object) -> bool:
    h5py = sys.modules.get("h5py")
    return h5py is not None and type(value) in (h5py.File, h5py.Group, h5py.Dataset)


def part_of(tracer: Rules, stored: Any, key: Value) -> Value:
    tracer.note_dataset("HDF5")
    tracer.makes_costly_samples = True
    if not tracer.guards.result(functools.partial(getattr, stored.id, "valid")):
        raise Unproved("reads an HDF5 file that has been closed")
    if stored.file.mode != "r" or stored.file.driver != "sec2":
        raise Unproved("reads an HDF5 file that is not a plain one, opened for reading")
    if type(stored).__name__ != "Dataset":
        if type(key) is not str:
            raise Unproved("picks a member of an HDF5 group by a name that is not fixed")
        return tracer.attempt(operator.getitem, stored, key)
    parts = key if type(key) is tuple else (key,)
    is_plain = all(p.step is None if type(p) is slice else p is not None for p in parts)
    offset = stored.id.get_offset()
    if not is_plain or offset is None or stored.dtype.kind not in "iuf" or not stored.shape:
        raise Unproved("reads HDF5 data that is chunked or compressed, or is not numbers")
    mapping = mmap.mmap(stored.file.id.get_vfd_handle(), 0, access=mmap.ACCESS_READ)
    array = np.ndarray(stored.shape, stored.dtype, mapping, offset)
    corners = [(place,) * array.ndim for place in (0, -1)]
    if any(array[corner].tobytes() != stored[corner].tobytes() for corner in corners):
        raise Unproved("reads HDF5 data that is not stored as NumPy would")
    is_basic = type(key) in (slice, tuple) and len(parts) <= array.ndim
    native = "index" if is_basic else "index_by_int", Variable(array), key
    part = tracer.helper(
        functools.partial(operator.getitem, stored), key, native=native, gives=Gives.NOTHING
    )
    return tracer.use(".copy", part)
