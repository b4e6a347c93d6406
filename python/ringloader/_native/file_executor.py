"""The executor for images that are read from files."""

import functools
import os
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ringloader import _core
from ringloader._compat.fallbacks import tolerating
from ringloader._compat.loader import Batch
from ringloader._core import Stream
from ringloader._plan.planner import Plan
from ringloader._plan.program.sources import SourceData
from ringloader._plan.program.values import FAILURES, NotBatchable
from ringloader._runtime.errors import NO_GOOD_SAMPLE, describe, describe_skip, with_source
from ringloader._runtime.requests import Request, as_given, as_request
from ringloader._runtime.resources import Resources
from ringloader._runtime.skipping import NEVER_SKIPPED, count_skips
from .downloads import Located, Lookahead
from .executor import BatchExecutor
from .fallback_threads import BatchFiles, FallbackThreads

_SIGNAL_CHECK_SECONDS = 0.05
_Kind = _core.FailureKind


@dataclass
class Submission:
    request: Any
    stream: int
    files: BatchFiles
    fields: list[Any] | None = None  # All but the images. None if it has no native form.
    rest: Any = None  # For a subclass.


class FileExecutor(BatchExecutor):
    def __init__(
        self,
        plan: Plan,
        data: SourceData,
        streams: list[Stream],
        resources: Resources,
        files: int | None = None,
    ) -> None:
        """`files` is how many there are, where the plan cannot tell."""
        super().__init__(plan, data, resources)
        self._files = files
        assert plan.decoding is not None
        (self._images,) = self._image_fields
        directory = _working_directory() if data.is_snapshot else ""
        self._directory = os.fsencode(os.path.join(directory, ""))
        # The pipeline alone keeps the order, so that Ctrl-C cannot put two lists out of step.
        self._submissions: dict[int, Submission] = {}
        threads, limits = resources.threads, plan.decoding.limits()
        options = threads, resources.depth, resources.skip, limits
        self._pipeline = _core.Pipeline(resources.ring, streams, *options)
        counts = threads, 1 if data.is_snapshot else torch.get_num_threads()
        self._fallbacks = FallbackThreads(self._pipeline, plan.decoding, directory, counts)
        self._close = weakref.finalize(self, self._pipeline.close)
        self._close.atexit = False  # The user's own exit handlers may still iterate.
        self._last_stream = streams[0]
        self._last_number: int | None = None
        self._ahead = Lookahead(functools.partial(_locate, plan, data, self._gatherer))
        self.begin_epoch()

    def begin_epoch(self) -> None:
        files = self._files or self._images.file_count()
        self._pipeline.set_cache(self._resources.cache.for_epoch(files))

    def count(self) -> int:
        return self._pipeline.pending()

    def close(self) -> None:
        self._close()
        self._ahead.expect(())
        super().close()

    def expect(self, order: Callable[[], Sequence[int]]) -> None:
        if self._images.may_be_remote:
            self._ahead.expect(order())

    def set_stream(self, number: int, stream: Stream) -> None:
        self._last_stream = stream
        self._pipeline.set_stream(number, stream)

    def last_stream(self) -> Stream:
        return self._last_stream

    def last_taken(self) -> tuple[int, Stream] | None:
        return None if self._last_number is None else (self._last_number, self._last_stream)

    def submit(self, request: Request, stream: int) -> None:
        submitted = Submission(request, stream, BatchFiles([]))
        chains: list[_core.Chain] = []
        downloads: dict[int, _core.Download] = {}
        with tolerating(*FAILURES):
            values = self.plan.collation.begin(request, self.data, self._gatherer)
            fields = self.plan.collation.start(values, ahead=False)
            paths, found, storages = self._images.files(values)
            if self._images.may_be_remote:
                downloads = self._ahead.claim((paths, storages))
                self._resources.meter.uses_network |= bool(downloads)
            submitted.files.paths, chains, submitted.fields = paths, found, fields
        self._submit(submitted, chains, downloads)

    def _submit(
        self, submitted: Submission, chains: list[_core.Chain], downloads: dict[int, _core.Download]
    ) -> None:
        number, files = self._pipeline.submitted(), submitted.files
        self._submissions[number], self._fallbacks.batches[number] = submitted, files
        self._pipeline.submit(files.paths, chains, submitted.stream, self._directory, downloads)

    def is_ready(self, patience: float = 0.0) -> bool:
        self._fallbacks.attend()
        return self._pipeline.wait(patience)

    def wait(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not self._pipeline.wait(_SIGNAL_CHECK_SECONDS):
            self._fallbacks.attend()
            self._ahead.attend()
            if timeout and time.monotonic() > deadline:
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds")

    def take(self, wanted: bool = True) -> Batch:
        batch = self._pipeline.take()
        submitted = self._submissions.pop(batch.number)
        del self._fallbacks.batches[batch.number]
        self._last_number, self._last_stream = submitted.stream, batch.stream_after.copy()
        seconds = self._resources.meter.seconds
        reading, decoding, augmenting = self._pipeline.collect_seconds()
        seconds["storage"] += reading
        seconds["decoding"] += decoding + self._fallbacks.collect_seconds()
        seconds["augmenting"] += augmenting
        self._resources.meter.locked_seconds += self._pipeline.collect_locked_seconds()
        error = batch.error
        if self._is_left_to_python(submitted, batch):
            return self._make_by_sample(submitted.request, submitted.stream, batch.stream_before)
        if not wanted:
            return None
        if error is not None:
            cause, source = self._explain(submitted, error)
            raise with_source(cause, source, self._advice(error, cause))

        fields = self._without_skipped(submitted, batch) if batch.skipped else submitted.fields
        assert fields is not None
        meter = self._resources.meter
        meter.native_batches += 1
        meter.fallback_files += batch.fallbacks
        self._images.release(batch, fields)
        return self._arrange(submitted, fields)

    def _is_left_to_python(self, submitted: Submission, batch: _core.Batch) -> bool:
        is_unbatchable = NotBatchable in map(type, submitted.files.errors.values())
        is_degenerate = batch.error is not None and batch.error.kind is _Kind.degenerate
        return submitted.fields is None or is_unbatchable or is_degenerate

    def _arrange(self, submitted: Submission, fields: list[Any]) -> Batch:
        return self.plan.collation.arrange(fields)

    def _without_skipped(self, submitted: Submission, batch: _core.Batch) -> list[Any]:
        failures = [self._explain(submitted, failure) for failure in batch.skipped]
        for error, source in failures:
            if isinstance(error, NEVER_SKIPPED):
                raise with_source(error, source)
        if batch.count == 0:
            raise with_source(*failures[0], NO_GOOD_SAMPLE)
        count_skips((None, [describe_skip(*each) for each in failures]), self._resources.meter)
        return self._fields_without(submitted, {failure.sample for failure in batch.skipped})

    def _fields_without(self, submitted: Submission, bad: set[int]) -> list[Any]:
        good = [index for at, index in enumerate(as_given(submitted.request)) if at not in bad]
        values = self.plan.collation.begin(as_request(good), self.data, self._gatherer)
        return self.plan.collation.start(values, ahead=False)

    def _source_of(self, submitted: Submission, at: int) -> str:
        return describe(submitted.files.paths[at], submitted.request[at])

    def _explain(self, submitted: Submission, failure: _core.Failure) -> tuple[Exception, str]:
        source = self._source_of(submitted, failure.sample)
        if failure.kind is _Kind.undecodable:
            return submitted.files.errors[failure.sample], source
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


def _locate(
    plan: Plan, data: SourceData, gatherer: _core.Gatherer, indices: Sequence[int]
) -> Located:
    values = plan.collation.begin(as_request(list(indices)), data, gatherer)
    paths, _, storages = plan.collation.images[0].files(values)
    return paths, storages


def _working_directory() -> str:
    """Stock's workers stay in the directory in which they were started."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""
