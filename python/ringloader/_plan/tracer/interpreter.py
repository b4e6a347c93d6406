"""Follows one function's bytecode along the only way that the known values allow.

It knows the opcodes of Python 3.10 to 3.14 that straight-line code and fixed loops use. The NULL
that calls have beside their callable is never pushed, so its place, which differs between versions,
is no matter.
"""

import dis
import functools
import inspect
import linecache
import operator
import os
from collections.abc import Callable
from types import CodeType, FunctionType

from ringloader._compat.fallbacks import NotNative, Reason, Unproved
from ringloader._plan.guards import MISSING
from . import operators, symbols
from .operators import iterate
from .subscripts import subscript, unpack
from .symbols import BuiltDict, BuiltList, Cell, Inner, Iteration, Value
from .tracing import Tracing

IGNORED = {"RESUME", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "PRECALL", "PUSH_NULL", "COPY_FREE_VARS"}
_OLD_OPERATORS = {"ADD": "+", "SUBTRACT": "-", "MULTIPLY": "*", "TRUE_DIVIDE": "/", "POWER": "**"}
_OLD_OPERATORS |= {"FLOOR_DIVIDE": "//", "MODULO": "%", "AND": "&", "SUBSCR": "[]"}
_CONVERSIONS: list[Callable[[Value], str]] = [str, repr, ascii]
GENERATORS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_HANDLERS = ("PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_WITH")
_WITH_CLOSURE = 8


@functools.lru_cache(256)
def instructions_of(code: CodeType) -> list[dis.Instruction]:
    def completed(step: dis.Instruction) -> dis.Instruction:
        if step.opname == "KW_NAMES":
            return step._replace(argval=code.co_consts[step.arg or 0])
        is_end = step.opname == "END_FOR"
        return step._replace(arg=-dis.stack_effect(step.opcode)) if is_end else step

    return list(map(completed, dis.get_instructions(code)))


def complaint(name: str) -> str:
    if name.startswith(("STORE_", "DELETE_")):
        return "changes an object"
    if name in ("BEFORE_WITH", "SETUP_WITH", "LOAD_SPECIAL"):
        return "has a with"
    if name == "LOAD_COMMON_CONSTANT":
        return "has a generator or an assert"
    return f"uses the opcode {name}"


class Frame:
    def __init__(self, tracer: Tracing, function: FunctionType | Inner, label: str) -> None:
        self._tracer = tracer
        self._is_inner = isinstance(function, Inner)
        if not isinstance(function, Inner):
            code = tracer.guards.attribute(function, "__code__")
            cells = tuple(Cell(MISSING, (function, name)) for name in code.co_freevars)
            function = Inner(code, function, cells)
        self._function, self._code, self._cells = function.outermost, function.code, function.cells
        self._label = label
        self._stack: list[Value] = []
        self._variables: dict[str, Value] = {}
        self._keywords: tuple[str, ...] = ()
        self._offset = 0

    def run(self, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        try:
            self._bind(arguments, keywords)
            return self._follow()
        except Unproved as gap:
            raise self._refusal(gap) from None

    def _line(self) -> int:
        lines = (n for start, end, n in self._code.co_lines() if start <= self._offset < end)
        return next(lines, None) or self._code.co_firstlineno

    def _text(self) -> str:
        return linecache.getline(self._code.co_filename, self._line()).strip()

    def _refusal(self, gap: Unproved) -> NotNative:
        place = f"{os.path.basename(self._code.co_filename)}:{self._line()}"
        return NotNative(Reason(f"{self._label} {gap} ({place})", self._text()))

    def _require_usual(self) -> None:
        if self._code.co_flags & (inspect.CO_VARKEYWORDS | GENERATORS):
            raise Unproved("takes ** arguments, or is a generator")
        if any(instruction.opname in _HANDLERS for instruction in instructions_of(self._code)):
            raise Unproved("has a try or a with")

    def _bind(self, arguments: list[Value], keywords: dict[str, Value]) -> None:
        code, guards = self._code, self._tracer.guards
        self._require_usual()
        opcodes = {instruction.opname for instruction in instructions_of(code)}
        positional = code.co_varnames[: code.co_argcount]
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        variables = self._variables
        if not self._is_inner:
            defaults = guards.attribute(self._function, "__defaults__") or ()
            variables.update(zip(reversed(positional), reversed(defaults), strict=False))
            named = guards.attribute(self._function, "__kwdefaults__") or {}
            variables.update((name, guards.entry(named, name)) for name in guards.contents(named))
        variables.update(zip(positional, arguments, strict=False), **keywords)
        by_name = names[max(len(arguments), code.co_posonlyargcount) :]
        takes_more, rest = code.co_flags & inspect.CO_VARARGS, tuple(arguments[len(positional) :])
        if (
            (rest and not takes_more)
            or set(keywords) - set(by_name)
            or set(variables) != set(names)
        ):
            raise Unproved("is called with arguments that do not fit")
        if takes_more:
            variables[code.co_varnames[len(names)]] = rest
        variables.update(zip(code.co_freevars, self._cells, strict=True))
        for name in code.co_cellvars if "MAKE_CELL" not in opcodes else ():
            variables[name] = Cell(variables.get(name, MISSING))

    def _follow(self) -> object:
        instructions = instructions_of(self._code)
        places = {instruction.offset: at for at, instruction in enumerate(instructions)}
        at = 0
        while at < len(instructions):
            instruction, at = instructions[at], at + 1
            if (name := instruction.opname) in IGNORED:
                continue
            self._offset = instruction.offset
            if name == "RETURN_VALUE":
                return self._stack.pop()
            if name == "RETURN_CONST":
                return instruction.argval
            if name == "FOR_ITER":
                self._stack.append(next(iterate(self._tracer, self._stack[-1]), MISSING))
                if self._stack[-1] is MISSING:
                    at = places[instruction.argval]
                    self._pop(0 if instructions[at].opname == "END_FOR" else 2)
            elif "JUMP" in name:
                if self._jumps(name):
                    self._tracer.count_jump()
                    at = places[instruction.argval]
            elif not any(do(instruction) for do in (self._move, self._enclose, self._build)):
                self._stack.append(self._compute(instruction))
        raise Unproved("does not return")

    def _pop(self, count: int) -> list[Value]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _jumps(self, name: str) -> bool:
        if name in ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE"):
            return True
        value = self._stack.pop() if "_IF_" in name else None
        if name.startswith("POP_JUMP") and name.endswith("_NONE"):
            return operators.are_identical(value, None) != name.endswith("_NOT_NONE")
        if name.startswith("POP_JUMP") and name.endswith(("_TRUE", "_FALSE")):
            return operators.truth(self._tracer, value) == name.endswith("_TRUE")
        if name in ("JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP"):
            jumps = operators.truth(self._tracer, value) == ("TRUE" in name)
            self._stack += [value] * jumps
            return jumps
        raise Unproved(complaint(name))

    def _load(self, name: str) -> None:
        if self._variables.get(name, MISSING) is MISSING:
            raise Unproved(f"reads {name} before it is set")
        self._stack.append(self._variables[name])

    def _move(self, instruction: dis.Instruction) -> bool:
        stack, value, count = self._stack, instruction.argval, instruction.arg or 0
        match instruction.opname.replace("_BORROW", ""):
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                stack.append(value)
            case "LOAD_FAST_AND_CLEAR":
                stack.append(self._variables.pop(value, MISSING))
            case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_CLOSURE":
                self._load(value)
            case "LOAD_FAST_LOAD_FAST":
                self._load(value[0])
                self._load(value[1])
            case "STORE_FAST":
                self._variables[value] = stack.pop()
            case "STORE_FAST_STORE_FAST":
                self._variables[value[0]] = stack.pop()
                self._variables[value[1]] = stack.pop()
            case "STORE_FAST_LOAD_FAST":
                self._variables[value[0]] = stack.pop()
                self._load(value[1])
            case "POP_TOP" | "POP_ITER":
                stack.pop()
            case "END_FOR":
                self._pop(count)
            case "GET_ITER":
                stack.append(Iteration(iterate(self._tracer, stack.pop())))
            case "COPY" | "DUP_TOP":
                stack.append(stack[-(count or 1)])
            case "DUP_TOP_TWO":
                stack += stack[-2:]
            case "SWAP" | "ROT_TWO":
                stack[-1], stack[-(count or 2)] = stack[-(count or 2)], stack[-1]
            case "ROT_THREE":
                stack.insert(-2, stack.pop())
            case "KW_NAMES":
                self._keywords = value
            case "UNPACK_SEQUENCE":
                stack += reversed(unpack(self._tracer, stack.pop(), count))
            case _:
                return False
        return True

    def _cell(self, name: str) -> Cell:
        if type(cell := self._variables.get(name)) is not Cell:
            raise Unproved(f"reads {name} before it is set")
        return cell

    def _value_in(self, name: str) -> object:
        if (cell := self._cell(name)).of is not None:
            return self._tracer.free_variable(*cell.of)
        if cell.value is MISSING:
            raise Unproved(f"reads {name} before it is set")
        return cell.value

    def _enclose(self, instruction: dis.Instruction) -> bool:
        stack, name, flags = self._stack, instruction.argval, instruction.arg or 0
        match instruction.opname:
            case "MAKE_CELL":
                self._variables[name] = Cell(self._variables.get(name, MISSING))
            case "LOAD_DEREF":
                stack.append(self._value_in(name))
            case "STORE_DEREF" if self._cell(name).of is None:
                self._cell(name).value = stack.pop()
            case "MAKE_FUNCTION" | "SET_FUNCTION_ATTRIBUTE":
                self._pop(type(stack[-1]) is str)  # Python 3.10 has its name there.
                if flags & ~_WITH_CLOSURE or type(code := stack.pop()) not in (CodeType, Inner):
                    raise Unproved("makes a function with defaults or annotations")
                inner = Inner(code, self._function) if type(code) is CodeType else code
                stack.append(inner)
                inner.cells = stack.pop(-2) if flags else ()
            case _:
                return False
        return True

    def _build(self, instruction: dis.Instruction) -> bool:
        stack, count = self._stack, instruction.arg or 0
        match instruction.opname:
            case "BUILD_TUPLE":
                stack.append(tuple(self._pop(count)))
            case "BUILD_LIST":
                stack.append(BuiltList(self._pop(count)))
            case "BUILD_SLICE":
                stack.append(slice(*self._pop(count)))
            case "LIST_EXTEND":
                items = stack.pop()
                items = items if type(items) is tuple else list(iterate(self._tracer, items))
                stack[-count].extend(items)
            case "LIST_APPEND":
                item = stack.pop()
                stack[-count].append(item)
            case _ if (
                "LIST_TO_TUPLE" in instruction.opname
                or instruction.argrepr == "INTRINSIC_LIST_TO_TUPLE"
            ):
                stack.append(tuple(stack.pop()))
            case "BUILD_MAP":
                items = self._pop(2 * count)
                stack.append(_dictionary(items[::2], items[1::2]))
            case "BUILD_CONST_KEY_MAP":
                keys = stack.pop()
                stack.append(_dictionary(keys, self._pop(count)))
            case "MAP_ADD":
                key, value = self._pop(2)
                stack[-count].update(_dictionary([key], [value]))
            case "STORE_SUBSCR" if type(stack[-2]) is BuiltDict:
                value, dictionary, key = self._pop(3)
                dictionary.to_change().update(_dictionary([key], [value]))
            case _:
                return False
        return True

    def _compute(self, instruction: dis.Instruction) -> object:
        tracer, pop = self._tracer, self._stack.pop
        name, value, count = instruction.opname, instruction.argval, instruction.arg or 0
        kind, _, old_operator = name.partition("_")
        match name:
            case "LOAD_GLOBAL":
                return tracer.global_variable(self._function, value)
            case "LOAD_ATTR" | "LOAD_METHOD":
                return tracer.attribute(pop(), value)
            case "LOAD_SUPER_ATTR":
                function, *arguments = self._pop(3)
                return tracer.attribute(self._call(function, arguments * (count >> 1 & 1)), value)
            case "BINARY_OP":
                return self._operate(instruction.argrepr)
            case _ if kind in ("BINARY", "INPLACE") and old_operator in _OLD_OPERATORS:
                return self._operate(_OLD_OPERATORS[old_operator] + "=" * (kind == "INPLACE"))
            case "COMPARE_OP":
                return self._operate(value)
            case "BINARY_SLICE":
                container, start, stop = self._pop(3)
                return subscript(tracer, container, slice(start, stop))
            case "IS_OP":
                return operators.are_identical(pop(), pop()) != bool(count)
            case "CONTAINS_OP":
                return operators.contains(tracer, pop(), pop()) != bool(count)
            case "TO_BOOL" | "UNARY_NOT":
                return operators.truth(tracer, pop()) == (name == "TO_BOOL")
            case "UNARY_NEGATIVE":
                return tracer.apply(operator.neg, pop())
            case "CALL" | "CALL_KW" | "CALL_FUNCTION" | "CALL_FUNCTION_KW" | "CALL_METHOD":
                keywords, self._keywords = pop() if name.endswith("KW") else self._keywords, ()
                function, *arguments = self._pop(count + 1)
                if type(function) is Iteration:  # Python 3.11 passes it to a comprehension as self.
                    return self._call(pop(), [function])
                named = dict(zip(keywords, arguments[count - len(keywords) :], strict=True))
                return self._call(function, arguments[: count - len(keywords)], named)
            case "FORMAT_VALUE":
                specification = pop() if count & 4 else ""
                text = tracer.apply(_CONVERSIONS[(count & 3) - 1], pop()) if count & 3 else pop()
                return tracer.apply(format, text, specification)
            case "CONVERT_VALUE":
                return tracer.apply(_CONVERSIONS[count - 1], pop())
            case "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
                return tracer.apply(format, *self._pop(1 if name == "FORMAT_SIMPLE" else 2))
            case "BUILD_STRING":
                return tracer.apply(_joined, *self._pop(count))
        raise Unproved(complaint(name))

    def _operate(self, symbol: str) -> object:
        left, right = self._pop(2)
        if symbol == "[]":
            return subscript(self._tracer, left, right)
        return operators.binary(self._tracer, symbol, left, right)

    def _call(self, function: Value, arguments: list[Value], named: Value = None) -> object:
        if function is not super or named:
            return self._tracer.call(function, arguments, named or {})
        if not arguments and "__class__" in self._code.co_freevars and self._code.co_argcount:
            first = self._variables[self._code.co_varnames[0]]
            arguments = [self._value_in("__class__"), first.value if type(first) is Cell else first]
        if len(arguments) != 2 or not symbols.is_class(arguments[0]):
            raise Unproved("calls super in an unusual way")
        return symbols.Super(*arguments)


def _dictionary(keys: Value, values: list[Value]) -> BuiltDict:
    if not all(map(symbols.is_immutable, keys)):
        raise Unproved("makes a dict whose keys are not constants")
    return BuiltDict(zip(keys, values, strict=True))


def _joined(*pieces: str) -> str:
    return "".join(pieces)
