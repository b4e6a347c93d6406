"""The executor for the samples of tar shards, whose bytes have been read already."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import default_collate

from ringloader import _core
from ringloader._compat.fallbacks import note_fallback, tolerating
from ringloader._compat.loader import Batch
from ringloader._plan.program.collation import collate_as_workers_do
from ringloader._plan.shards import image_field_of
from ringloader._runtime.errors import describe_skip
from ringloader._runtime.skipping import NEVER_SKIPPED, count_skips, or_bad, sort_out
from ringloader._storage import members
from ringloader._storage.archives import RawSample
from ringloader._storage.passes import ShardPass
from .fallback_threads import BatchFiles
from .file_executor import FileExecutor, Submission


@dataclass
class RawBatch:
    """What stock's fetcher would take from a pass at one call."""

    source: ShardPass
    fields: tuple[str, ...] | None
    samples: list[RawSample] = field(default_factory=list)
    error: Exception | None = None  # It came in place of a further sample.
    is_dropped: bool = False
    ends_pass: bool = False

    # Of the samples whose other members are sound:
    images: list[tuple[RawSample, str]] = field(default_factory=list)
    values: list[list[Any]] = field(default_factory=list)  # With 0 in the image's place.
    flaws: list[Exception] = field(default_factory=list)  # Those of the rest.

    def fill(self, size: int, drop_last: bool) -> None:
        try:
            self.samples.extend(itertools.islice(self.source.raw, size))
        except Exception as error:
            note_fallback(error)
            self.error = error
        self.ends_pass = len(self.samples) < size
        self.is_dropped = self.ends_pass and self.error is None and (drop_last or not self.samples)

    def decode_all_but_images(self) -> None:
        place, fields = image_field_of(self.fields), self.fields or ()
        for sample in self.samples:
            try:
                endings = [members.ending_for(sample, choices) for choices in fields]
                others = (
                    0 if at == place else members.decode_member(sample, each)
                    for at, each in enumerate(endings)
                )
                self.values.append(list(others))
                self.images.append((sample, endings[place]))
            except Exception as error:
                note_fallback(error)
                self.flaws.append(error)

    def spares(self) -> Iterable[Callable[[], object]]:
        return self.source.dataset._first_samples() if self.ends_pass else ()

    def decoded(self, skips: bool) -> list[Any]:
        """As the pass itself would give them, with its errors."""
        decode = self.source.decode
        try:
            samples = [or_bad(decode, each) if skips else decode(each) for each in self.samples]
        except Exception:
            self.ends_pass = True
            raise
        if self.error is not None:
            raise self.error
        return samples


class ShardExecutor(FileExecutor):
    """Its requests are of the type RawBatch. One with any error in it is made by Python."""

    def submit(self, request: Any, stream: int) -> None:
        flaws = request.flaws
        may_skip = self._resources.skip and not any(isinstance(e, NEVER_SKIPPED) for e in flaws)
        is_plain = request.images and request.error is None and (may_skip or not flaws)
        files = (
            [memoryview(sample[ending]) for sample, ending in request.images] if is_plain else []
        )
        fields = [None] * self.plan.collation.field_count if is_plain else None
        chains = [self._images.native_chain()] * len(files)
        self._submit(Submission(request, stream, BatchFiles(files), fields), chains, {})

    def _is_left_to_python(self, submitted: Submission, batch: _core.Batch) -> bool:
        if (
            batch.error is not None
            or batch.count == 0
            or super()._is_left_to_python(submitted, batch)
        ):
            return True
        if any(isinstance(error, NEVER_SKIPPED) for error in submitted.files.errors.values()):
            return True
        bad = {failure.sample for failure in batch.skipped}
        good = [tuple(each) for at, each in enumerate(submitted.request.values) if at not in bad]
        with tolerating(Exception):
            submitted.rest = self._collate(good)
            return False
        return True

    def _collate(self, samples: list[Any]) -> Any:
        return (collate_as_workers_do if self.data.is_snapshot else default_collate)(samples)

    def _source_of(self, submitted: Submission, at: int) -> str:
        return members.source_of(*submitted.request.images[at])

    def _fields_without(self, submitted: Submission, bad: set[int]) -> list[Any]:
        return [None] * self.plan.collation.field_count

    def _arrange(self, submitted: Submission, fields: list[Any]) -> Batch:
        batch, request = submitted.rest, submitted.request
        batch[image_field_of(request.fields)] = super()._arrange(submitted, fields)
        skipped = [describe_skip(error, "a sample") for error in request.flaws]
        return count_skips((batch, skipped), self._resources.meter)

    def _fetch(self, dataset: Any, collate: Any, request: Any) -> object:
        samples = request.decoded(self._resources.skip)
        if request.is_dropped:
            return None
        self._resources.meter.unbatchable += 1
        good, skipped = sort_out(samples, request.spares())
        return count_skips((collate(good), skipped), self._resources.meter)
