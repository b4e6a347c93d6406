"""The instructions that make and change values, where a script's differ from a program's."""

import dis
import functools
import operator
import sys

from ringloader._compat.fallbacks import Unproved
from ringloader._core import Action
from ringloader._plan.tracer import interpreter
from ringloader._plan.tracer.symbols import BuiltDict, Inner, Iteration, Value
from .builder import Generator
from .listing import Listing
from .rules import Rules
from .steps import Step, Variable

_COMMON = AssertionError, NotImplementedError, object, object, object
"""Python 3.14 compares a function with `tuple`, `all` or `any`, for a shortcut that we pass by."""
_UNARY = {"UNARY_NEGATIVE": operator.neg, "UNARY_INVERT": operator.invert}
_ADDING = {"LIST_EXTEND": ".extend", "DICT_UPDATE": ".update"}


class ValueFrame(interpreter.Frame):
    _tracer: Rules
    _listing: Listing
    _yielded: Variable | None = None  # The list that stands for a generator.

    def _build_value(self, instruction: dis.Instruction, at: int) -> bool:
        tracer, stack, count, name = (
            self._tracer,
            self._stack,
            instruction.arg or 0,
            instruction.opname,
        )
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
                pairs = zip(
                    *((items[::2], items[1::2]) if keys is None else (keys, items)), strict=True
                )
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
        tracer, stack, count, name = (
            self._tracer,
            self._stack,
            instruction.arg or 0,
            instruction.opname,
        )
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
                test = (
                    tracer.identical(left, right)
                    if name == "IS_OP"
                    else tracer.contains(right, left)
                )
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
        operate = (
            self._tracer.subscript
            if symbol == "[]"
            else functools.partial(self._tracer.binary, symbol)
        )
        return operate(left, right)


def _takes_hidden_argument(function: Value) -> bool:
    """Python passes it where a method has `self`."""
    is_comprehension = type(function) is Inner and function.code.co_varnames[:1] == (".0",)
    return is_comprehension or function is AssertionError
