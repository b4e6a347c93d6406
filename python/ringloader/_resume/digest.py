"""A short sign of a batch or of its indices, to notice a replay that goes another way."""

import zlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch

from .._interruptions import pass_on_interruption

_MOST_VISITS = 256
_MOST_ELEMENTS = 256


def _pieces(value: Any) -> Iterator[bytes]:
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
    try:
        return zlib.crc32(b"".join(islice(_pieces(value), _MOST_VISITS)))
    except Exception as error:  # A container of the user's may do anything.
        pass_on_interruption(error)
        return 0
