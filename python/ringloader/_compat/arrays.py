"""What the core needs to know of NumPy's and torch's arrays, to stand in for them in a script."""

import random
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ringloader import _core
from .features import Feature, expect
from .tensors import EXCHANGE_API, from_capsule, has_plain_storage

DTYPES = [np.dtype(code) for code in "?BbHhIilefd"]
"""In the order of `Dtype` in the core's strided.h."""
TORCH_DTYPES: list[torch.dtype] = [getattr(torch, dtype.name) for dtype in DTYPES]


def _describe_tensor(tensor: torch.Tensor) -> tuple[object, ...] | None:
    """For a torch that has no exchange API."""
    is_special = tensor.requires_grad or tensor.is_nested or tensor.is_neg()
    if is_special or tensor.dtype not in TORCH_DTYPES or not has_plain_storage(tensor):
        return None
    address, dtype = tensor.data_ptr(), TORCH_DTYPES.index(tensor.dtype)
    return (address, dtype, tensor.shape, tensor.stride()) if address else None


class _Memory:
    __slots__ = "__array_interface__", "owner"
    __array_interface__: dict[str, object]
    owner: object


def _make_real(is_tensor: bool, owner: Any, address: int, dtype: int, *form: Any) -> object:
    """`owner` keeps the memory. `form` is the shape, the strides and whether it is writable."""
    shape, strides, is_writable = form
    size = DTYPES[dtype].itemsize
    if is_tensor and type(owner) is torch.Tensor:  # So that it is shared or pinned if that is.
        offset = owner.storage_offset() + (address - owner.data_ptr()) // size
        return owner.as_strided(shape, [stride // size for stride in strides], offset)
    if is_tensor and 0 in shape:
        empty = torch.from_numpy(np.empty(0, DTYPES[dtype]))
        return empty.new_empty_strided(shape, [stride // size for stride in strides])
    memory = _Memory()
    memory.owner, is_read_only = owner, not (is_writable or is_tensor)
    memory.__array_interface__ = {
        "data": (address, is_read_only),
        "shape": shape,
        "strides": strides,
        "typestr": DTYPES[dtype].str,
    }
    return torch.from_numpy(np.asarray(memory)) if is_tensor else np.asarray(memory)


def _run_one(operation: str, *operands: object) -> Any:
    """The native form alone."""
    places = list(range(len(operands)))
    step = SimpleNamespace(action=_core.Action.call, passing=_core.Passing.real, keywords=())
    vars(step).update(result=0, function=len(places), arguments=[], without_views=0, target=0)
    vars(step).update(shortcut=0, place="", operation=operation, operands=places)
    return _core.Machine([step], [*operands, None], 0, False).run(operands, None, True)


@Feature
def NumPy_and_torch_arrays() -> None:
    """The core reads the insides of NumPy's objects, and draws as `random` does."""
    kinds = {"ndarray": np.ndarray, "memmap": np.memmap, "tensor": torch.Tensor, "size": torch.Size}
    expect(np.lib.NumpyVersion(np.__version__).major <= 2, "version of NumPy")
    _core.set_libraries(
        SimpleNamespace(
            **kinds,
            scalars=[dtype.type for dtype in DTYPES],
            exchange=EXCHANGE_API,
            from_capsule=from_capsule,
            describe_tensor=_describe_tensor,
            make_real=_make_real,
        )
    )
    array = np.arange(24.0).reshape(4, 6).T
    array.flags.writeable = False
    part = _run_one("index", array, (slice(1, 5), 2))
    expect(part.tolist() == [13, 14, 15, 16] and not part.flags.writeable, "part of an array")
    expect(repr(_run_one("index", array, (np.int32(1), 2))) == repr(array[1, 2]), "element")
    expect(_run_one("index", torch.arange(6).view(3, 2), 1).tolist() == [2, 3], "row of a tensor")
    ours, theirs = random.Random(1), random.Random(1)
    counts = 1, 2, 5, 64, 1 << 40
    expect(all(_run_one("below", ours, 0, n, 0) == theirs.randrange(n) for n in counts), "draws")
