"""The feed for images that are read from files."""

import functools
import os
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from . import _core
from ._errors import NO_GOOD_SAMPLE, describe, describe_skip, warn_of_skips, with_source
from ._feed import Feed, Settings
from ._host import Files, Host
from ._interruptions import tolerating
from ._plan import Plan
from ._program.sources import Data
from ._program.values import FAILURES, Irregular
from ._sampling import as_given, as_request
from ._skipping import NEVER_SKIPPED
from ._storage.ahead import Located, Lookahead

_SIGNAL_CHECK_SECONDS = 0.05
_Kind = _core.FailureKind


@dataclass
class _Order:
    request: Any
    stream: int
    files: Files
    fields: list[Any] | None = None
    """All but the images. None if the batch is irregular."""


class FileFeed(Feed):
    def __init__(
        self, plan: Plan, data: Data, streams: list[_core.Stream], settings: Settings
    ) -> None:
        super().__init__(plan, data, settings)
        assert plan.decoding is not None
        (self._images,) = plan.collation.images
        directory = _working_directory() if data.is_snapshot else ""
        self._directory = os.fsencode(os.path.join(directory, ""))
        # The pipeline alone keeps the order, so that Ctrl-C cannot put two lists out of step.
        self._orders: dict[int, _Order] = {}
        threads = settings.threads or _core.default_thread_count()
        self._pipeline = _core.Pipeline(
            settings.ring,
            streams,
            threads,
            settings.depth,
            settings.skip,
            plan.decoding.limits(),
        )
        torchs = 1 if data.is_snapshot else torch.get_num_threads()
        self._host = Host(self._pipeline, plan.decoding, directory, threads, torchs)
        self._close = weakref.finalize(self, self._pipeline.close)
        self._close.atexit = False  # The user's own exit handlers may still iterate.
        self._last_stream = streams[0]
        self._last_number: int | None = None
        self._ahead = Lookahead(functools.partial(_locate, plan, data, self._gatherer))
        self.begin_epoch()

    def begin_epoch(self) -> None:
        self._pipeline.set_cache(self._settings.cache.for_epoch(self._images.file_count()))

    def count(self) -> int:
        return self._pipeline.pending()

    def close(self) -> None:
        self._close()
        self._ahead.expect(())
        super().close()

    def expect(self, order: Callable[[], Sequence[int]]) -> None:
        if self._images.may_be_remote:
            self._ahead.expect(order())

    def set_stream(self, number: int, stream: _core.Stream) -> None:
        self._last_stream = stream
        self._pipeline.set_stream(number, stream)

    def last_stream(self) -> _core.Stream:
        return self._last_stream

    def last_taken(self) -> tuple[int, _core.Stream] | None:
        return None if self._last_number is None else (self._last_number, self._last_stream)

    def submit(self, request: Any, stream: int) -> None:
        order = _Order(request, stream, Files([]))
        chains: list[_core.Chain] = []
        downloads: dict[int, _core.Download] = {}
        with tolerating(*FAILURES):
            run = self.plan.collation.begin(request, self.data, self._gatherer)
            fields = self.plan.collation.start(run, ahead=False)
            paths, found, storages = self._images.files(run)
            if self._images.may_be_remote:
                downloads = self._ahead.claim((paths, storages))
                self._settings.meter.uses_network |= bool(downloads)
            order.files.paths, chains, order.fields = paths, found, fields
        number = self._pipeline.submitted()
        self._orders[number], self._host.batches[number] = order, order.files
        self._pipeline.submit(order.files.paths, chains, stream, self._directory, downloads)

    def is_ready(self) -> bool:
        self._host.attend()
        return self._pipeline.wait(0.0)

    def wait(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not self._pipeline.wait(_SIGNAL_CHECK_SECONDS):
            self._host.attend()
            self._ahead.attend()
            if timeout and time.monotonic() > deadline:
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds")

    def take(self, wanted: bool = True) -> Any:
        batch = self._pipeline.take()
        order = self._orders.pop(batch.number)
        del self._host.batches[batch.number]
        self._last_number, self._last_stream = order.stream, batch.stream_after.copy()
        seconds = self._settings.meter.seconds
        reading, decoding, augmenting = self._pipeline.collect_seconds()
        seconds["storage"] += reading
        seconds["decoding"] += decoding + self._host.collect_seconds()
        seconds["augmenting"] += augmenting
        self._settings.meter.locked_seconds += self._pipeline.collect_locked_seconds()
        error = batch.error
        is_irregular = Irregular in map(type, order.files.errors.values())
        if (
            order.fields is None
            or is_irregular
            or (error is not None and error.kind is _Kind.degenerate)
        ):
            return self._make_by_sample(order.request, order.stream, batch.stream_before)
        if not wanted:
            return None
        if error is not None:
            cause, source = self._explain(order, error)
            raise with_source(cause, source, self._advice(error, cause))

        fields = self._without_skipped(order, batch) if batch.skipped else order.fields
        meter = self._settings.meter
        meter.native_batches += 1
        meter.fallback_files += batch.fallbacks
        self._images.release(batch, fields)
        return self.plan.collation.arrange(fields)

    def _without_skipped(self, order: _Order, batch: _core.Batch) -> list[Any]:
        failures = [self._explain(order, failure) for failure in batch.skipped]
        for error, source in failures:
            if isinstance(error, NEVER_SKIPPED):
                raise with_source(error, source)
        if batch.count == 0:
            raise with_source(*failures[0], NO_GOOD_SAMPLE)
        self._settings.meter.skipped += len(failures)
        warn_of_skips([describe_skip(*failure) for failure in failures])
        bad = {failure.sample for failure in batch.skipped}
        good = [index for at, index in enumerate(as_given(order.request)) if at not in bad]
        run = self.plan.collation.begin(as_request(good), self.data, self._gatherer)
        return self.plan.collation.start(run, ahead=False)

    @staticmethod
    def _explain(order: _Order, failure: _core.Failure) -> tuple[Exception, str]:
        source = describe(order.files.paths[failure.sample], order.request[failure.sample])
        if failure.kind is _Kind.undecodable:
            return order.files.errors[failure.sample], source
        if failure.kind is _Kind.unsuitable:
            return ValueError(failure.message), source
        if "bad_alloc" in failure.message:
            return MemoryError("there is not enough memory for this image or its batch"), source
        return RuntimeError(failure.message), source

    def _advice(self, failure: _core.Failure, error: Exception) -> str:
        if failure.kind is _Kind.ragged:
            return "End the transforms with a crop or a resize to one size."
        if failure.kind is _Kind.system or isinstance(error, ConnectionError | TimeoutError):
            return ""
        if isinstance(error, PermissionError) and error.errno is None:
            return "Check the credentials, and what they allow."
        return 'Replace the file, or pass on_error="skip".'


def _locate(plan: Plan, data: Data, gatherer: _core.Gatherer, indices: Sequence[int]) -> Located:
    run = plan.collation.begin(as_request(list(indices)), data, gatherer)
    paths, _, storages = plan.collation.images[0].files(run)
    return paths, storages


def _working_directory() -> str:
    """Stock's workers stay in the directory in which they were started."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""
