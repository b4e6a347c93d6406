"""Compares a native transform with the installed torchvision's on small examples."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image

from .. import _core, _dialect
from .._facts import Facts, NotNative
from .._oracle import ask_torch
from .._own_draws import drawing_from
from .._program.pictures import Form
from .._streams import seeded_stream
from .arguments import Arguments
from .canvas import Canvas
from .move import Entry

_SIZE = (13, 18)


def _state_of(stream: _core.Stream) -> tuple[object, ...]:
    return stream.merged_into(_dialect.state_of(torch.Generator())), stream.python_state


def _verdicts(transform: Any, entry: Entry, on_tensor: bool, channels: int) -> Iterator[bool]:
    """One for each comparison. There is none where the example has no native form."""
    form = Form.TENSOR if on_tensor else Form.RGB if channels == 3 else Form.GREY
    canvas = Canvas(form, (channels, *_SIZE))
    try:
        move = entry.plan(Arguments(Facts(), transform), canvas)
    except NotNative:
        return
    canvas.set_channels(move.channels or channels)
    chain = _core.Chain([(move.native, [0])], [canvas.table()[0]])
    pixels = _dialect.noise(*_SIZE)[..., :channels] // 2 + 40  # With room for a contrast to grow.
    image = (
        torch.from_numpy(pixels).permute(2, 0, 1)
        if on_tensor
        else Image.fromarray(pixels.squeeze())
    )
    rgb, stream = pixels.repeat(3 // channels, axis=2).tobytes(), seeded_stream(0, True)
    for _ in range(entry.repeats):
        before = stream.copy()
        try:
            planes, *size = chain.apply(rgb, _SIZE, stream, ask_torch)
        except _core.DegenerateImage:  # Such an image is left to torchvision.
            continue
        with drawing_from(before, True) as now:
            result, their_stream = transform(image), now()
        theirs = result.numpy() if on_tensor else np.atleast_3d(result).transpose(2, 0, 1)
        ours = np.frombuffer(planes, np.uint8).reshape(-1, *size)
        yield np.array_equal(ours, theirs) and _state_of(stream) == _state_of(their_stream)


@functools.lru_cache(256)
def _flaw(
    cls: type, entry: Entry, on_tensor: bool, channels: int, functions: frozenset[object]
) -> str | None:
    examples = (cls(**example) for example in entry.examples)
    verdicts = [v for example in examples for v in _verdicts(example, entry, on_tensor, channels)]
    if not verdicts:
        return "could not be compared with"
    return None if all(verdicts) else "differs from"


def require_agreement(
    cls: type,
    entry: Entry,
    library: _core.Library | None,
    channels: int,
    functions: frozenset[object],
) -> None:
    """The verdict is kept for as long as the libraries consist of the same `functions`."""
    on_tensor = library is _core.Library.torch or cls.__name__ == "RandomErasing"
    if flaw := _flaw(cls, entry, on_tensor, channels, functions):
        raise NotNative(
            f"{cls.__name__} of torchvision {torchvision.__version__}, with Pillow "
            f"{Image.__version__}, {flaw} the native one"
        )
