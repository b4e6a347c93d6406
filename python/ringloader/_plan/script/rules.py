"""What a script's frames ask of the tracer: operators, conditions, loops and unpacking."""

import operator
import types
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch

from ringloader._compat.fallbacks import Unproved
from ringloader._core import Action, Passing
from ringloader._plan.guards import MISSING
from ringloader._plan.patch_detection import require_tensor_method
from ringloader._plan.program.values import ARRAYS
from ringloader._plan.tracer import operators
from ringloader._plan.tracer.symbols import Iteration, Method, Value, is_class, is_immutable
from ringloader._plan.tracer.tracing import Args, Kwargs
from . import models
from .builder import LONGEST_UNROLLED, Builder, Fixed, Generator, Lazy, Symbol
from .calls import OPERATORS
from .steps import Gives, Step, Variable

_LONGEST_FIXED_RANGE = 8
_MOST_FIXED_KEYS = 512


@dataclass(eq=False)
class Rule(Symbol):
    """A function that the tracer has the rule for."""

    follow: Callable[..., Value]


class Rules(Builder):
    has_try = False
    only_pads = (
        False  # Whether the samples go straight to a `DataCollatorWithPadding` of input_ids.
    )
    is_in_users_code = False  # Whether a frame that is being followed is of no installed package.

    @abstractmethod
    def known(self, value: Value) -> Value:
        """With a symbol or a stand-in in place of a library's object that has one."""

    @abstractmethod
    def subscript(self, container: Value, key: Value) -> Value: ...
    @abstractmethod
    def call_with_all(self, function: Value, arguments: Value, keywords: Kwargs) -> Value:
        """`function(*arguments, **keywords)`"""

    def apply(self, function: Value, *values: Value, refine: object = None) -> Value:
        """For the rules that scripts share with programs, which pass only harmless functions."""
        if all(map(is_immutable, values)):
            return self.attempt(function, *values)
        return self.helper(function, *values, gives=Gives.CONTENTS)

    def binary(self, symbol: str, left: Value, right: Value) -> Value:
        is_in_place = symbol not in OPERATORS
        if (name := OPERATORS.get(symbol[:-1] if is_in_place else symbol)) is None:
            raise Unproved(f"uses the operator {symbol}")
        if name == "add" and type(left) is type(right) is tuple:
            return left + right
        if name in ("eq", "ne") and (left is None or right is None):
            other = right if left is None else left
            if type(other) in (list, dict) or self.is_object(other):
                return operators.binary(self, symbol, left, right)
        require_tensor_method(self.guards, f"__{name.rstrip('_')}__")
        if is_in_place and not is_immutable(left):
            name = "i" + name.rstrip("_")
        return self.use(getattr(operator, name), left, right)

    def truth(self, value: Value) -> bool | Variable:
        """A variable is the value itself."""
        if type(value) in (Variable, Method, set, *ARRAYS) or isinstance(value, Symbol):
            return self.variable(value)
        self.looked_into.add(id(value))
        return operators.truth(self, value)

    def either(self, test: Value, usual: Callable[[], Value], other: Callable[[], Value]) -> Value:
        return self.call(models.either, [test, Rule(usual), Rule(other)], {})

    def literal(self, value: Value) -> list[Value] | None:
        """A list of constants, if the last steps have made it and nothing else has had it."""
        items: list[Value] = []
        for line in reversed(self.lines[-2:]):
            given = [each.constant for each in line.arguments] if isinstance(line, Step) else []
            if isinstance(line, Step) and line.written is value and type(given[-1]) is tuple:
                items = (
                    [*given[-1]]
                    if line.function and line.function.constant == "extend"
                    else [MISSING]
                )
            elif isinstance(line, Step) and line.result is value and line.action is Action.list:
                return given + items if is_immutable((*given, *items)) else None
            else:
                break
        return None

    def identical(self, left: Value, right: Value) -> Value:
        for one, other in ((left, right), (right, left)):
            if other is None:
                return self.is_instance(one, (types.NoneType,))
            if type(other) is bool or is_class(other):
                return self.use(operator.is_, one, other) if type(one) is Variable else one is other
        raise Unproved("compares identities")

    def contains(self, container: Value, item: Value) -> Value:
        if type(container) is dict and is_immutable(item):
            self.looked_into.add(id(container))
            return self.guards.entry(container, item) is not MISSING
        is_short = type(container) is list and len(container) <= LONGEST_UNROLLED
        if type(container) is Fixed or (is_short and is_immutable(item)):
            container = self.fixed_items(container)
        return self.use(operator.contains, container, item)

    def fixed_items(self, value: Value) -> tuple[Value, ...] | None:
        """If they are few, and known while tracing."""
        kind = type(value)
        if kind is Fixed:
            return value.items  # type: ignore[no-any-return]
        if kind is Iteration:
            items = tuple(value.items)
            value.items = iter(items)
            return items
        if kind in (torch.nn.ModuleList, torch.nn.Sequential):
            return tuple(operators.iterate(self, value))
        longest: dict[object, int] = {
            range: _LONGEST_FIXED_RANGE,
            dict: _MOST_FIXED_KEYS,
            torch.Size: LONGEST_UNROLLED,
        }
        if kind not in (tuple, list, *longest) or len(value) > longest.get(kind, LONGEST_UNROLLED):
            return None
        self.looked_into.add(id(value))
        return self.guards.contents(value) if kind in (list, dict) else tuple(value)

    def dictionary_method(self, owner: dict[Value, Value], name: str, arguments: Args) -> Value:
        """MISSING unless the result is known while tracing."""
        if name == "get" and 1 <= len(arguments) <= 2 and is_immutable(arguments[0]):
            self.looked_into.add(id(owner))
            item = self.guards.entry(owner, arguments[0])
            return (*arguments, None)[1] if item is MISSING else item
        is_view = name in ("keys", "values", "items") and not arguments
        if not is_view or (keys := self.fixed_items(owner)) is None:
            return MISSING
        if name == "keys":
            return Fixed(keys)
        values = [self.subscript(owner, key) for key in keys]
        return Fixed(tuple(values if name == "values" else zip(keys, values, strict=True)))

    def iterate(self, value: Value) -> Iteration | Lazy:
        if type(value) is Iteration:
            return value
        if type(value) is Generator:
            raise Unproved("has a loop over a generator")
        if (items := self.fixed_items(value)) is not None:
            return Iteration(iter(items))
        return self.use(iter, value)  # type: ignore[no-any-return]

    def unpack(self, value: Value, count: int, after: int | None = None) -> list[Value]:
        """With `after`, a starred name follows `count` others, and that many follow it."""
        if after is None and (items := self.fixed_items(value)) is not None and len(items) == count:
            return list(items)
        value, how = (
            self.variable(self.listed(value)),
            {"gives": Gives.ITEMS, "passing": Passing.owner},
        )
        if after is None:
            whole = self.helper(
                models.exactly, value, count, native=("unpack", value, count), **how
            )
        else:
            whole = self.helper(models.around, value, count, after, **how)
            count += 1 + after
        return [self.use(operator.getitem, whole, place) for place in range(count)]
