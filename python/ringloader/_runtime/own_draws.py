"""Gives library code on one thread generators of its own, and leaves the global ones alone."""

import contextlib
import functools
import os
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ringloader import _core
from ringloader._compat import generators
from ringloader._compat.loader import torch_functions_enabled

_DRAWING = {
    *(getattr(torch, name) for name in ("rand", "randn", "randint", "randperm", "multinomial")),
    *(getattr(torch.Tensor, name) for name in ("uniform_", "normal_", "random_")),
}


class _Redirection(TorchFunctionMode):
    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DRAWING and kwargs.get("generator") in (None, torch.default_generator):
            kwargs = {**kwargs, "generator": self._generator}
        return func(*args, **kwargs)


@contextlib.contextmanager
def own_torch_generator() -> Iterator[torch.Generator]:
    """For the calls that torch's samplers and the native transforms make."""
    generator = torch.Generator()
    with torch_functions_enabled(), _Redirection(generator):
        yield generator


_python_generators: dict[int, random.Random] = {}
"""By thread. While there is one, the functions of `random` look here."""
_originals: dict[str, Callable[..., Any]] = {}
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def _redirected(name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> object:
    own = _python_generators.get(threading.get_ident())
    return (original if own is None else getattr(own, name))(*args, **kwargs)


@contextlib.contextmanager
def own_python_generator() -> Iterator[random.Random]:
    """For calls such as `random.shuffle(items)`."""
    try:
        with _lock:
            generator = _python_generators[threading.get_ident()] = random.Random()
            for name, function in vars(random).items() if not _originals else ():
                if type(getattr(function, "__self__", None)) is random.Random:
                    _originals[name] = function
                    setattr(random, name, functools.partial(_redirected, name, function))
        yield generator
    finally:
        with _lock:
            _python_generators.pop(threading.get_ident(), None)
            while _originals and not _python_generators:
                setattr(random, *_originals.popitem())


@contextlib.contextmanager
def drawing_from(stream: _core.Stream, with_python: bool) -> Iterator[Callable[[], _core.Stream]]:
    """Gives a function that tells what has become of a copy of the stream."""
    with (
        own_torch_generator() as torchs,
        own_python_generator() if with_python else contextlib.nullcontext() as pythons,
    ):
        generators.store_stream(stream, torchs)
        if pythons is not None:
            pythons.setstate((3, tuple(stream.python_state), None))

        def now() -> _core.Stream:
            moved = generators.stream_of(torchs)
            if pythons is not None:
                moved.python_state = pythons.getstate()[1]
            return moved

        yield now
