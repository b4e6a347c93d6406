"""Turns values into data for JSON and `torch.load(weights_only=True)`, or into a checksum."""

import base64
import binascii
import zlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch

from ringloader._compat.fallbacks import tolerating

_TAG = "$"
_SCALARS = (type(None), bool, int, float, str)
_CONTAINERS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_FEWEST_PACKED = 64
STATE_KEY = "ringloader"  # Under which a state dict has the version of its format.
DAMAGE = (KeyError, AttributeError, binascii.Error, zlib.error)
"""What reading damaged data raises, apart from errors that already say so."""


def _text(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def _bytes(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text, validate=True))


def _are_words(items: tuple[Any, ...]) -> bool:
    return len(items) >= _FEWEST_PACKED and all(type(n) is int and 0 <= n < 1 << 32 for n in items)


def encode(value: Any, strict: bool = False) -> Any:
    """An object of an unknown class stays as it is, or raises TypeError if `strict`."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is list:
        return [encode(item, strict) for item in value]
    if kind is dict and _TAG not in value and all(type(key) is str for key in value):
        return {key: encode(item, strict) for key, item in value.items()}
    if kind is dict:
        return {_TAG: ["dict", encode([*map(list, value.items())], strict)]}
    if kind is bytes:
        return {_TAG: ["bytes", _text(value)]}
    if kind is tuple and _are_words(value):
        return {_TAG: ["words", _text(np.array(value, "<u4").tobytes())]}
    if kind in _CONTAINERS.values():
        return {_TAG: [kind.__name__, encode(list(value), strict)]}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcSUmM":
        shape = list(value.shape) if kind is np.ndarray else None
        return {_TAG: ["array", value.dtype.str, shape, _text(value.tobytes())]}
    if kind is torch.Tensor and value.is_cpu and value.layout is torch.strided:
        data = value.detach().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
        dtype = str(value.dtype).removeprefix("torch.")
        return {_TAG: ["tensor", dtype, list(value.shape), _text(data)]}
    if strict:
        raise TypeError(f"a {kind.__name__} is not plain data")
    return value


def decode(data: object) -> Any:
    if type(data) is list:
        return [decode(item) for item in data]
    if type(data) is not dict:
        return data
    if _TAG not in data:
        return {key: decode(item) for key, item in data.items()}
    match data[_TAG]:
        case ["dict", pairs]:
            return dict(decode(pairs))
        case ["bytes", text]:
            return _bytes(text)
        case ["words", text]:
            return tuple(np.frombuffer(_bytes(text), "<u4").tolist())
        case ["array", dtype, shape, text]:
            array = np.frombuffer(_bytes(text), dtype)
            return array[0] if shape is None else array.reshape(shape).copy()
        case ["tensor", dtype, shape, text]:
            raw = torch.from_numpy(np.frombuffer(_bytes(text), np.uint8).copy())
            kind = getattr(torch, dtype)
            return raw.view(kind).reshape(shape) if len(raw) else torch.empty(shape, dtype=kind)
        case [name, items]:
            return _CONTAINERS[name](decode(items))
    raise ValueError(f"unknown entry {data!r:.40}")


_MOST_VISITS = 256
_MOST_ELEMENTS = 256


def _pieces(value: object) -> Iterator[bytes]:
    """One for each object that is visited. Objects of unknown classes count for nothing."""
    if type(value) is memoryview:
        yield value[:_MOST_ELEMENTS].tobytes()
    elif isinstance(value, str | bytes | int | float):
        yield ascii(value[:_MOST_ELEMENTS] if isinstance(value, str | bytes) else value).encode()
    elif type(value) is torch.Tensor and value.layout is torch.strided and not value.is_nested:
        flat = value.detach().reshape(-1)
        some = flat[:: len(flat) // _MOST_ELEMENTS + 1]
        yield repr(some.tolist()).encode() if value.is_cpu and not value.is_quantized else b""
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU":
        yield np.asarray(value).flat[:: value.size // _MOST_ELEMENTS + 1].tobytes()
    else:
        yield b""
        if isinstance(value, Mapping | list | tuple):
            for item in value.values() if isinstance(value, Mapping) else value:
                yield from _pieces(item)


def digest(value: Any) -> int:
    with tolerating(Exception):  # A container of the user's may do anything.
        return zlib.crc32(b"".join(islice(_pieces(value), _MOST_VISITS)))
    return 0
