"""Compares a native transform with the installed torchvision's on small examples."""

import functools

import numpy as np
import torch
import torchvision
from PIL import Image

from .. import _core, _dialect
from .._facts import Facts, NotNative
from .arguments import Arguments
from .geometry import MOVES


@functools.lru_cache(256)
def _agrees(cls: type, functions: frozenset[object]) -> bool:
    plan, examples = MOVES[cls.__name__]
    pixels = _dialect.noise(13, 18)
    generator = torch.default_generator
    with torch.random.fork_rng(devices=[]):
        generator.manual_seed(0)
        for example in examples:
            transform = cls(**example)
            chain = _core.Chain(
                [plan(Arguments(Facts(), transform)).native], bytes(range(256)) * 3, 3
            )
            stream = _dialect.stream_of(generator)
            before = _dialect.state_of(generator)
            ours = chain.apply(pixels.tobytes(), (13, 18), stream)
            theirs = transform(Image.fromarray(pixels))
            planes = np.asarray(theirs).transpose(2, 0, 1).tobytes()
            if ours != (planes, theirs.height, theirs.width):
                return False
            if stream.merged_into(before) != _dialect.state_of(generator):
                return False
    return True


def require_agreement(cls: type, functions: frozenset[object]) -> None:
    """The verdict is kept for as long as the libraries consist of the same `functions`."""
    if not _agrees(cls, functions):
        raise NotNative(
            f"{cls.__name__} of torchvision {torchvision.__version__}, with Pillow "
            f"{Image.__version__}, differs from the native one"
        )
