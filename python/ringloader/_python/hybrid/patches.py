"""Puts stand-ins on torchvision's classes for as long as some thread is fetching a batch.

That reaches a transform wherever it sits, and leaves the user's objects as they are. On all other
threads, and for subclasses, a stand-in only calls what it stands in for.
"""

import os
import threading
from collections.abc import Callable

from torchvision import transforms as v1
from torchvision.datasets import CocoDetection, DatasetFolder
from torchvision.transforms import v2

from ringloader._compat.fallbacks import NotNative, tolerating
from ringloader._plan.guards import MISSING, Guards
from ringloader._plan.patch_detection import STAND_INS, require_attributes
from ringloader._runtime.this_thread import this_thread
from .mixing import MIXERS, mix

_NAMES = ("Compose", "Resize", "RandomResizedCrop", "ToTensor")
TRANSFORMS = frozenset(getattr(api, n) for api in (v1, v2) for n in _NAMES if hasattr(api, n))
_METHODS = [
    *((cls, "__call__") for cls in TRANSFORMS),
    *((cls, "__getitem__") for cls in (DatasetFolder, CocoDetection)),
    *((cls, "transform") for cls in MIXERS if hasattr(cls, "transform")),
]


class _Patch:
    def __init__(self, cls: type, name: str) -> None:
        self.cls, self.name = cls, name
        self.own = vars(cls).get(name, MISSING)
        inherited = (vars(base).get(name) for base in cls.__mro__)
        self.original = original = next(filter(None, inherited))
        count = 2 if name == "transform" else 1

        def stand_in(instance: object, *arguments: object, **keywords: object) -> object:
            hooks = this_thread.hooks
            if self.own is MISSING and type(instance) is not cls:  # A mixin may come next.
                return getattr(super(cls, instance), name)(*arguments, **keywords)
            if hooks is None or len(arguments) != count or keywords:
                return original(instance, *arguments, **keywords)
            if name == "__getitem__":
                return hooks.load(instance, arguments[0], original)
            if type(instance) is not cls:
                return original(instance, *arguments)
            if name == "transform":
                return mix(instance, arguments[0], arguments[1], original)
            return hooks.transform(instance, arguments[0], original)

        self.stand_in = stand_in
        STAND_INS[stand_in] = original

    def is_in_place(self, function: Callable[..., object]) -> bool:
        return getattr(self.cls, self.name) is function


class _Patches:
    def __init__(self) -> None:
        self._all: dict[tuple[type, str], _Patch] = {}
        self._applied: list[_Patch] = []
        self._users = 0
        self._lock = threading.Lock()

    def renew(self) -> None:
        """Finds the methods that are the library's own now."""
        with self._lock:
            for method in _METHODS if self._users == 0 else ():
                if method not in self._all:
                    with tolerating(NotNative):
                        require_attributes(Guards(), *method)
                        self._all[method] = _Patch(*method)

    def apply(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._applied = [p for p in self._all.values() if p.is_in_place(p.original)]
                for patch in self._applied:
                    setattr(patch.cls, patch.name, patch.stand_in)

    def remove(self) -> None:
        with self._lock:
            self._users -= 1
            for patch in self._applied if self._users == 0 else ():
                if not patch.is_in_place(patch.stand_in):
                    continue  # The user's code has put its own there meanwhile.
                if patch.own is MISSING:
                    delattr(patch.cls, patch.name)
                else:
                    setattr(patch.cls, patch.name, patch.own)

    def after_fork(self) -> None:
        self._lock = threading.Lock()


patches = _Patches()
os.register_at_fork(after_in_child=patches.after_fork)
