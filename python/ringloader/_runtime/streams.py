"""Lets the core's streams draw in place of this process's global generators.

Another thread may draw at any moment, and to write a state back would make it draw the same numbers
again. So a generator is only ever read, or moved on by drawing from it.
"""

import random

import torch

from ringloader import _core
from ringloader._compat import generators
from .this_thread import this_thread


def global_stream(with_python: bool) -> _core.Stream:
    """Of torch's generator, and `with_python` also of that of `random`. See `claim_draws`."""
    if this_thread.shares_generators:
        return private_stream(with_python)
    stream = generators.stream_of(torch.default_generator)
    if with_python:
        stream.python_state = random.getstate()[1]
    return stream


def claim_draws(stream: _core.Stream) -> bool:
    """Moves the generators past what a `global_stream` has drawn.

    False if another thread has drawn meanwhile, and so has got some of the same numbers. The order
    of draws is then open under stock too, and the work is to be done again with a `private_stream`.
    """
    if this_thread.shares_generators:
        return True
    is_alone = generators.catch_up(torch.default_generator, stream)
    if count := stream.drawn[1]:
        random.getrandbits(32 * count)
        is_alone &= random.getstate()[1] == tuple(stream.python_state)
    return is_alone


def private_stream(with_python: bool) -> _core.Stream:
    return seeded_stream(int(torch.randint(1 << 32, (), device="cpu")), with_python)


def seeded_stream(seed: int, with_python: bool) -> _core.Stream:
    """As stock seeds a worker."""
    stream = _core.Stream(seed)
    if with_python:
        stream.python_state = random.Random(seed).getstate()[1]
    return stream
