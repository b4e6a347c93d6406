"""Runs several loaders at once, and takes their batches in turn."""

import queue
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import torch
from torch.utils.data import DataLoader, IterableDataset

from ringloader._plan.path import NativePath
from ringloader._runtime.this_thread import this_thread

T = TypeVar("T")
_AHEAD = 2


def interleave(*loaders: Iterable[T]) -> "Interleaved[T]":
    """One batch from each loader in turn, until all have ended. All of them load at once.

    The result can be iterated over once for each epoch, and has a length if all loaders have one.
    A loader that runs Python code without workers gets a thread, and its random draws are then not
    reproducible. It runs two batches ahead, so it must not fill one buffer again and again.
    """
    if not loaders:
        raise TypeError("interleave needs at least one loader")
    for at, loader in enumerate(loaders):
        if not isinstance(loader, Iterable):
            raise TypeError(f"argument {at} should be a loader, but is a {type(loader).__name__}")
        if getattr(loader, "persistent_workers", False) and sum(loader is x for x in loaders) > 1:
            raise ValueError(f"argument {at} has persistent workers, so it cannot be given twice")
    if isinstance(loaders[0], list) and any(isinstance(x, DataLoader) for x in loaders[0][:1]):
        raise TypeError("interleave takes each loader as an argument: interleave(*loaders)")
    return Interleaved(loaders)


class Interleaved(Generic[T]):
    def __init__(self, loaders: tuple[Iterable[T], ...]) -> None:
        self._loaders = loaders

    def __len__(self) -> int:
        return sum(len(loader) for loader in self._loaders)  # type: ignore[arg-type, misc]

    def __iter__(self) -> Iterator[T]:
        return _Turns([_running(loader) for loader in self._loaders])


class _Turns(Iterator[T]):
    """No generator, so that it can go on after an error, as a loader's iterator can."""

    def __init__(self, iterators: list[Iterator[T]]) -> None:
        self._iterators = deque(iterators)

    def __next__(self) -> T:
        while self._iterators:
            self._iterators.rotate(-1)
            try:
                return next(self._iterators[-1])
            except StopIteration:
                self._iterators.pop()
        raise StopIteration


def _running(loader: Iterable[T]) -> Iterator[T]:
    iterator = iter(loader)
    if not isinstance(loader, DataLoader):
        return _OnAThread(iterator, starts_here=False)
    if loader.num_workers > 0 or isinstance(getattr(iterator, "path", None), NativePath):
        return iterator
    # A sampler draws its seed for the first batch, which therefore has to wait for its turn.
    return _OnAThread(iterator, starts_here=not isinstance(loader.dataset, IterableDataset))


class _OnAThread(Iterator[T]):
    def __init__(self, iterator: Iterator[T], starts_here: bool) -> None:
        self._iterator, self._starts_here = iterator, starts_here
        self._wishes: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._is_dropped = threading.Event()
        if not starts_here:
            self._start()

    def _start(self) -> None:
        for _ in range(_AHEAD):
            self._wishes.put(True)
        stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None
        arguments = self._iterator, self._wishes, self._results, self._is_dropped, stream
        threading.Thread(target=_serve, args=arguments, name="ringloader-turn", daemon=True).start()

    def __next__(self) -> T:
        if self._starts_here:
            self._starts_here = False
            try:
                return next(self._iterator)
            finally:
                self._start()
        batch, error = self._results.get()
        self._wishes.put(True)
        if error is not None:
            try:
                raise error
            finally:
                del error  # Or a cycle would keep the thread until the next collection.
        return batch  # type: ignore[no-any-return]

    def __del__(self) -> None:
        self._is_dropped.set()
        self._wishes.put(False)


def _serve(
    iterator: Iterator[Any], wishes: Any, results: Any, is_dropped: threading.Event, stream: Any
) -> None:
    this_thread.shares_generators = True
    if stream is not None:  # With it comes the trainer's device.
        torch.cuda.set_stream(stream)
    while wishes.get() and not is_dropped.is_set():
        try:
            results.put((next(iterator), None))
        except StopIteration:
            results.put((None, StopIteration()))
            return
        except BaseException as error:
            results.put((None, error))
