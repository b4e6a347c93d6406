"""The bulk data that a program reads, which is too large for guards to watch.

Without workers stock reads it live, and so do we. Stock's workers see it as it was when they
started, so with workers we read a snapshot. Small arrays are copied for that. The others are
frozen: a forked process holds them, which takes longer to start but no memory.
"""

import bisect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from ringloader import _core
from ringloader._compat.fallbacks import refusing, tolerating
from ringloader._compat.tensors import lend
from .values import Layout, address_of, strides_of

MOST_COPIED_BYTES = 16 << 20
"""To compare more with its copy at each epoch would take longer than a fork."""
_MOST_TIMES_FOR_IMAGES = 16
_TIMES_FOR_A_WORKER = 3  # Each of stock's workers takes more memory than so many times that.


def room_for_copies(has_images: bool, workers: int) -> int:
    """Frozen images are copied at each epoch before they are transformed, so more is worth it."""
    times = min(_TIMES_FOR_A_WORKER * workers, _MOST_TIMES_FOR_IMAGES) if has_images else 1
    return times * MOST_COPIED_BYTES


S = TypeVar("S", bound="Source")


@dataclass
class Held:
    value: Any


@dataclass
class SourceData:
    """The sources of a plan, as one iterator sees them."""

    held: dict["Source", Any] = field(default_factory=dict)  # Each has a `.value`.
    is_snapshot: bool = False
    stays_in_place: bool = True
    """Whether threads may read it while the user's code runs. A tensor's memory can move."""
    frozen: dict["Source", tuple[int, int] | None] = field(default_factory=dict)
    """Each has an address and a size, unless it is in many pieces."""
    snapshot_gatherer: _core.Gatherer | None = None  # Of the process that holds those.
    to_share: list[torch.Tensor] = field(default_factory=list)
    """Tensors that pickling would part from the NumPy arrays whose memory they have."""
    direct_arrays: dict[object, tuple[Any, ...]] = field(default_factory=dict)  # By collation.
    detacher: Any = None  # A cache of a script's.
    packed: dict[object, _core.Array | int | None] = field(default_factory=dict)
    """By field. Until it is packed, how many samples have been made. None if it cannot be."""

    def resolve(self, argument: Any) -> Any:
        return self.held[argument].value if isinstance(argument, Source) else argument

    def share_as_pickled(self, tensor: torch.Tensor) -> None:
        if not tensor.untyped_storage().resizable():
            self.to_share.append(tensor)

    def equals_sources(self, gatherer: _core.Gatherer) -> bool:
        """For a snapshot, as far as it was copied."""
        for source, held in self.held.items():  # noqa: SIM110, since `all` is slower.
            if not source.equals(held, gatherer):
                return False
        return True


class Source:
    is_used_whole = False  # If so it is small, and never frozen.

    def __init__(self, label: str) -> None:
        self.label = label

    def live(self) -> Any:
        """Something with a `.value`."""
        raise NotImplementedError

    def check(self) -> None:
        """Raises NotNative if it holds what a program cannot handle."""

    def measure(self, forked: bool) -> int:
        """Checks it, and returns the bytes that a copy would take."""
        raise NotImplementedError

    def snapshot(self, data: SourceData, copy: bool, forked: bool) -> object:
        """Call `measure` first. Without `copy`, it freezes. Raises NotNative if it cannot."""
        raise NotImplementedError

    def equals(self, held: Any, gatherer: _core.Gatherer) -> bool:
        """Whether the snapshot could serve for another epoch. False where that is unknown."""
        raise NotImplementedError


class Sources:
    def __init__(self) -> None:
        self._all: dict[object, Source] = {}
        self._live: SourceData | None = None
        self._kept: dict[bool, SourceData] = {}
        self._process: dict[_core.Gatherer, _core.KeptSnapshot] = {}

    def add(self, key: object, make: Callable[[], S]) -> S:
        if key not in self._all:
            self._all[key] = make()
        return self._all[key]  # type: ignore[return-value]

    def check(self) -> None:
        for source in self._all.values():
            source.check()

    def live(self) -> SourceData:
        if self._live is None:
            self._live = SourceData({source: source.live() for source in self._all.values()})
        return self._live

    def snapshot(self, forked: bool, room: int, gatherer: _core.Gatherer) -> SourceData:
        """Raises NotNative. It has no effect yet, and is of use only after `begin`."""
        data = self._kept.get(forked)
        if data is not None and data.equals_sources(gatherer):
            return data
        self._kept = {}
        sizes = {source: source.measure(forked) for source in self._all.values()}
        data = SourceData(is_snapshot=True)
        for source in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[source]
            # Each worker that is not forked has a copy, and its user may have reason not to fork.
            copy = room >= 0 or source.is_used_whole or not forked
            data.held[source] = source.snapshot(data, copy, forked)
        self._kept = {forked: data}
        return data

    def begin(self, data: SourceData, gatherer: _core.Gatherer, timeout: float) -> SourceData:
        """The snapshot, for one iterator. Raises NotNative if no process can be started."""
        while data.to_share:
            data.to_share.pop().share_memory_()
        if not data.frozen:
            return data
        extents = list(filter(None, data.frozen.values()))
        earlier = self._process.get(gatherer) if len(extents) == len(data.frozen) else None
        with refusing("no process can hold the dataset: {error}"):
            snapshot_gatherer = gatherer.with_snapshot(earlier, extents, timeout)
        self._process = {gatherer: _core.KeptSnapshot(snapshot_gatherer)}
        (own := SourceData(**vars(data))).snapshot_gatherer = snapshot_gatherer
        return own


class SharedMemory:
    """As it is now. Only the kernel knows of memory that neither torch nor NumPy has mapped."""

    def __init__(self, forked: bool) -> None:
        self._forked = forked
        self._bounds: list[int] = []
        self._mappings: dict[tuple[int, int], _core.SecondMapping] = {}
        with tolerating(OSError), open("/proc/self/maps", "rb") as maps:
            for line in maps:
                addresses, _, rest = line.partition(b" ")
                # A batch becomes private at a fork.
                if rest[3:4] == b"s" and b"memfd:ringloader" not in rest:
                    self._bounds += (int(address, 16) for address in addresses.split(b"-"))

    def holds(self, array: object) -> bool:
        if not self._forked:  # Pickling moves tensors to shared memory, and copies arrays.
            return type(array) is torch.Tensor
        return bool(self._bounds) and bisect.bisect_right(self._bounds, address_of(array)) % 2 == 1

    def mapped_again(self, array: Any) -> object:
        """As a forked worker has it: the trainer may close its own mapping. None if that fails."""
        layout, address = Layout.of(array.shape, strides_of(array)), address_of(array)
        lowest, size = address - layout.offset, layout.extent_size(array.itemsize)
        at = bisect.bisect_right(self._bounds, lowest)
        begin, end = self._bounds[at - 1], max(self._bounds[at], lowest + size)
        with tolerating(OSError):
            if (mapping := self._mappings.get((begin, end))) is None:
                mapping = self._mappings[begin, end] = _core.SecondMapping(begin, end - begin)
            return layout.twin(lend(mapping.address + lowest - begin, size, mapping), array.dtype)
        return None
