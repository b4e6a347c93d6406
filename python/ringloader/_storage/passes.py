"""One reader's pass over its share of the shards, and how far that has come."""

import itertools
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import shares
from .archives import RawSample, Shard
from .shares import Part, Stretch
from .storage import Storage

_MOST_SHARDS_AHEAD = 4


class Mark(NamedTuple):
    """Where a sample lies."""

    position: int  # Among those that the reader reads.
    stretch: int
    shard: int
    number: int  # In the shard.
    offset: int | None
    key: str


class Progress:
    """A state dict holds its `record`:

    seed, epoch  what the order comes from
    is_counted   whether the shares were cut by the counts
    history      for each earlier layout of ranks and workers in this epoch: the `seeds` of the
                 ranks, what each worker of each had `given`, `is_counted`, and their `marks`
    given        how many samples have come
    mark         of the oldest sample that is still owed
    has_failed   whether an error has ended the pass
    """

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        self.saved = dict(saved or {})
        self.given: int = self.saved.get("given", 0)
        self.owed: dict[int, Mark] = {}
        self.latest: Mark | None = self.saved.get("mark") and Mark(*self.saved["mark"])

    def record(self) -> dict[str, Any]:
        mark = next(iter(self.owed.values()), self.latest)
        return {**self.saved, "given": self.given, "mark": mark and list(mark)}


@dataclass(frozen=True)
class ShardSet:
    """What a `TarShards` has that decides its samples and their order."""

    locations: Sequence[str]
    counts: Sequence[int] | None
    endings: Sequence[str] | None
    shuffle: int
    seed: int | None
    storage: Storage

    def _whole(self, seed: int, epoch: int, world_size: int) -> list[Stretch]:
        order = list(range(len(self.locations)))
        if self.shuffle:  # Ranks have to agree on it, and torch's seed may differ among them.
            random.Random(f"{seed if world_size == 1 else self.seed or 0} {epoch}").shuffle(order)
        return [Stretch(shard, 0, self.counts[shard] if self.counts else None) for shard in order]

    def left_after(self, history: list[dict[str, Any]], epoch: int) -> list[Stretch]:
        """All readers' samples that have not come, without those that only pad. It needs counts."""
        stretches = self._whole(history[0]["seeds"][0], epoch, len(history[0]["seeds"]))
        for layout in history:
            total, left = shares.length_of(stretches), list[Stretch]()
            for rank, (seed, counts) in enumerate(
                zip(layout["seeds"], layout["given"], strict=True)
            ):
                for worker, given in enumerate(counts):
                    reader = (rank, len(layout["seeds"])), (worker, len(counts))
                    share = _share_of(stretches, layout["is_counted"], *reader)
                    length, generator = shares.length_of(share), _generator(seed, epoch, *reader)
                    start = shares.bounds_of(total, *reader)[0] if layout["is_counted"] else 0
                    owed, read = shares.owed_after(given, length, self.shuffle, generator)
                    left += shares.left_of(share, owed, read, min(length, total - start))
            stretches = left
        return stretches

    def read(self, progress: Progress, rank: Part, worker: Part) -> Iterator[RawSample]:
        """The samples behind those that `progress` has given."""
        saved = progress.saved
        seed, epoch, history = saved["seed"], saved["epoch"], saved.get("history", [])
        stretches = (
            self.left_after(history, epoch) if history else self._whole(seed, epoch, rank[1])
        )
        share = _share_of(stretches, saved["is_counted"], rank, worker)
        marks = [Mark(*mark) for layout in history for mark in layout["marks"]]
        position = first = 0
        if (mark := progress.latest) is not None:
            if mark.stretch >= len(share) or share[mark.stretch].shard != mark.shard:
                raise ValueError("the state does not fit these shards: their order is another")
            position, first, marks = mark.position, mark.stretch, [*marks, mark]
            done = tuple(n for n in share[first].done if n > mark.number)
            share[first] = share[first]._replace(start=mark.number, done=done)
        elif progress.given and self.counts is not None:
            total, generator = shares.length_of(share), _generator(seed, epoch, rank, worker)
            owed, read = shares.owed_after(progress.given, total, self.shuffle, generator)
            position = passed = min(owed, default=read)
            while first < len(share) and passed >= share[first].length():
                passed, first = passed - share[first].length(), first + 1
            if first < len(share):
                share[first] = share[first].part(passed, share[first].length())

        def noted() -> Iterator[tuple[Mark, RawSample]]:
            for at, (place, sample) in enumerate(self._samples(share, first, marks), position):
                progress.owed[at] = mark = Mark(at, *place, sample["__key__"])
                yield mark, sample

        # The shuffle is made again from its start, with nothing in place of what is not read.
        source = itertools.chain(itertools.repeat(None, position), noted())
        order = shares.shuffled(source, self.shuffle, _generator(seed, epoch, rank, worker))
        passed_over = progress.given
        for count, item in enumerate(order, 1):
            if item is not None:
                progress.latest = progress.owed.pop(item[0].position)
            if count > passed_over:
                if item is None:
                    raise ValueError("the state does not fit these shards: shuffle has changed")
                progress.given = count
                yield item[1]

    def _samples(
        self, share: list[Stretch], first: int, marks: list[Mark]
    ) -> Iterator[tuple[tuple[int, int, int, int | None], RawSample]]:
        """The first part of each of the next few shards is fetched ahead."""
        waiting = itertools.islice(enumerate(share), first, None)
        opened: deque[tuple[int, Mark | None, Shard]] = deque()
        while True:
            for at, stretch in itertools.islice(waiting, _MOST_SHARDS_AHEAD - len(opened)):
                before = (
                    m for m in marks if m.shard == stretch.shard and m.number <= stretch.start
                )
                mark = max(before, key=lambda mark: mark.number, default=None)
                offset = (mark and mark.offset) or 0
                opened.append(
                    (at, mark, Shard(self.locations[stretch.shard], self.storage, offset))
                )
            if not opened:
                return
            at, mark, shard = opened.popleft()
            for number, offset_of_sample, sample in self._within(share[at], mark, shard):
                yield (at, share[at].shard, number, offset_of_sample), sample

    def _within(
        self, stretch: Stretch, mark: Mark | None, shard: Shard
    ) -> Iterator[tuple[int, int | None, RawSample]]:
        seen = mark.number if mark and mark.offset else 0
        samples, done = shard.samples(self.endings), set(stretch.done)
        for offset, sample in itertools.islice(samples, stretch.stop and stretch.stop - seen):
            if mark and seen == mark.number and sample["__key__"] != mark.key:
                raise OSError(f"{shard.name}: {mark.key} is no longer where the state has it")
            if seen >= stretch.start and seen not in done:
                yield seen, offset, sample
            seen += 1
        if self.counts is not None:
            stated = self.counts[stretch.shard]
            seen += sum(1 for _ in samples) if stretch.stop == stated else 0
            if seen != stretch.stop:
                raise ValueError(f"{shard.name}: it has {seen} samples, but counts says {stated}")


def _share_of(
    stretches: list[Stretch], is_counted: bool, rank: Part, worker: Part
) -> list[Stretch]:
    if not is_counted:
        return stretches[worker[0] :: worker[1]]
    return [*shares.cut(stretches, *shares.bounds_of(shares.length_of(stretches), rank, worker))]


def _generator(seed: int, epoch: int, rank: Part, worker: Part) -> random.Random:
    return random.Random(f"{seed} {epoch} {rank[0]} {worker[0]}")


class ShardPass:
    """The iterator of a `TarShards`. Like a generator, it ends with its first error."""

    def __init__(self, raw: Iterator[RawSample], dataset: Any, progress: Progress) -> None:
        self.raw = iter(()) if progress.saved.get("has_failed") else raw
        self.dataset, self.progress = dataset, progress
        self.decode: Callable[[RawSample], Any] = dataset._decode

    def __iter__(self) -> "ShardPass":
        return self

    def __next__(self) -> Any:
        sample = next(self.raw)
        try:
            return self.decode(sample)
        except Exception:
            self.fail()
            raise

    def close(self) -> None:
        self.raw = iter(())

    def fail(self) -> None:
        self.raw, self.progress.saved["has_failed"] = iter(()), True
