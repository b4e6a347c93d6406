"""Puts stand-ins into other libraries, for as long as some thread is fetching a batch.

That reaches a call wherever it sits, and leaves the user's objects as they are. On all other
threads a stand-in only calls what it stands in for.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

from ringloader._plan.guards import MISSING
from ringloader._plan.patch_detection import STAND_INS


def standing_in(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """For a `Patch`. The `function` gets the original before its other arguments."""

    @functools.cache
    def make(original: Any) -> Any:
        def stand_in(*arguments: object, **keywords: object) -> object:
            return function(original, *arguments, **keywords)

        functools.update_wrapper(stand_in, original, updated=())
        stand_in.__prepare_scriptable__ = lambda: original  # type: ignore[attr-defined]
        if hasattr(original, "default"):  # An operation of torch's.
            stand_in.default = original.default  # type: ignore[attr-defined]
        STAND_INS[stand_in] = original
        return stand_in

    return make


class Patch:
    def __init__(
        self, owner: Any, name: Any, make: Callable[[Any], object], lasts: bool = False
    ) -> None:
        """The `owner` is a class, a module or a dict. One that `lasts` is never taken out."""
        self._owner, self._name, self._is_dict = owner, name, isinstance(owner, dict)
        self._names = owner if self._is_dict else vars(owner)
        self.original = self._names.get(name, MISSING)
        self.stand_in, self._lasts = make(self.original), lasts

    def is_free(self) -> bool:
        """False if the user's code has put its own there."""
        return (
            now := self._names.get(self._name, MISSING)
        ) is self.original or now is self.stand_in

    def put_in(self) -> None:
        self._put(self.stand_in)

    def take_out(self) -> None:
        if not self._lasts and self._names.get(self._name) is self.stand_in:
            self._put(self.original)

    def _put(self, value: object) -> None:
        if value is MISSING:
            (dict.pop if self._is_dict else delattr)(self._owner, self._name)
        else:
            (dict.__setitem__ if self._is_dict else setattr)(self._owner, self._name, value)


class Patches:
    def __init__(self) -> None:
        self._groups: list[list[Patch]] = []
        self._applied: list[Patch] = []
        self._users: set[object] = set()
        self._is_complete = False
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        """The threads that were fetching have stayed behind."""
        self._lock, self._users = threading.RLock(), set()
        self.remove(None)

    def renew(self, find: Callable[[], Iterable[list[Patch]] | None]) -> None:
        """Unless some are in place. `find` gives groups, of which all need the first, or None."""
        with self._lock:
            if not self._users and not self._applied and (groups := find()) is not None:
                self._groups = list(groups)

    def apply(self, user: object, groups: list[list[Patch]] | None = None) -> bool:
        """Whether the first group is in place. Call `remove` afterwards, whatever happens."""
        with self._lock:
            self._users.add(user)
            if len(self._users) == 1 or not self._is_complete:
                self._is_complete = False
                self._put_in(groups or self._groups)
            return self._is_complete

    def _put_in(self, groups: list[list[Patch]]) -> None:
        if groups and all(map(Patch.is_free, groups[0])):
            for group in groups:
                for patch in group if all(map(Patch.is_free, group)) else ():
                    self._applied.append(patch)
                    patch.put_in()
            self._is_complete = True

    def remove(self, user: object) -> None:
        with self._lock:
            self._users.discard(user)
            while self._applied and not self._users:
                self._applied[-1].take_out()
                self._applied.pop()


patches = Patches()
