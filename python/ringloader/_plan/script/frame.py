"""Follows all ways through one function's bytecode, and not only that of the known values.

A way that waits on a condition is set aside at the place that it jumps to. The earliest place comes
next, and ways that meet there are merged: a name whose values differ gets a new variable, which
each way sets as it arrives.
"""

import dis
import functools
import inspect
import itertools
import math
import operator
import sys
from collections import defaultdict
from dataclasses import dataclass
from types import CodeType, FunctionType

from ringloader._compat.fallbacks import NotNative, Unproved, tolerating
from ringloader._core import Action
from ringloader._plan.guards import MISSING
from ringloader._plan.tracer import interpreter
from ringloader._plan.tracer.symbols import BuiltDict, Cell, Inner, Iteration, Value, is_immutable
from . import models
from .builder import Generator, Lazy
from .rules import Rules
from .steps import Edge, Gives, Label, Step, Variable

_SKIPPED = {*interpreter.IGNORED, "GEN_START", "SETUP_FINALLY", "POP_BLOCK"}
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_JUMPS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD_NO_INTERRUPT"}
_COMMON = AssertionError, NotImplementedError, tuple, all, any
_UNARY = {"UNARY_NEGATIVE": operator.neg, "UNARY_INVERT": operator.invert}
_ADDING = {"LIST_EXTEND": ".extend", "DICT_UPDATE": ".update"}
Names = dict[str | Cell, Value]


class NeverReturns(Exception):
    """Each way through a function ends in a `raise`."""


class _Code:
    def __init__(self, code: CodeType) -> None:
        self.instructions: list[dis.Instruction] = []
        self.places: dict[int, int] = {}  # By offset.
        self.has_try = False
        spans = (dict.fromkeys(range(start, end), line) for start, end, line in code.co_lines())
        self.lines = defaultdict(int, itertools.chain.from_iterable(map(dict.items, spans)))
        for instruction in interpreter.instructions_of(code):
            self.places[instruction.offset] = len(self.instructions)
            self.has_try |= instruction.opname in ("PUSH_EXC_INFO", "SETUP_FINALLY")
            self.instructions += [instruction] * (instruction.opname not in _SKIPPED)
        self.loop_ends = self._find_loops()

    def _find_loops(self) -> dict[int, int]:
        """By their first places. The handlers of exceptions are not followed."""
        ends: dict[int, int] = {}
        seen: set[int] = set()
        waiting = [0]
        while waiting:
            if (at := waiting.pop()) in seen or at == len(self.instructions):
                continue
            seen.add(at)
            name = self.instructions[at].opname
            waiting += [at + 1] * (name not in _ENDS and name not in _JUMPS)
            if "JUMP" in name or name == "FOR_ITER":
                waiting.append(target := self.places[self.instructions[at].argval])
                if target <= at:
                    ends[target] = max(ends.get(target, 0), at)
        for head in sorted(ends, reverse=True):
            ends[head] = max(end for at, end in ends.items() if head <= at <= ends[head])
        return ends

    def stored_in_loop(self, head: int) -> set[str]:
        names: set[str] = set()
        for instruction in self.instructions[head : self.loop_ends.get(head, head) + 1]:
            if instruction.opname.startswith(("STORE_FAST", "STORE_DEREF", "DELETE_FAST")):
                value, both = instruction.argval, instruction.opname.endswith("T_STORE_FAST")
                names.update([value] if type(value) is str else value[: 1 + both])
        return names


@dataclass
class _Way:
    stack: list[Value]
    names: Names
    edge: Edge


@dataclass
class _Loop:
    label: Label
    carried: dict[str | Cell, Variable]


class ScriptFrame(interpreter.Frame):
    _tracer: Rules

    def __init__(self, tracer: Rules, function: FunctionType | Inner, label: str) -> None:
        super().__init__(tracer, function, label)
        self._listing = _Code(self._code)
        name = self._code.co_filename
        self._is_users = "-packages" not in name and name != models.__file__
        self._waiting: dict[float, tuple[int, list[_Way]]] = {}  # By rank, with their place.
        self._loops: dict[int, _Loop] = {}
        self._forks, self._forks_at = 0, dict[int, int]()
        self._yielded: Variable | None = None

    def run(self, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        is_own = self._code.co_varnames[:1] == (".0",) or self._code.co_filename == models.__file__
        if not is_own and {Iteration, Generator} & {*map(type, (*arguments, *keywords.values()))}:
            raise Unproved("hands on an iterator")
        if self._code.co_name != "<genexpr>":
            outer = self._tracer.is_in_users_code
            self._tracer.is_in_users_code |= self._is_users
            try:
                return super().run(arguments, keywords)
            finally:
                self._tracer.is_in_users_code = outer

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
        if self._code.co_flags & (inspect.CO_VARKEYWORDS | interpreter.GENERATORS):
            if self._yielded is None:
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
            tracer.place = f'File "{self._code.co_filename}", line {self._listing.lines[self._offset]}'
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
        return target if target > at else ends[target] + 1 - (target + 1) / (2 * len(self._listing.places))

    def _go(self, at: int, target: int) -> int | None:
        rank = self._rank(at, target)
        if target > at and rank < min(self._waiting, default=math.inf):
            return target
        self._set_aside(Step(Action.jump), rank, target)
        return None

    def _names(self) -> Names:
        cells = (it for it in self._variables.values() if type(it) is Cell and it not in self._cells)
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
        if name in _JUMPS:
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
        values = {own: self._tracer.variable(names.get(key, MISSING)) for key, own in loop.carried.items()}
        for own, value in values.items():
            if value in values and value is not own:  # As after `a, b = b, a`.
                values[own] = self._move_to(Variable(), value)
        for own, value in values.items():
            self._move_to(own, value)
        self._tracer.add(Step(Action.jump, edge=Edge([], loop.label)))
        return None

    # The instructions that differ from a program's

    def _build_value(self, instruction: dis.Instruction, at: int) -> bool:
        tracer, stack, count, name = self._tracer, self._stack, instruction.arg or 0, instruction.opname
        if name.startswith("STORE_FAST") or name == "STORE_DEREF":
            stored = stack[-1 - name.endswith("T_STORE_FAST") :]
            if {Iteration, Generator}.intersection(map(type, stored)):
                raise Unproved("keeps an iterator in a variable")
            if name == "STORE_DEREF" and self._cell(instruction.argval) in self._cells:
                raise Unproved("changes an object")
        match name:
            case "GET_ITER":
                stack.append(tracer.iterate(stack.pop()))
            case "UNPACK_SEQUENCE" | "UNPACK_EX":
                counts = (count,) if name == "UNPACK_SEQUENCE" else (count & 255, count >> 8)
                stack += map(tracer.known, reversed(tracer.unpack(stack.pop(), *counts)))
            case "BUILD_LIST":
                stack.append(tracer.pack(Action.list, self._pop(count)))
            case "BUILD_SET":
                stack.append(tracer.use(set, tuple(self._pop(count))))
            case "BUILD_MAP" | "BUILD_CONST_KEY_MAP":
                keys = stack.pop() if "KEY" in name else None
                items = self._pop(2 * count if keys is None else count)
                pairs = zip(*((items[::2], items[1::2]) if keys is None else (keys, items)), strict=True)
                if self._listing.instructions[at + 1].opname == "CALL_FUNCTION_EX":
                    stack.append(BuiltDict(pairs))
                    return True
                stack.append(tracer.use(dict))
                for pair in pairs:
                    tracer.use(operator.setitem, stack[-1], *pair)
            case "LIST_APPEND" | "YIELD_VALUE":
                item = tracer.variable(stack.pop())
                whole = self._yielded if name == "YIELD_VALUE" else stack[-count]
                tracer.add(Step(Action.append, [tracer.variable(whole), item]))
                stack += [None] * (name == "YIELD_VALUE")
            case "LIST_EXTEND" | "DICT_UPDATE":
                more = stack.pop()
                tracer.use(_ADDING[name], stack[-count], more)
            case "MAP_ADD":
                pair = tuple(self._pop(2))
                tracer.use(operator.setitem, stack[-count], *pair)
            case "STORE_SUBSCR":
                value, container, key = self._pop(3)
                self._store(container, key, value)
            case "STORE_SLICE":
                value, container, start, stop = self._pop(4)
                self._store(container, slice(start, stop), value)
            case "DELETE_SUBSCR":
                tracer.use(operator.delitem, *self._pop(2))
            case "DELETE_FAST":
                self._variables.pop(instruction.argval, None)
            case "ROT_FOUR":
                stack.insert(-3, stack.pop())
            case "BUILD_TUPLE" | "BUILD_SLICE":
                return self._build(instruction)
            case _:
                return False
        return True

    def _store(self, container: Value, key: Value, value: Value) -> None:
        if type(container) is not Variable:
            raise Unproved("changes an object")
        self._tracer.use(operator.setitem, container, key, value)

    def _compute(self, instruction: dis.Instruction) -> object:
        tracer, stack, count, name = self._tracer, self._stack, instruction.arg or 0, instruction.opname
        match name:
            case "RETURN_GENERATOR":
                return None
            case "LOAD_ASSERTION_ERROR" | "LOAD_COMMON_CONSTANT" if count < len(_COMMON):
                return _COMMON[count]
            case "IMPORT_NAME":
                if (whole := instruction.argval) not in sys.modules or self._pop(2) != [0, None]:
                    raise Unproved(f"imports {whole}")
                return tracer.guards.entry(sys.modules, whole.partition(".")[0])
            case "BINARY_SLICE":
                container, start, stop = self._pop(3)
                return tracer.subscript(container, slice(start, stop))
            case "IS_OP" | "CONTAINS_OP":
                left, right = self._pop(2)
                test = tracer.identical(left, right) if name == "IS_OP" else tracer.contains(right, left)
                return tracer.use(operator.not_, test) if count else test
            case "TO_BOOL" | "UNARY_NOT":
                test = tracer.truth(stack.pop())
                return tracer.use(operator.truth if name == "TO_BOOL" else operator.not_, test)
            case "UNARY_NEGATIVE" | "UNARY_INVERT":
                return tracer.use(_UNARY[name], stack.pop())
            case "CALL" if count == 0 and len(stack) > 1 and _takes_hidden_argument(stack[-2]):
                return self._call(stack.pop(-2), [stack.pop()])
            case "CALL_FUNCTION_EX":
                keywords = stack.pop() if count & 1 or type(stack[-1]) is BuiltDict else {}
                if type(keywords) is Variable:
                    raise Unproved("passes ** arguments")
                function, arguments = self._pop(2)
                return tracer.call_with_all(function, arguments, dict(keywords))
            case _ if "LIST_TO_TUPLE" in f"{name}{instruction.argrepr}":
                return tracer.use(tuple, stack.pop())
        return super()._compute(instruction)

    def _operate(self, symbol: str) -> object:
        left, right = self._pop(2)
        operate = self._tracer.subscript if symbol == "[]" else functools.partial(self._tracer.binary, symbol)
        return operate(left, right)


def _takes_hidden_argument(function: Value) -> bool:
    """Python passes it where a method has `self`."""
    is_comprehension = type(function) is Inner and function.code.co_varnames[:1] == (".0",)
    return is_comprehension or function is AssertionError


def _are_same(one: Value, other: Value) -> bool:
    is_alike = type(one) is type(other) and type(one) in (int, str) and is_immutable(one)
    return one is other or (is_alike and one == other)
