"""Reduces a batch to what has to be equal. It does so at once, as a dataset may reuse a buffer."""

import hashlib
import io
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ringloader._compat.fallbacks import tolerating

Fingerprint = dict[str, tuple[str, bytes | None]]
"""By place: a description of the part there, and a hash of its bits unless those cannot be read."""


class _Pickler(pickle.Pickler):
    """Its pickles depend on no address, and on nothing that lies beside a view in its storage."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, torch.Tensor):
            return tuple, ((_describe(value), _bits(value), vars(value)),)
        if isinstance(value, np.ndarray):
            contents = value.tolist() if value.dtype.hasobject else value.tobytes()
            return tuple, ((_describe(value), contents),)
        return NotImplemented


def _bits(tensor: torch.Tensor) -> object:
    if tensor.is_nested:
        return tensor.unbind()
    plain = tensor.detach().as_subclass(torch.Tensor).cpu().to_dense().resolve_conj().resolve_neg()
    return plain.new_empty(plain.numel()).copy_(plain.flatten()).view(torch.uint8).numpy().tobytes()


def _describe(value: object) -> str:
    name = type(value).__name__
    if isinstance(value, np.ndarray):
        return f"a {name} of {value.dtype}, shape {value.shape}, strides {value.strides}"
    if isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_nested:
        return f"a {name} of {value.dtype}, shape {tuple(value.shape)}, strides {value.stride()}"
    return f"a {name} of {len(value)}" if isinstance(value, Mapping | list | tuple) else f"a {name}"


def _hash(value: object) -> bytes | None:
    pickler = _Pickler(file := io.BytesIO())
    pickler.fast = True  # Or it would matter which equal objects are the same one.
    with tolerating(Exception):
        pickler.dump(value)
        return hashlib.sha256(file.getbuffer()).digest()
    return None


def _parts(value: object, place: str) -> Iterator[tuple[str, tuple[str, bytes | None]]]:
    if isinstance(value, Mapping | list | tuple):
        items = dict(value.items() if isinstance(value, Mapping) else enumerate(value))
        yield place, (_describe(value), _hash(list(items)))
        for key, item in items.items():
            yield from _parts(item, f"{place}[{key!r}]")
    else:
        yield place, (_describe(value), _hash(value))


def fingerprint(value: object, place: str) -> Fingerprint:
    return dict(_parts(value, place))


def first_difference(stocks: Fingerprint, other: Fingerprint) -> str | None:
    for place in stocks | other:
        expected, found = (each.get(place, ("nothing", None)) for each in (stocks, other))
        if expected[0] != found[0]:
            return f"{place} is {found[0]}, and not {expected[0]}"
        if expected != found:
            return f"{place} has other values"
    return None
