"""Decodes the members of a shard's sample by their endings."""

import io
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ringloader._runtime.errors import add_note, with_source
from . import opener
from .archives import RawSample
from .endings import is_image


def _text(contents: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(contents), encoding="utf-8-sig").read()


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("cls", "cls2", "class", "index", "id"), lambda contents: int(_text(contents))),
    **dict.fromkeys(("txt", "text"), _text),
    "json": json.loads,
    "npy": lambda contents: np.load(io.BytesIO(contents), allow_pickle=False),
}


def source_of(sample: RawSample, ending: str) -> str:
    return f"{sample['__url__']} ({sample['__key__']}.{ending})"


def decode_member(sample: RawSample, ending: str, transform: opener.Transform = None) -> Any:
    value = sample[ending]
    try:
        if not is_image(ending):
            decode = _DECODERS.get(ending.rpartition(".")[2])
            return value if decode is None else decode(value)
        image = opener.open_rgb(value)
    except Exception as error:
        raise with_source(error, source_of(sample, ending))  # noqa: B904 (it sets the cause)
    try:
        return image if transform is None else transform(image)
    except Exception as error:
        add_note(error, f"The image is {source_of(sample, ending)}")
        raise


def ending_for(sample: RawSample, choices: str) -> str:
    ending = next((each for each in choices.lower().split(";") if each in sample), None)
    if ending is None:
        raise ValueError(
            f"{sample['__url__']} ({sample['__key__']}): it has no {choices}, "
            f"only {', '.join(list(sample)[2:])}"
        )
    return ending


def decode_sample(
    sample: RawSample, fields: Sequence[str] | None, transform: opener.Transform
) -> object:
    if fields is None:
        return {ending: decode_member(sample, ending, transform) for ending in sample}
    values = [decode_member(sample, ending_for(sample, each), transform) for each in fields]
    return tuple(values)
