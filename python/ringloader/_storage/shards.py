"""The dataset for WebDataset's format."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from braceexpand import braceexpand
from torch.utils.data import IterableDataset, get_worker_info

from ringloader._compat.fallbacks import logger
from ringloader._runtime.options import whole_number
from ringloader._runtime.ranks import rank_and_world_size
from .archives import RawSample, Shard
from .endings import endings_of
from .members import decode_sample
from .passes import Progress, ShardPass, ShardSet
from .progress import progress_bar
from .shares import Part, per_rank
from .storage import Storage, checked_storage

Location = str | os.PathLike[str]
_COUNTED_AT_ONCE = 4


class TarShards(IterableDataset[Any]):
    """Streams samples from tar files in WebDataset's format, local or remote.

    Args:
        shards: Paths or URLs, or one. Each may be a pattern such as `train-{000..127}.tar`.
        transform: For each image, which it gets as RGB.
        fields: The endings of the members that make a sample's tuple. "jpg;png" takes the first
            that there is. With None a sample is a dict of all, with `__key__` and `__url__`.
        shuffle: If above 0, the shards are shuffled, and then the samples in a buffer of this many.
        seed: With it, the order depends only on this and on `set_epoch`. By default it follows
            torch's seed, and is new in each epoch.
        counts: The samples in each shard, or one number for all. Several ranks need them to get
            equal shares, and count them by reading every shard if they are not given.
        rank: With `world_size`, it comes from `torch.distributed` or torchrun by default.
    """

    def __init__(
        self,
        shards: Location | Iterable[Location],
        transform: Callable[[Any], Any] | None = None,
        *,
        fields: Sequence[str] | None = ("jpg;jpeg;png;webp", "cls"),
        shuffle: int = 0,
        seed: int | None = None,
        counts: int | Sequence[int] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        storage: Storage | None = None,
    ) -> None:
        patterns = [shards] if isinstance(shards, str | os.PathLike) else shards
        self.shards: list[str] = [
            shard for pattern in patterns for shard in braceexpand(os.fspath(pattern), escape=False)
        ]
        if not self.shards:
            raise ValueError("shards is empty")
        if isinstance(fields, str):
            raise TypeError(f'fields should be a tuple such as ("jpg", "cls"), but got {fields!r}')
        if shuffle is True:
            raise ValueError("shuffle should be a buffer's length such as 1000, but got True")
        if (rank is None) != (world_size is None):
            raise ValueError("rank and world_size should be given together")
        if rank is not None:
            whole_number("rank", rank, 0, whole_number("world_size", world_size, 1) - 1)
        self.transform = transform
        self.counts = None if counts is None else self._checked_counts(counts)
        self._fields = None if fields is None else tuple(fields)
        self._shuffle = whole_number("shuffle", shuffle or 0, 0)
        self._seed = None if seed is None else whole_number("seed", seed, -math.inf)
        self._given_rank = None if rank is None or world_size is None else (rank, world_size)
        self._inherited_rank = (0, 1)
        self._storage = checked_storage(storage)
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # For persistent workers.
        self._passes = 0
        self._count_if_needed()

    def _checked_counts(self, counts: object) -> list[int]:
        each = counts if isinstance(counts, Iterable) else [counts] * len(self.shards)
        checked = [whole_number("counts", count, 0) for count in each]
        if len(checked) != len(self.shards):
            raise ValueError(f"counts should have a number for each of {len(self.shards)} shards")
        return checked

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is not forked knows no process group."""
        return {**vars(self), "_inherited_rank": self._rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()

    def _rank(self) -> tuple[int, int]:
        if self._given_rank is None and get_worker_info() and self._inherited_rank != (0, 1):
            return self._inherited_rank
        return self._given_rank or rank_and_world_size()

    def set_epoch(self, epoch: int) -> None:
        """Call it before each epoch on all ranks, or each keeps getting the same shards."""
        self._epoch.fill_(whole_number("epoch", epoch, -math.inf))
        self._count_if_needed()

    def __len__(self) -> int:
        """This rank's samples. Raises TypeError on a single rank without `counts`."""
        self._count_if_needed()
        if self.counts is None:
            raise TypeError("TarShards has no length unless it is given counts")
        return per_rank(sum(self.counts), self._rank()[1])

    def _count_if_needed(self) -> None:
        if self._rank()[1] > 1:
            self._count()

    def _count(self) -> None:
        if self.counts is not None:
            return
        if get_worker_info() is not None:
            logger.warning(
                "Each worker is reading all shards, to count their samples. Give TarShards its "
                "counts, or call set_epoch() before the workers start."
            )

        def count(shard: str) -> int:
            return sum(1 for _ in Shard(shard, self._storage).samples(endings_of(self._fields)))

        counts = []
        threads = ThreadPoolExecutor(_COUNTED_AT_ONCE)
        try:
            with progress_bar("Counting samples", "shard", len(self.shards)) as bar:
                for found in threads.map(count, self.shards):
                    counts.append(found)
                    bar.update()
        finally:
            threads.shutdown(cancel_futures=True)
        self.counts = counts

    def _shard_set(self) -> ShardSet:
        endings = endings_of(self._fields)
        return ShardSet(self.shards, self.counts, endings, self._shuffle, self._seed, self._storage)

    def _follow_next_pass(self, saved: dict[str, Any] | None) -> Progress:
        """That goes on from the `saved` record, if there is one."""
        self._next_progress = Progress(saved)
        return self._next_progress

    def _fresh_seed(self, base_seed: int | None) -> int:
        """The same in all workers of a loader."""
        self._passes += 1
        if base_seed is None:
            return int(torch.empty((), dtype=torch.int64).random_())
        return base_seed + (self._passes << 64)

    def __iter__(self) -> Iterator[Any]:
        if (info := get_worker_info()) is None:
            return self._begin_pass((0, 1), None)
        return self._begin_pass((info.id, info.num_workers), info.seed - info.id)

    def _begin_pass(self, worker: Part, base_seed: int | None) -> ShardPass:
        self._count_if_needed()
        progress = vars(self).pop("_next_progress", None) or Progress()
        is_seeded = self._seed is not None or not self._shuffle
        seed = self._seed or 0 if is_seeded else self._fresh_seed(base_seed)
        order = {"seed": seed, "epoch": int(self._epoch), "is_counted": self.counts is not None}
        progress.saved = order | progress.saved
        return ShardPass(self._shard_set().read(progress, self._rank(), worker), self, progress)

    def _first_samples(self) -> Iterator[Callable[[], object]]:
        """A few, each as a call that decodes it."""
        shards = (Shard(each, self._storage) for each in self.shards)
        samples = (raw for shard in shards for _, raw in shard.samples(endings_of(self._fields)))
        return (functools.partial(self._decode, raw) for raw in itertools.islice(samples, 16))

    def _decode(self, sample: RawSample) -> object:
        return decode_sample(sample, self._fields, self.transform)
