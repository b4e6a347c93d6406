"""Compares a native transform with the installed torchvision's on small examples."""

import functools
import random
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image

from .. import _core, _dialect
from .._facts import Facts, NotNative
from .._oracle import ask_torch
from .._program.pictures import Form
from .._streams import generators_restored, global_stream
from .arguments import Arguments
from .canvas import Canvas
from .move import Entry, Trait

_SIZE = (13, 18)


def _agrees_on(transform: Any, entry: Entry, on_tensor: bool) -> bool:
    canvas = Canvas(Form.TENSOR, (3, *_SIZE)) if on_tensor else Canvas(Form.RGB)
    try:
        move = entry.plan(Arguments(Facts(), transform), canvas)
    except NotNative:  # The example has no native form on this kind of image.
        return True
    canvas.set_channels(move.channels or 3)
    chain = _core.Chain([(move.native, [0])], [canvas.table()[0]])
    pixels = _dialect.noise(*_SIZE) // 2 + 40  # With room for a contrast to grow.
    image = torch.from_numpy(pixels).permute(2, 0, 1) if on_tensor else Image.fromarray(pixels)
    for _ in range(entry.repeats):
        stream, before = global_stream(True), _dialect.state_of(torch.default_generator)
        try:
            planes, *size = chain.apply(pixels.tobytes(), _SIZE, stream, ask_torch)
        except RuntimeError:  # Such an image is left to stock.
            continue
        result = transform(image)
        theirs = result.numpy() if on_tensor else np.atleast_3d(result).transpose(2, 0, 1)
        ours = np.frombuffer(planes, np.uint8).reshape(-1, *size).astype(int)
        if ours.shape != theirs.shape or abs(ours - theirs).max() > (Trait.INEXACT in move.traits):
            return False
        states = bytes(stream.merged_into(before)), tuple(stream.python_state)
        if states != (_dialect.state_of(torch.default_generator), random.getstate()[1]):
            return False
    return True


@functools.lru_cache(256)
def _agrees(cls: type, entry: Entry, on_tensor: bool, functions: frozenset[object]) -> bool:
    with generators_restored():
        torch.default_generator.manual_seed(0)
        random.seed(0)
        return all(_agrees_on(cls(**example), entry, on_tensor) for example in entry.examples)


def require_agreement(
    cls: type, entry: Entry, library: _core.Library | None, functions: frozenset[object]
) -> None:
    """The verdict is kept for as long as the libraries consist of the same `functions`."""
    on_tensor = library is _core.Library.torch or cls.__name__ == "RandomErasing"
    if not _agrees(cls, entry, on_tensor, functions):
        raise NotNative(
            f"{cls.__name__} of torchvision {torchvision.__version__}, with Pillow "
            f"{Image.__version__}, differs from the native one"
        )
