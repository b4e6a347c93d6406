"""What a thread has while it makes deferred images."""

import os
import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from ringloader import _core
from ringloader._compat.pillow import CORE_KEY
from ringloader._compat.tensors import ELEMENT_TYPES, from_capsule
from ringloader._runtime.hooks import Place
from .read_ahead import ReadAhead

_MOST_BYTES_HELD = 64 << 20
MOST_TENSORS = 4096
UNPARSED = "_ringloader"  # Under which an image that has no `info` yet holds its file.


class Workspace:
    def __init__(self, ring: _core.Ring, cache: _core.ImageCache | None, owner: object) -> None:
        self._ring, self.cache, self.owner = ring, cache, owner
        self.place: Place | None = None
        self.tally: Counter[str] = Counter()
        self.deferred: list[weakref.ref[Any]] = []  # Images that have been given a deferred core.
        self.plans: object = None  # Of Composes, which need torchvision.
        self.read_ahead: ReadAhead | None = None
        self.reading = 0.0  # Seconds.
        self._bytes_held = 0

    def note_path(self, path: object) -> None:
        if self.read_ahead is not None and isinstance(path, str | bytes) and path:
            self.read_ahead.paths.append(path)

    def is_unused(self) -> bool:
        return not (self.tally or self.deferred or self.read_ahead or self._bytes_held)

    def has_room(self) -> bool:
        """For another tensor in the ring. A dataset may keep all, and each takes a mapping."""
        return self._ring.leased < MOST_TENSORS

    def new_tensor(self, kernel: str, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """Dense and uninitialised, for that kernel's result."""
        if self.place is None:
            return self._tensor_in_ring(shape, dtype)
        return self.place(kernel, shape, dtype, self._tensor_in_ring)

    def _tensor_in_ring(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return from_capsule(_core.new_tensor(shape, ELEMENT_TYPES[dtype], self._ring))

    def hold(self, count: int) -> None:
        """Call before that many bytes of a file or of pixels become the input of a step.

        A small deferred image keeps them alive, where Pillow's would not.
        """
        self._bytes_held += count
        if self._bytes_held > _MOST_BYTES_HELD:
            self.settle()

    def settle(self) -> None:
        """Makes ordinary images of the deferred ones that are still alive."""
        self._bytes_held = 0
        while self.deferred:
            attributes = getattr(image := self.deferred.pop()(), "__dict__", {})
            if UNPARSED in attributes:
                attributes["info"] = image.info  # type: ignore[union-attr]
                attributes.pop(UNPARSED, None)
            if render := getattr(type(core := attributes.get(CORE_KEY)), "rendered", None):
                attributes[CORE_KEY] = render(core, None)


class _Thread(threading.local):
    workspace: Workspace | None = None  # Without one, all that is patched behaves as before.


here = _Thread()
os.register_at_fork(after_in_child=lambda: setattr(here, "workspace", None))
