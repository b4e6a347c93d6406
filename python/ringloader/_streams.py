"""Moves random state between the core's streams and this process's global generators."""

import contextlib
import random
import threading
from collections.abc import Iterator

import torch

from . import _core, _dialect


class _Thread(threading.local):
    shares_generators = False


_this_thread = _Thread()


def share_generators() -> None:
    """For a thread beside others that draw. To write a state back would undo their draws."""
    _this_thread.shares_generators = True


def is_sharing_generators() -> bool:
    return _this_thread.shares_generators


def global_stream(with_python: bool) -> _core.Stream:
    """Of torch's generator, and `with_python` also of that of `random`."""
    if _this_thread.shares_generators:
        return seeded_stream(int(torch.randint(1 << 32, ())), with_python)
    stream = _dialect.stream_of(torch.default_generator)
    if with_python:
        stream.python_state = random.getstate()[1]
    return stream


def make_global(stream: _core.Stream, with_python: bool) -> None:
    if _this_thread.shares_generators:
        return
    _dialect.store_stream(stream, torch.default_generator)
    if with_python:
        version, _, spare_normal = random.getstate()
        random.setstate((version, tuple(stream.python_state), spare_normal))


def seeded_stream(seed: int, with_python: bool) -> _core.Stream:
    """As stock seeds a worker."""
    stream = _core.Stream(seed)
    if with_python:
        stream.python_state = random.Random(seed).getstate()[1]
    return stream


@contextlib.contextmanager
def generators_restored() -> Iterator[None]:
    state = random.getstate()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(state)
