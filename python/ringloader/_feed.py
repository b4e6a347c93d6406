"""Runs a plan: lists of indices go in, and batches come out in the same order."""

import os
import time
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import default_collate

from . import _core, _dialect
from ._dlpack import ELEMENT_TYPES, from_capsule
from ._errors import NO_GOOD_SAMPLE, describe, describe_skip, warn_of_skips, with_source
from ._host import Files, Host
from ._indices import Indices, Irregular, as_indices
from ._plan import Plan
from ._reports import Stats
from ._skipping import NEVER_SKIPPED
from ._stock import fetch_here

_SIGNAL_CHECK_SECONDS = 0.05
_Kind = _core.FailureKind


@dataclass(frozen=True)
class Settings:
    ring: _core.Ring
    threads: int
    depth: int
    skip: bool
    stats: Stats


@dataclass
class _Order:
    given: Any
    stream: int
    files: Files
    indices: Indices | None = None
    """None if the batch is irregular."""
    targets: list[Any] | None = None


class Feed:
    def __init__(
        self,
        plan: Plan,
        data: list[Any],
        streams: list[_core.Stream],
        settings: Settings,
        directory: str = "",
    ) -> None:
        """Relative paths start at `directory`, or at the working directory of the moment."""
        self.plan = plan
        self._data = data
        self._settings = settings
        self._directory = os.fsencode(os.path.join(directory, ""))
        # The pipeline alone keeps the order, so that Ctrl-C cannot put two lists out of step.
        self._orders: dict[int, _Order] = {}
        self._pipeline = _core.Pipeline(
            settings.ring,
            streams,
            settings.threads,
            settings.depth,
            settings.skip,
            plan.decoding.most_pixels,
            list(plan.decoding.formats),
        )
        self._host = Host(self._pipeline, plan.decoding.fallback, directory, settings.threads)
        self.close = weakref.finalize(self, self._pipeline.close)
        self.close.atexit = False  # The user's own exit handlers may still iterate.
        self.last_stream = streams[0]
        """The stream of the batch that was taken last, as that batch left it."""

    def __len__(self) -> int:
        return self._pipeline.pending()

    def set_stream(self, number: int, stream: _core.Stream) -> None:
        self.last_stream = stream
        self._pipeline.set_stream(number, stream)

    def submit(self, given: Any, stream: int) -> None:
        order = _Order(given, stream, Files([]))
        chains = []
        try:
            indices = as_indices(given)
            if len(indices) > 0:
                images, targets = (c.pick(self._data, indices) for c in self.plan.layout.columns)
                order.files.paths, chains = map(list, zip(*images, strict=True))
                order.indices, order.targets = indices, targets
        except Irregular:
            pass
        if type(given) is list:
            order.given = given.copy()  # A sampler may fill the same list again.
        number = self._pipeline.submitted()
        self._orders[number], self._host.batches[number] = order, order.files
        self._pipeline.submit(order.files.paths, chains, stream, self._directory)

    def wait(self, timeout: float) -> None:
        """For the oldest batch. A `timeout` of 0 is none."""
        deadline = time.monotonic() + timeout
        while not self._pipeline.wait(_SIGNAL_CHECK_SECONDS):
            self._host.attend()
            if timeout and time.monotonic() > deadline:
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds")

    def take(self, *, wanted: bool = True) -> Any:
        """Call `wait` first. A batch that is not `wanted` only moves its stream on."""
        batch = self._pipeline.take()
        order = self._orders.pop(batch.number)
        del self._host.batches[batch.number]
        self.last_stream = batch.stream_after
        error = batch.error
        if order.indices is None or (error is not None and error.kind is _Kind.degenerate):
            return self._make_with_stock(order, batch.stream_before)
        if not wanted:
            return None
        if error is not None:
            raise with_source(*self._explain(order, error), self._advice(error))

        assert order.targets is not None
        if batch.skipped:
            self._skip(order, batch)
        stats = self._settings.stats
        stats.native_batches += 1
        stats.fallback_files += batch.fallbacks
        chain = self.plan.chains[0]
        images = from_capsule(batch.release_images(chain.channels, ELEMENT_TYPES[chain.dtype]))
        targets: Any = tuple(order.targets)  # Strings come back in the container they went in.
        return [images, default_collate(targets)]

    def _skip(self, order: _Order, batch: _core.Batch) -> None:
        failures = [self._explain(order, failure) for failure in batch.skipped]
        for error, source in failures:
            if isinstance(error, NEVER_SKIPPED):
                raise with_source(error, source)
        if batch.count == 0:
            raise with_source(*failures[0], NO_GOOD_SAMPLE)
        assert order.targets is not None
        for failure in reversed(batch.skipped):
            del order.targets[failure.sample]
        self._settings.stats.skipped += len(failures)
        warn_of_skips([describe_skip(*failure) for failure in failures])

    @staticmethod
    def _explain(order: _Order, failure: _core.Failure) -> tuple[Exception, str]:
        assert order.indices is not None
        source = describe(order.files.paths[failure.sample], order.indices[failure.sample])
        if failure.kind is _Kind.undecodable:
            return order.files.errors[failure.sample], source
        if failure.kind is _Kind.unsuitable:
            return ValueError(failure.message), source
        if "bad_alloc" in failure.message:
            return MemoryError("there is not enough memory for this image or its batch"), source
        return RuntimeError(failure.message), source

    def _advice(self, failure: _core.Failure) -> str:
        if failure.kind is _Kind.ragged:
            return "End the transforms with a crop or a resize to one size."
        if failure.kind is _Kind.system:
            return ""
        return 'Replace the file, or pass on_error="skip".'

    def _make_with_stock(self, order: _Order, stream: _core.Stream) -> Any:
        """Every piece of code that this runs has been proved, so it may run in this process."""
        generator = torch.default_generator
        dataset = self.plan.layout.rebuild(self._data)
        settings = self._settings
        with torch.random.fork_rng(devices=[]):
            _dialect.store_stream(stream, generator)
            try:
                return fetch_here(
                    dataset, default_collate, order.given, settings.skip, settings.stats
                )
            finally:
                self.last_stream = _dialect.stream_of(generator)
                self.set_stream(order.stream, self.last_stream)
