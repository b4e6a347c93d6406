"""Turns the tracer's values into variables, and library calls into steps."""

import contextlib
import operator
import types
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ringloader import _core
from ringloader._compat.fallbacks import LIBRARY_ERRORS, NotNative, Unproved, tolerating
from ringloader._core import Action
from ringloader._plan.guards import Guards
from ringloader._plan.program.arrays import ArraySource
from ringloader._plan.program.lists import ListSource
from ringloader._plan.program.nodes import Position
from ringloader._plan.program.sources import Source
from ringloader._plan.program.values import ARRAYS, SCALARS
from ringloader._plan.tracer.symbols import (
    Iteration,
    Method,
    Value,
    is_class,
    is_immutable,
    library_name,
)
from ringloader._plan.tracer.tracer import Tracer
from ringloader._plan.tracer.tracing import Args, Kwargs
from .calls import ATTRIBUTES, COSTLY, ROWS, Row
from .steps import Gives, Line, Step, Variable

LONGEST_UNROLLED = 64
_MOST_OPERANDS = 9  # With the operation's name.
_OPAQUE = (set, frozenset, defaultdict, OrderedDict, Counter)
"""A copy may give their items in another order, or a look-up may change them."""
_FOLDED = (
    f"{operator.add.__module__}.",
    "builtins.",
    "math.",
    "posixpath.",
    "pathlib.",
    "torch.device",
)


class Symbol:
    """Only the tracer's rules know what to do with one."""


@dataclass(eq=False)
class Lazy(Symbol):
    """An iterator, or a view of a dict. It may hold views, so no library must get it."""

    iterator: Variable


@dataclass(eq=False)
class Generator(Symbol):
    """A generator expression or a `map`, which has to be used up at once."""

    as_list: Callable[[], Variable]
    reads: tuple[Value, ...] = ()  # The values of the outer variables that it uses.


@dataclass(eq=False)
class Fixed(Symbol):
    """A view of one of the dataset's dicts."""

    items: tuple[Value, ...]


def variables_in(value: Value) -> Iterator[Variable]:
    if type(value) is Variable:
        yield value
    elif type(value) is slice:
        yield from variables_in((value.start, value.stop, value.step))
    elif type(value) is tuple and len(value) <= LONGEST_UNROLLED:
        for item in value:
            yield from variables_in(item)


def _is_constant(value: Value) -> bool:
    if type(value) is torch.device and value.type != "cpu":
        raise Unproved(f"uses the {value.type} device")
    return is_immutable(value) or (is_class(value) and library_name(value) in ROWS)


class Builder(Tracer):
    def __init__(self, guards: Guards) -> None:
        super().__init__(guards, Position())
        self.lines: list[Line] = []
        self.inputs: dict[Source, Variable] = {}
        self.needs_workers: str | None = None
        """Why a copy of the data in the training process cannot stand for the workers."""
        self.place = ""  # The line of the user's code that is being followed.
        self.row_keys: list[Variable] = []
        """Of pandas tables. Unless each is one number or text, pandas may read the live table."""
        self.rounds = False  # See `Row`.
        self.has_foreign_arrays = False
        """Whether NumPy arrays that it returns may lack a class or a flag that stock's have."""
        self.encodings: set[int] = set()  # The dicts that stand for a `BatchEncoding`.
        self.makes_costly_samples = False  # For Python, even if it gets them as real objects.
        self.looked_into: set[int] = set()  # Lists and dicts whose items or length guards hold.

    def is_object(self, value: object) -> bool:
        is_own = isinstance(value, Variable | Symbol) or type(value) in _OPAQUE
        return not is_own and super().is_object(value)

    def add(self, step: Step) -> Variable:
        step.place = self.place
        self.lines.append(step)
        return step.result

    @contextlib.contextmanager
    def adding_to(self, steps: list[Step]) -> Iterator[None]:
        outer, self.lines = self.lines, steps  # type: ignore[assignment]
        try:
            yield
        finally:
            self.lines = outer

    def input_of(self, key: object, make: Callable[[], Source]) -> Variable:
        return self.inputs.setdefault(self.sources.add(key, make), Variable())

    def _source_of(self, container: Value) -> Source:
        label, kind = self.label_of(container), type(container)
        if kind in ARRAYS and not (kind is not torch.Tensor and container.dtype.kind in "OUS"):
            self.has_foreign_arrays |= kind is np.memmap
            return ArraySource(self.guards, container, label)
        if kind in ARRAYS:
            self.guards.result(lambda: (container.shape, container.dtype))
        source = ListSource(container, label)
        try:
            source.check()
        except NotNative:
            if _core.survey(container, SCALARS + _OPAQUE, ARRAYS)[0] is not None:
                raise
            self.needs_workers = f"{label} has a set, or a subclass of dict"
        return source

    def variable(self, value: Value) -> Variable:
        """Raises NotNative if no register can hold the value."""
        kind = type(value)
        if kind is Variable:
            return value  # type: ignore[no-any-return]
        if _is_constant(value):
            return Variable(value)
        if kind is slice:
            return self.variable(self.use(slice, value.start, value.stop, value.step))
        if kind is tuple and (len(value) <= LONGEST_UNROLLED or Variable in map(type, value)):
            return self.pack(Action.tuple, value)
        if kind is Method and value.name in ATTRIBUTES:
            return self.step(ATTRIBUTES[value.name], getattr, [value.owner, value.name])
        if kind in (list, dict, tuple, *ARRAYS, *_OPAQUE) and id(value) not in self.encodings:
            return self.input_of(id(value), lambda: self._source_of(value))
        if kind in (Lazy, Generator, Fixed, Iteration):
            raise Unproved("hands on an iterator")
        raise Unproved(f"hands on {self.label_of(value)}")

    def pack(self, action: Action, items: Value) -> Variable:
        arguments = self._nested(lambda: [*map(self.variable, items)])
        return self.add(Step(action, arguments, gives=Gives.PACKED))

    def listed(self, value: Value) -> Value:
        """With a list in place of an iterator."""
        if type(value) is Lazy:
            return self.step(ROWS["builtins.list"], list, [value.iterator])
        if type(value) in (Fixed, Iteration):
            return tuple(value.items)
        return value.as_list() if type(value) is Generator else value

    def use(self, function: Value, *arguments: Value, **named: Value) -> Value:
        """Calls a function of the table, or a method by its name after a dot."""
        name = function if type(function) is str else library_name(function)
        row, given = ROWS[name], [*arguments, *named.values()]
        self.makes_costly_samples |= name in COSTLY
        if row.writes is not None and any(
            arguments[0] is it for it in (given[-1].reads if type(given[-1]) is Generator else ())
        ):
            raise Unproved("extends a list by a generator that looks at it")
        if row.consumes:
            arguments = tuple(map(self.listed, arguments))
        elif row.is_lazy:
            arguments = tuple(a.iterator if type(a) is Lazy else a for a in arguments)
        is_quick = row.writes is None and not (row.consumes and range in map(type, given))
        if name.startswith(_FOLDED) and is_quick and all(map(is_immutable, given)):
            with tolerating(*LIBRARY_ERRORS):
                if is_immutable(result := function(*arguments, **named)):
                    return result
        method = name[1:] if type(function) is str else function
        result = self.step(row, method, [*arguments], named)
        return Lazy(result) if row.is_lazy else result

    def step(
        self, row: Row, function: Value, arguments: Args, named: Kwargs | None = None
    ) -> Variable:
        """`function` may be the name of a method of the first argument."""
        named = named or {}
        self.rounds |= row.rounds
        try:
            native = row.form(*arguments, **named)
        except TypeError:
            name = function if type(function) is str else library_name(function)
            raise Unproved(
                f"calls {name} with arguments that are not known to be harmless"
            ) from None
        if function == "to" or "device" in named:
            _require_cpu(named.get("device", (*arguments, None)[1] if function == "to" else None))
        given = [*arguments, *named.values()]
        variables = [*map(self.variable, given)]
        may_alias = row.gives is Gives.CONTENTS and named.get("copy", True) is not True
        step = Step(Action.call, variables, gives=Gives.VIEW if may_alias else row.gives)
        step.function, step.keywords, step.passing = Variable(function), tuple(named), row.passing
        # An option that changes from call to call might change the result's type.
        if (
            native
            and len(native) <= _MOST_OPERANDS
            and set(variables_in(tuple(given))) <= set(variables_in(native))
        ):
            known = dict(zip(map(id, given), variables, strict=True))
            step.operation = native[0]
            step.operands = [known.get(id(each)) or self.variable(each) for each in native[1:]]
        if row.writes is not None and row.writes < len(arguments):
            if type(arguments[row.writes]) is not Variable and not is_immutable(
                arguments[row.writes]
            ):
                raise Unproved(f"changes {self.label_of(arguments[row.writes])}")
            step.written = variables[row.writes]
        return self.add(step)

    def helper(
        self,
        function: Callable[..., object],
        *arguments: Value,
        native: Value = None,
        **traits: Value,
    ) -> Variable:
        """A call of our own `function`. The traits are a `Row`'s."""
        row = Row(lambda *_: native, traits.pop("gives", Gives.NOTHING), **traits)
        return self.step(row, function, [*arguments])

    def is_instance(self, value: Value, classes: tuple[type, ...]) -> Value:
        if type(value) is Variable:
            return self.add(Step(Action.is_instance, [value, Variable(classes)]))
        if (
            isinstance(value, Symbol)
            or id(value) in self.encodings
            or type(value).__module__.startswith("ringloader._plan")
        ):
            if classes != (types.NoneType,):
                raise Unproved("asks for the type of an object")
            return False
        return issubclass(
            self.guards.type_of(value) if self.is_object(value) else type(value), classes
        )


def _require_cpu(device: Value) -> None:
    if type(device) is int or (type(device) is str and device != "cpu"):
        raise Unproved(f"uses the device {device}")
