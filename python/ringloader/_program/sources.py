"""The bulk data that a program reads, which is too large to be among a plan's facts.

Without workers stock reads it live, and so do we. Stock's workers see it as it was when they
started, so with workers we read a snapshot of as much as fits in `SNAPSHOT_BYTES`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, TypeVar

import torch

from .. import _core

SNAPSHOT_BYTES = 16 << 20

S = TypeVar("S", bound="Source")


@dataclass
class Held:
    value: Any


@dataclass
class Data:
    """The sources of a plan, as one iterator sees them."""

    held: dict["Source", Any] = field(default_factory=dict)
    """Each has a `.value`."""
    is_snapshot: bool = False
    stays_in_place: bool = True
    """Whether threads may read it while the user's code runs. A tensor's memory can move."""
    uncopied: list[str] = field(default_factory=list)
    """The sources that are read live, though stock's workers would not see them change."""
    watched: list[torch.Tensor] = field(default_factory=list)
    """The tensors among those."""
    versions: list[int] = field(default_factory=list)
    direct_arrays: tuple[Any, ...] | None = None
    """A cache of the collation's."""

    def resolve(self, argument: Any) -> Any:
        return self.held[argument].value if isinstance(argument, Source) else argument

    def watch(self, tensor: torch.Tensor) -> None:
        if not tensor.is_inference():  # Those have no version.
            self.watched.append(tensor)

    def _current_versions(self) -> list[int]:
        return list(map(attrgetter("_version"), self.watched))

    def watched_from_now(self) -> "Data":
        return replace(self, versions=self._current_versions()) if self.watched else self

    def has_changed(self) -> bool:
        return self._current_versions() != self.versions

    def equals_sources(self, gatherer: _core.Gatherer) -> bool:
        """For a snapshot, as far as it was copied."""
        return all(source.equals(held, gatherer) for source, held in self.held.items())


class Source:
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

    def snapshot(self, data: Data, copy: bool, forked: bool) -> Any:
        """Call `measure` first. Workers that are not `forked` share tensors with this process."""
        raise NotImplementedError

    def equals(self, held: Any, gatherer: _core.Gatherer) -> bool:
        """Whether the snapshot could serve for another epoch. False where that is unknown."""
        raise NotImplementedError


class Sources:
    def __init__(self) -> None:
        self._all: dict[object, Source] = {}
        self._live: Data | None = None
        self._kept: dict[bool, Data] = {}

    def add(self, key: object, make: Callable[[], S]) -> S:
        if key not in self._all:
            self._all[key] = make()
        return self._all[key]  # type: ignore[return-value]

    def check(self) -> None:
        for source in self._all.values():
            source.check()

    def live(self) -> Data:
        if self._live is None:
            self._live = Data({source: source.live() for source in self._all.values()})
        return self._live

    def snapshot(self, forked: bool, gatherer: _core.Gatherer) -> Data:
        """Raises NotNative as `check` does."""
        data = self._kept.get(forked)
        if data is not None and data.equals_sources(gatherer):
            return data.watched_from_now()
        sizes = {source: source.measure(forked) for source in self._all.values()}
        data, room = Data(is_snapshot=True), SNAPSHOT_BYTES
        for source in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[source]
            data.held[source] = source.snapshot(data, room >= 0, forked)
        self._kept = {forked: data}
        return data.watched_from_now()
