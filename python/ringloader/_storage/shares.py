"""Which samples of which shards each worker of each rank reads."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Stretch(NamedTuple):
    shard: int
    start: int = 0
    stop: int | None = None


def per_rank(counts: Sequence[int], world_size: int) -> int:
    return -(-sum(counts) // world_size)


def share_of(
    order: Sequence[int], counts: Sequence[int], rank: tuple[int, int], worker: tuple[int, int]
) -> Iterator[Stretch]:
    """`rank` and `worker` are each a number and how many there are.

    The shards are laid end to end and cut into equal lengths. Like DistributedSampler, that goes
    round to the start for the last rank's last few.
    """
    length = per_rank(counts, rank[1])
    start, stop = (rank[0] * length + length * w // worker[1] for w in (worker[0], worker[0] + 1))
    position = 0
    while position < stop:
        for shard in order:
            first, last = max(start - position, 0), min(stop - position, counts[shard])
            if first < last:
                yield Stretch(shard, first, last)
            position += counts[shard]
