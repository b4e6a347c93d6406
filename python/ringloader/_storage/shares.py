"""Which samples of the shards each reader gets, and which of them it still owes after some.

A reader is one worker of one rank. All of this is arithmetic: nothing is read.
"""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from torch.utils.data import IterableDataset

T = TypeVar("T")
Part = tuple[int, int]  # A number, and how many there are.


def is_shards(dataset: object) -> bool:
    """Whether it iterates as `TarShards` does. That needs torchvision, so it is not imported."""
    if IterableDataset not in type(dataset).__mro__:
        return False
    method = getattr(type(dataset), "__iter__", None)
    return getattr(method, "__globals__", {}).get("__name__") == "ringloader._storage.shards"


class Stretch(NamedTuple):
    """Samples of one shard, by their numbers in it."""

    shard: int
    start: int = 0
    stop: int | None = None  # None if the shard's count is unknown.
    done: tuple[int, ...] = ()  # Those in between that are left out, in order.

    def length(self) -> int:
        assert self.stop is not None
        return self.stop - self.start - len(self.done)

    def number_at(self, place: int) -> int:
        number = self.start + place
        for done in self.done:
            number += done <= number
        return number

    def part(self, first: int, last: int) -> "Stretch":
        start, stop = self.number_at(first), self.number_at(last - 1) + 1
        return Stretch(self.shard, start, stop, tuple(n for n in self.done if start < n < stop))

    def numbers(self) -> Iterator[int]:
        return itertools.filterfalse(set(self.done).__contains__, range(self.start, self.stop or 0))


def length_of(stretches: Iterable[Stretch]) -> int:
    return sum(stretch.length() for stretch in stretches)


def per_rank(total: int, world_size: int) -> int:
    return -(-total // world_size)


def bounds_of(total: int, rank: Part, worker: Part) -> tuple[int, int]:
    """Like DistributedSampler, the last rank's last few go past the end."""
    length = per_rank(total, rank[1])
    first = rank[0] * length
    return first + length * worker[0] // worker[1], first + length * (worker[0] + 1) // worker[1]


def count_batches(samples: int, workers: int, batch_size: int | None, drop_last: bool) -> int:
    """Of one rank. Each worker ends with a short batch of its own."""
    bounds = (bounds_of(samples, (0, 1), (n, workers or 1)) for n in range(workers or 1))
    size = batch_size or 1
    return sum((stop - start + (0 if drop_last else size - 1)) // size for start, stop in bounds)


def cut(stretches: Sequence[Stretch], start: int, stop: int) -> Iterator[Stretch]:
    """They are laid end to end, over and over."""
    position = 0
    while position < stop:
        for stretch in stretches:
            first, last = max(start - position, 0), min(stop - position, stretch.length())
            if first < last:
                yield stretch.part(first, last)
            position += stretch.length()


def shuffled(samples: Iterator[T], length: int, generator: random.Random) -> Iterator[T]:
    if length < 2:
        yield from samples
        return
    buffer = list(itertools.islice(samples, length))
    for sample in samples:
        place = generator.randrange(length)
        yield buffer[place]
        buffer[place] = sample
    generator.shuffle(buffer)
    while buffer:
        yield buffer.pop()


def owed_after(
    given: int, total: int, length: int, generator: random.Random
) -> tuple[set[int], int]:
    """What `shuffled(range(total))` holds once it has `given` so many, and how many it has read."""
    if length < 2:
        return set(), min(given, total)
    buffer: Any = np.arange(min(length, total))
    read, end = len(buffer), min(len(buffer) + given, total)
    while read < end:  # As `randrange`, which takes the high bits of a word until they fit.
        count = min(end - read, 1 << 20)
        words = np.frombuffer(
            generator.getrandbits(32 * count).to_bytes(4 * count, "little"), "<u4"
        )
        places = words >> (32 - length.bit_length())
        places = places[places < length]
        np.maximum.at(buffer, places, np.arange(read, read + len(places)))
        read += len(places)
    buffer = buffer.tolist()
    if total - given < len(buffer):
        generator.shuffle(buffer)
        del buffer[max(total - given, 0) :]
    return set(buffer), read


def left_of(share: Sequence[Stretch], owed: set[int], read: int, stop: int) -> Iterator[Stretch]:
    """The samples of a reader's share that it owes or has not read, up to `stop`."""
    oldest = min(owed, default=read)
    are_given = (position not in owed for position in range(oldest, read))
    for stretch in cut(share, oldest, stop):
        given = (n for n, is_given in zip(stretch.numbers(), are_given, strict=False) if is_given)
        yield stretch._replace(done=tuple(sorted((*stretch.done, *given))))
