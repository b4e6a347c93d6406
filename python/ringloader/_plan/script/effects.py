"""Finds out whether a script may write to the dataset's own lists or arrays.

Each variable gets marks for what it may be, and for what it may hold at any depth. Where in the
script it has them is not told apart, so the answer errs on the side of a write.
"""

from collections import defaultdict
from typing import NamedTuple

from ringloader._core import Action, Passing
from ringloader._plan.program.arrays import ArraySource
from ringloader._plan.program.sources import Source
from .steps import Gives, Step, Variable


class Borrowed(NamedTuple):
    source: Source
    is_array: bool  # Otherwise a list or a dict.


_BUILT = "a container of the script's"
_NATIVE = "what may be or hold a view"
Marks = set[object]


def _arrays(marks: Marks) -> Marks:
    return {mark for mark in marks if isinstance(mark, Borrowed) and mark.is_array}


def _borrowed(marks: Marks) -> set[Borrowed]:
    return {mark for mark in marks if isinstance(mark, Borrowed)}


class Effects:
    def __init__(self, steps: list[Step], sources: dict[Source, Variable]) -> None:
        self._own: dict[Variable, Marks] = defaultdict(set)
        self._held: dict[Variable, Marks] = defaultdict(set)
        self._stored: Marks = set()  # In some container of the script's, by any of its names.
        for source, variable in sources.items():
            if isinstance(source, ArraySource):
                self._own[variable] = {Borrowed(source, True)}
            else:
                self._own[variable] = {Borrowed(source, False), Borrowed(source, True)}
                self._held[variable] = set(self._own[variable])
        while sum(map(self._spread, steps)):
            pass
        self.written: set[Borrowed] = set()
        self._handed_over: set[Variable] = set()
        for step in steps:
            self._settle(step)
        is_changed = any(
            step.written and _BUILT in self._own[step.written] and step.action is Action.call
            for step in steps
        )
        self.may_leak = is_changed and any(_BUILT in self._own[each] for each in self._handed_over)
        """Whether it may put a container of its own into the dataset, and then a view into that."""

    def _spread(self, step: Step) -> bool:
        own, held = self._own[step.result], self._held[step.result]
        before = len(own), len(held), len(self._stored)
        given: Marks = set().union(*(self._own[each] for each in step.arguments))
        inside: Marks = set().union(*(self._held[each] for each in step.arguments))
        if step.gives is Gives.PART:
            given, inside = self._own[step.arguments[0]], self._held[step.arguments[0]]
        if step.written is not None or step.action is Action.append:
            for each in (each for each in step.arguments if each is not step.written):
                self._stored |= _borrowed(self._own[each] | self._held[each])
        extracted = inside | ({_BUILT, *self._stored} if _BUILT in given else set())
        marks: dict[Gives, tuple[Marks, Marks]] = {
            Gives.NOTHING: (set(), set()),
            Gives.CONTENTS: ({_BUILT}, inside),
            Gives.ITEMS: ({_BUILT}, inside | _arrays(given)),
            Gives.PACKED: ({_BUILT}, inside | _borrowed(given)),
            Gives.VIEW: (_arrays(given) | (given & {_BUILT}), inside),
            Gives.PART: (_arrays(given) | extracted | (given & {_NATIVE}), inside),
            Gives.ANYTHING: (given | extracted, inside | _borrowed(given)),
        }
        new_own, new_held = (given, inside) if step.action is Action.move else marks[step.gives]
        own |= new_own
        held |= new_held
        if step.action is not Action.move and step.gives is not Gives.PART:
            own.add(_NATIVE)
        return before != (len(own), len(held), len(self._stored))

    def _settle(self, step: Step) -> None:
        plain = (_NATIVE not in self._own[each] for each in step.arguments[:64])
        step.without_views = sum(is_plain << at for at, is_plain in enumerate(plain))
        if step.written is not None and (written := _borrowed(self._own[step.written])):
            self.written |= written
            if not all(mark.is_array for mark in written):  # No view may get into the dataset.
                self._handed_over.update(step.arguments[1:])
                step.passing, step.operation = Passing.real, ""
                step.converts_all = step.gives is Gives.NOTHING
