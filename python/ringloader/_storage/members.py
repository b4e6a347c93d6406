"""Decodes the members of a shard's sample, by their endings."""

import io
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._errors import with_source
from .._hybrid.patches import this_thread
from .._interruptions import pass_on_interruption
from .archives import RawSample
from .opener import open_rgb

_IMAGES = frozenset({"jpg", "jpeg", "png", "webp", "ppm", "pgm", "pbm", "bmp", "tif", "tiff"})
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("cls", "cls2", "class", "index", "id"), int),
    **dict.fromkeys(("txt", "text"), bytes.decode),
    "json": json.loads,
    "npy": lambda contents: np.load(io.BytesIO(contents), allow_pickle=False),
}


def _decoded(sample: RawSample, name: str, transform: Callable[[Any], Any] | None) -> Any:
    value, kind = sample[name], name.rpartition(".")[2]

    def decode(decoder: Callable[[bytes], Any] = open_rgb) -> Any:
        try:
            return decoder(value)
        except Exception as error:
            pass_on_interruption(error)
            raise with_source(error, f"{sample['__url__']} ({sample['__key__']}.{name})") from error

    if kind not in _IMAGES:
        return decode(_DECODERS[kind]) if kind in _DECODERS else value
    if transform is None:
        return decode()
    handler = this_thread.handler
    return handler.load_bytes(transform, value, decode) if handler else transform(decode())


def decode_sample(
    sample: RawSample, fields: Sequence[str] | None, transform: Callable[[Any], Any] | None
) -> Any:
    if fields is None:
        return {name: _decoded(sample, name, transform) for name in sample}
    values = []
    for choices in fields:
        name = next((name for name in choices.lower().split(";") if name in sample), None)
        if name is None:
            raise ValueError(
                f"{sample['__url__']} ({sample['__key__']}): it has no {choices}, "
                f"only {', '.join(list(sample)[2:])}"
            )
        values.append(_decoded(sample, name, transform))
    return tuple(values)
