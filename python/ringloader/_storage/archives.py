"""Streams the samples of one WebDataset shard as undecoded bytes."""

import itertools
import posixpath
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from ringloader import _core
from ringloader._runtime.errors import describe_location
from .compression import compression_of, decompressed
from .connection import is_url
from .endings import signs_of_a_sample
from .storage import Storage

RawSample = dict[str, Any]  # Members by their endings, and `__key__` and `__url__`.
PART_BYTES = 2 << 20
_MOST_PARTS = 16
_LONGEST_CHAIN_OF_LINKS = 8


class _Parts:
    """A remote file from `offset` on, as ranges. The first starts at once, then several."""

    has_ranges = True

    def __init__(self, url: str, storage: Storage, offset: int) -> None:
        self._url, self._connection = url, storage._connection_for(url)
        self._size = min(PART_BYTES, storage.max_bytes)
        self._most = min(_MOST_PARTS, max(storage.buffer_bytes // self._size, 1))
        self._unwanted = offset % self._size  # The disk cache knows only whole parts.
        self._start = offset - self._unwanted
        self._started = deque([self._connection.start(url, self._start, self._size)])

    def __iter__(self) -> Iterator[bytes]:
        connection, url, started = self._connection, self._url, self._started
        part = first = connection.finish(started.popleft(), url)
        body = first.body()
        self.has_ranges = len(body) < first.total
        offsets = iter(range(self._start + len(body), first.total, self._size))
        body = body[self._unwanted :]
        while True:
            for offset in itertools.islice(offsets, self._most - len(started)):
                started.append(connection.start(url, offset, self._size, like=part))
            yield body
            if not started:
                return
            part = connection.finish(started.popleft(), url)
            if (part.validator, part.total) != (first.validator, first.total):
                raise OSError(f"{describe_location(url)}: it has changed while it was read")
            body = part.body()


class _File:
    has_ranges = True

    def __init__(self, path: str, offset: int) -> None:
        self._path, self._offset = path, offset

    def __iter__(self) -> Iterator[bytes]:
        with open(self._path, "rb", buffering=0) as file:
            self.has_ranges = file.seekable()
            if self._offset:
                file.seek(self._offset)
            while chunk := file.read(PART_BYTES):
                yield chunk


class _Member(NamedTuple):
    path: str
    contents: bytes | None  # None for a link.
    target: str  # Of a link, from the archive's top.
    offset: int | None  # Where to begin to get it again. None if that cannot be done.


class Shard:
    """It begins to fetch when it is made. `offset` is 0, or one that came with a sample."""

    def __init__(self, location: str, storage: Storage, offset: int = 0) -> None:
        self._location, self._storage, self._offset = location, storage, offset
        self.name = describe_location(location)
        is_remote = is_url(location)
        self._source = _Parts(location, storage, offset) if is_remote else _File(location, offset)
        self._linked: dict[str, bytes] | None = None

    def _members(self) -> Iterator[_Member]:
        source = iter(self._source)
        first = next(source, b"")
        chunks: Iterator[bytes] = itertools.chain([first], source)
        if compression := None if self._offset else compression_of(first):
            chunks = decompressed(chunks, compression, self.name)
        can_seek = self._source.has_ranges and not compression
        reader = _core.TarReader(self._storage.max_bytes, self._offset)
        for chunk in chunks:
            for member in reader.members_in(chunk):
                if isinstance(member, str):
                    raise OSError(f"{self.name}: {member}")
                path, contents, target, offset = member
                yield _Member(path, contents, target, offset if can_seek else None)
        if (flaw := reader.flaw_at_end()) is not None:
            raise OSError(f"{self.name}: {flaw}")

    def _members_anew(self) -> Iterator[_Member]:
        return Shard(self._location, self._storage)._members()

    def _read_links(self) -> dict[str, bytes]:
        """A link may lead ahead or back, so this takes two more passes."""
        normal = posixpath.normpath
        links = {normal(m.path): normal(m.target) for m in self._members_anew() if m.target}
        for _ in range(_LONGEST_CHAIN_OF_LINKS):
            links = {path: links.get(target, target) for path, target in links.items()}
        wanted, found, room = set(links.values()), {}, self._storage.max_bytes
        for member in self._members_anew():
            if member.contents is not None and normal(member.path) in wanted:
                found[normal(member.path)] = member.contents
                if (room := room - len(member.contents)) < 0:
                    raise OSError(
                        f"{self.name}: with {member.path}, the members that its links lead to are "
                        f"over the limit, max_bytes={self._storage.max_bytes}"
                    )
        return {path: found[target] for path, target in links.items() if target in found}

    def _follow(self, link: _Member) -> bytes:
        if self._linked is None:
            self._linked = self._read_links()
        if (contents := self._linked.get(posixpath.normpath(link.path))) is None:
            raise OSError(
                f"{self.name}: {link.path} is a link to {link.target}, which is no file in the "
                "shard. Make it with `tar --dereference`."
            )
        return contents

    def samples(self, endings: Collection[str] | None) -> Iterator[tuple[int | None, RawSample]]:
        """Each with its offset, once it is known to be whole. Other `endings` are passed over."""
        sample: RawSample = {}
        offset, strays = None, dict[str, None]()
        taken = None if endings is None else signs_of_a_sample(endings)
        for member in self._members():
            folder, slash, file = member.path.rpartition("/")
            stem, dot, ending = file.partition(".")
            top, ending = member.path.partition("/")[0], ending.lower()
            if not stem or not dot or (top.startswith("__") and top.endswith("__")):
                continue
            if taken is not None and ending not in taken:
                strays.update({ending: None} if len(strays) < 8 else {})
                continue
            if (key := folder + slash + stem) != sample.get("__key__"):
                if sample:
                    yield offset, sample
                offset, sample = member.offset, {"__key__": key, "__url__": self.name}
            if ending in sample:
                raise OSError(f"{self.name}: it holds {member.path} twice")
            sample[ending] = self._follow(member) if member.contents is None else member.contents
        if sample:
            yield offset, sample
        elif strays:
            raise ValueError(f"{self.name}: it has {_any_of(endings)}, only {', '.join(strays)}")


def _any_of(endings: Iterable[str] | None) -> str:
    return f"no member that ends in {' or '.join(endings or ())}"
