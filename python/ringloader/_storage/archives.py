"""Streams the samples of WebDataset shards as undecoded bytes, and divides them among readers."""

import itertools
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ringloader import _core
from ringloader._runtime.errors import describe_location
from .connection import is_url
from .storage import Storage

RawSample = dict[str, Any]  # Members by their endings, and `__key__` and `__url__`.
PART_BYTES = 2 << 20
_MOST_PARTS = 16
_MOST_SHARDS_AHEAD = 4


class _Parts:
    """A remote file as ranges, several of which are under way. The first starts at once."""

    def __init__(self, url: str, storage: Storage) -> None:
        self._url, self._connection = url, storage._connection_for(url)
        self._size = min(PART_BYTES, storage.max_bytes)
        self._most = min(_MOST_PARTS, max(storage.buffer_bytes // self._size, 1))
        self._started = deque([self._connection.start(url, 0, self._size)])

    def __iter__(self) -> Iterator[bytes]:
        connection, url, started = self._connection, self._url, self._started
        first = connection.finish(started.popleft(), url)
        body = first.body()
        offsets = iter(range(len(body), first.total, self._size))
        while True:
            for offset in itertools.islice(offsets, self._most - len(started)):
                started.append(connection.start(url, offset, self._size))
            yield body
            if not started:
                return
            part = connection.finish(started.popleft(), url)
            if (part.validator, part.total) != (first.validator, first.total):
                raise OSError(f"{describe_location(url)}: it has changed while it was read")
            body = part.body()


def _local_chunks(path: str) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(PART_BYTES):
            yield chunk


def _inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same chunks, unless they are gzip's."""
    inflater = None
    for number, chunk in enumerate(chunks):
        if number == 0 and chunk.startswith(b"\x1f\x8b\x08"):
            inflater = zlib.decompressobj(31)
        if inflater is None:
            yield chunk
            continue
        while chunk:
            if inflater.eof:
                if not (chunk := chunk.lstrip(b"\0")):  # Some writers pad to a block.
                    break
                inflater = zlib.decompressobj(31)
            yield inflater.decompress(chunk, PART_BYTES)
            chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if inflater is not None:
        yield inflater.flush()
        if not inflater.eof:
            raise zlib.error("it is truncated")


def _members(chunks: Iterable[bytes], name: str, max_bytes: int) -> Iterator[tuple[str, bytes]]:
    reader = _core.TarReader(max_bytes)
    try:
        for chunk in _inflated(chunks):
            for member in reader.members_in(chunk):
                if isinstance(member, str):
                    raise OSError(f"{name}: {member}")
                yield member
    except zlib.error as error:
        raise OSError(f"{name}: its gzip stream cannot be read: {error}") from None
    if (flaw := reader.flaw_at_end()) is not None:
        raise OSError(f"{name}: {flaw}")


def _samples(members: Iterable[tuple[str, bytes]], name: str) -> Iterator[RawSample]:
    """A sample comes only once it is known to be whole."""
    sample: RawSample = {}
    for path, contents in members:
        folder, slash, file = path.rpartition("/")
        stem, dot, ending = file.partition(".")
        top = path.partition("/")[0]
        if not stem or not dot or (top.startswith("__") and top.endswith("__")):
            continue
        if (key := folder + slash + stem) != sample.get("__key__"):
            if sample:
                yield sample
            sample = {"__key__": key, "__url__": name}
        if (ending := ending.lower()) in sample:
            raise OSError(f"{name}: it holds {path} twice")
        sample[ending] = contents
    if sample:
        yield sample


def read_shards(shards: Iterable[str], storage: Storage) -> Iterator[Iterator[RawSample]]:
    """The first part of each of the next few is fetched ahead."""
    waiting = iter(shards)
    opened: deque[Iterator[RawSample]] = deque()
    while True:
        for shard in itertools.islice(waiting, _MOST_SHARDS_AHEAD - len(opened)):
            chunks = _Parts(shard, storage) if is_url(shard) else _local_chunks(shard)
            name = describe_location(shard)
            opened.append(_samples(_members(chunks, name, storage.max_bytes), name))
        if not opened:
            return
        yield opened.popleft()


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
