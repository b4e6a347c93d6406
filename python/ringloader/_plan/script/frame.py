"""Follows all ways through one function's bytecode, and not only that of the known values.

A way that waits on a condition is set aside at the place that it jumps to. The earliest place comes
next, and ways that meet there are merged: a name whose values differ gets a new variable, which
each way sets as it arrives.
"""

import inspect
import math
from dataclasses import dataclass
from types import FunctionType

from ringloader._compat.fallbacks import NotNative, Reason, Unproved, tolerating
from ringloader._core import Action
from ringloader._plan.guards import MISSING
from ringloader._plan.tracer import interpreter
from ringloader._plan.tracer.symbols import Cell, Inner, Iteration, Value, is_immutable
from . import models
from .builder import Generator, Lazy
from .listing import JUMPS, Listing
from .rules import Rules
from .steps import Edge, Gives, Label, Step, Variable
from .values import ValueFrame

Names = dict[str | Cell, Value]


class NeverReturns(Exception):
    """Each way through a function ends in a `raise`."""


@dataclass
class _Way:
    stack: list[Value]
    names: Names
    edge: Edge


@dataclass
class _Loop:
    label: Label
    carried: dict[str | Cell, Variable]


class ScriptFrame(ValueFrame):
    def __init__(self, tracer: Rules, function: FunctionType | Inner, label: str) -> None:
        super().__init__(tracer, function, label)
        self._listing = Listing(self._code)
        name = self._code.co_filename
        self._is_users = "-packages" not in name and name != models.__file__
        self._waiting: dict[float, tuple[int, list[_Way]]] = {}  # By rank, with their place.
        self._loops: dict[int, _Loop] = {}
        self._forks, self._forks_at = 0, dict[int, int]()

    def run(self, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        is_own = self._code.co_varnames[:1] == (".0",) or self._code.co_filename == models.__file__
        if not is_own and {Iteration, Generator} & {*map(type, (*arguments, *keywords.values()))}:
            raise Unproved("hands on an iterator")
        if self._code.co_name != "<genexpr>":
            outer = self._tracer.is_in_users_code
            self._tracer.is_in_users_code |= self._is_users
            try:
                return super().run(arguments, keywords)
            except NotNative as refusal:
                if type(refusal) is NotNative and self._is_users and not refusal.reason().line:
                    refusal.args = (Reason(str(refusal), self._text()),)
                raise
            finally:
                self._tracer.is_in_users_code = outer

        arguments = [*map(self._tracer.iterate, arguments)]  # Not each Python has done that.

        def as_list() -> Variable:
            self._yielded = self._tracer.pack(Action.list, ())
            interpreter.Frame.run(self, arguments, keywords)
            return self._yielded

        return Generator(as_list, tuple(cell.value for cell in self._cells))

    def _refusal(self, gap: Unproved) -> NotNative:
        """It names the user's own line, if there is one."""
        if self._code.co_filename == models.__file__:
            return gap
        is_called = not self._is_users and self._tracer.is_in_users_code
        return Unproved(f"calls {self._label}") if is_called else super()._refusal(gap)

    def _require_usual(self) -> None:
        is_unusual = self._code.co_flags & (inspect.CO_VARKEYWORDS | interpreter.GENERATORS)
        if is_unusual and self._yielded is None:
            raise Unproved("takes ** arguments, or is a generator")
        self._tracer.has_try |= self._listing.has_try

    # The ways

    def _follow(self) -> object:
        at: int | None = 0
        while True:
            while at is not None:
                try:
                    at = self._advance(at)
                except NeverReturns:
                    at = None
            if not self._waiting:
                raise NeverReturns
            at, ways = self._waiting.pop(rank := min(self._waiting))
            self._merge(ways)
            if rank == math.inf:
                return self._stack.pop()
            if rank != at:
                at = self._repeat(at)

    def _advance(self, at: int) -> int | None:
        """Takes one instruction, and returns the next place. None if this way has to wait."""
        instruction, tracer = self._listing.instructions[at], self._tracer
        name, self._offset = instruction.opname, instruction.offset
        self._forks_at.setdefault(at, self._forks)
        if self._is_users:
            tracer.place = (
                f'File "{self._code.co_filename}", line {self._listing.lines.get(self._offset)}'
            )
        if name in ("RETURN_VALUE", "RETURN_CONST"):
            self._stack = [self._stack.pop() if name == "RETURN_VALUE" else instruction.argval]
            self._set_aside(Step(Action.jump), math.inf, at)
            return None
        if name == "RAISE_VARARGS" and instruction.arg == 1:
            tracer.helper(models.throw, self._stack.pop())
            return None
        if name == "FOR_ITER":
            return self._next_round(at, self._listing.places[instruction.argval])
        if "JUMP" in name:
            return self._jump(at, name, self._listing.places[instruction.argval])
        is_done = self._build_value(instruction, at) or self._move(instruction)
        if not (is_done or self._enclose(instruction)):
            self._stack.append(self._compute(instruction))
        if self._stack:
            self._stack[-1] = tracer.known(self._stack[-1])
        return self._go(at, at + 1)

    def _rank(self, at: int, target: int) -> float:
        """A way back waits until all others have come to the end of the loop, inner loops first."""
        ends = self._listing.loop_ends
        return (
            target
            if target > at
            else ends[target] + 1 - (target + 1) / (2 * len(self._listing.places))
        )

    def _go(self, at: int, target: int) -> int | None:
        rank = self._rank(at, target)
        if target > at and rank < min(self._waiting, default=math.inf):
            return target
        self._set_aside(Step(Action.jump), rank, target)
        return None

    def _names(self) -> Names:
        cells = (
            it for it in self._variables.values() if type(it) is Cell and it not in self._cells
        )
        return {**self._variables, **{cell: cell.value for cell in cells}}  # type: ignore[dict-item]

    def _set_names(self, names: Names) -> None:
        self._variables = {name: value for name, value in names.items() if type(name) is str}
        for cell, value in names.items():
            if type(cell) is Cell:
                cell.value = value

    def _set_aside(self, jump: Step, rank: float, target: int) -> None:
        jump.edge = Edge()
        self._tracer.add(jump)
        way = _Way([*self._stack], self._names(), jump.edge)
        self._waiting.setdefault(rank, (target, []))[1].append(way)

    def _merge(self, ways: list[_Way]) -> None:
        def merged(values: list[Value]) -> Value:
            first = values[0]
            if all(_are_same(first, value) for value in values):
                return first
            if all(type(value) is tuple and len(value) == len(first) for value in values):
                return tuple(merged([*column]) for column in zip(*values, strict=True))
            variable = Variable()
            for way, value in zip(ways, values, strict=True):
                with self._tracer.adding_to(way.edge.steps):
                    self._move_to(variable, value)
            return variable

        names: Names = dict.fromkeys(ways[0].names, MISSING)
        for name in names:
            values = [way.names.get(name, MISSING) for way in ways]
            with tolerating(NotNative):  # To read it is then refused.
                names[name] = MISSING if any(v is MISSING for v in values) else merged(values)
        self._stack = [merged([*column]) for column in zip(*(w.stack for w in ways), strict=True)]
        self._set_names(names)
        self._tracer.lines.append(label := Label())
        for way in ways:
            way.edge.label = label

    def _move_to(self, variable: Variable, value: Value) -> Variable:
        return self._tracer.add(Step(Action.move, [self._tracer.variable(value)], variable))

    def _jump(self, at: int, name: str, target: int) -> int | None:
        if name in JUMPS:
            return self._go(at, target)
        value, keeps = self._stack.pop(), name.endswith("OR_POP")
        if name.endswith("NONE"):
            test, jumps_if = self._tracer.identical(value, None), not name.endswith("NOT_NONE")
        elif "IF_TRUE" in name or "IF_FALSE" in name:
            test, jumps_if = self._tracer.truth(value), "IF_TRUE" in name
        else:
            raise Unproved(interpreter.complaint(name))
        ways = {jumps_if: (target, [value] * keeps), not jumps_if: (at + 1, [])}
        if type(test) is Variable:
            self._forks += 1
            (place, kept), stack = ways[False], self._stack
            self._stack = stack + kept
            self._set_aside(Step(Action.branch, [test]), self._rank(at, place), place)
            self._stack, test = stack, True
        self._stack += ways[test][1]
        return self._go(at, ways[test][0])

    # Loops

    def _next_round(self, at: int, end: int) -> int | None:
        iterator = self._stack[-1]
        has_end = self._listing.instructions[end].opname == "END_FOR"
        after = [*self._stack, MISSING] if has_end else self._stack[:-1]
        if type(iterator) is Lazy:
            self._open_loop(at)
            self._forks += 1
            step, inside = Step(Action.next, [iterator.iterator], gives=Gives.PART), self._stack
            self._stack = after
            self._set_aside(step, end, end)
            self._stack = [*inside, step.result]
            return at + 1
        self._loops.pop(at, None)
        if type(iterator) is not Iteration:
            raise Unproved("has a loop over something that is not known")
        item = next(iterator.items, MISSING)
        self._stack = after if item is MISSING else [*self._stack, self._tracer.known(item)]
        return self._go(at, end if item is MISSING else at + 1)

    def _open_loop(self, head: int) -> None:
        """Each name that the loop sets gets one variable for all of its rounds."""
        names, carried = self._names(), dict[str | Cell, Variable]()
        for name in self._listing.stored_in_loop(head):
            key: Value = cell if type(cell := names.get(name)) is Cell else name
            value, names[key] = names.get(key, MISSING), MISSING
            with tolerating(NotNative):
                if value is not MISSING:
                    names[key] = carried[key] = self._move_to(Variable(), value)
        self._set_names(names)
        self._loops[head] = _Loop(Label(), carried)
        self._tracer.lines.append(self._loops[head].label)

    def _repeat(self, head: int) -> int | None:
        self._tracer.count_jump()
        if (loop := self._loops.pop(head, None)) is None:
            is_while = self._listing.instructions[head].opname != "FOR_ITER"
            if is_while and self._forks_at.pop(head) != self._forks:
                self._open_loop(head)
            return head
        names = self._names()
        values = {
            own: self._tracer.variable(names.get(key, MISSING)) for key, own in loop.carried.items()
        }
        for own, value in values.items():
            if value in values and value is not own:  # As after `a, b = b, a`.
                values[own] = self._move_to(Variable(), value)
        for own, value in values.items():
            self._move_to(own, value)
        self._tracer.add(Step(Action.jump, edge=Edge([], loop.label)))
        return None


def _are_same(one: Value, other: Value) -> bool:
    is_alike = type(one) is type(other) and type(one) in (int, str) and is_immutable(one)
    return one is other or (is_alike and one == other)
