"""The functions that need more than a row of the table, such as those that take a key."""

import builtins
import functools
import inspect
import operator
from collections.abc import Callable

import numpy as np
import torch

from ringloader._compat.fallbacks import Unproved
from ringloader._core import Passing
from ringloader._plan.guards import MISSING, Guards
from ringloader._plan.program.values import ARRAYS
from ringloader._plan.tracer import operators
from ringloader._plan.tracer.symbols import (
    Iteration,
    Value,
    is_class,
    is_immutable,
    library_name,
)
from ringloader._plan.tracer.tracing import Args, Kwargs
from . import arrow, files, models, tables
from .builder import Fixed, Generator, Lazy
from .rules import Rules
from .steps import Gives, Variable

_SAFE_TO_ASK = ("builtins", "numpy", "torch", "collections.abc", "numbers", "pathlib")


class BuiltIns(Rules):
    def __init__(self, guards: Guards) -> None:
        super().__init__(guards)
        self.indices: set[Variable] = set()  # Those that a dataset gets.
        self.needs_ints = False
        self._special: dict[str, Callable[..., Value]] = {
            "builtins.len": self._length,
            "builtins.isinstance": self._isinstance,
            "torch.is_tensor": lambda value: self.is_instance(value, (torch.Tensor,)),
            "builtins.getattr": self._getattr,
            "builtins.hasattr": self._hasattr,
            **{f"builtins.{f.__name__}": functools.partial(self._extreme, f) for f in (min, max)},
            "builtins.dict": self._dictionary,
            "builtins.map": lambda f, items: Generator(lambda: self._mapped(f, items)),
            "builtins.sorted": self._sorted,
            library_name(np.load): functools.partial(files.load, self),
            **{f"builtins.{f.__name__}": functools.partial(self._loop, f) for f in _LOOPS},
        }

    def _by_rule(self, rule: Value, name: str, arguments: Args, keywords: Kwargs) -> Value:
        if not _fits(rule, arguments, keywords):
            raise Unproved(f"calls {name.rpartition('.')[2]} with arguments that are not known")
        return rule(*arguments, **keywords)

    def _length(self, value: Value, /) -> Value:
        if files.is_hdf5(value):
            return self.guards.result(value.__len__)
        if type(value) is tables.Table:
            return tables.length(self, value)
        if type(value) in (list, dict, tuple, *ARRAYS) or self.is_object(value):
            self.looked_into.add(id(value))
            return (
                arrow.length(self, value)
                if arrow.is_dataset(value)
                else operators.length(self, value)
            )
        return self.use(len, value)

    def _isinstance(self, value: Value, classes: Value, /) -> Value:
        classes = classes if type(classes) is tuple else (classes,)
        for cls in classes:
            is_known = is_class(cls) and cls.__module__.startswith(_SAFE_TO_ASK)
            if (
                not (type(cls) is type or is_known)
                or cls is np.memmap
                or "tensortype" in repr(type(cls))
            ):
                raise Unproved("asks for an abstract type")
        if type(value) is Variable and value in self.indices and {slice, list, str} >= {*classes}:
            self.needs_ints = True  # The other way often calls the dataset again.
            return False
        return self.is_instance(value, classes)

    def _hasattr(self, owner: Value, name: Value, /) -> bool:
        if type(name) is not str or not self.is_object(owner):
            raise Unproved("asks for an attribute otherwise than of an object and by a fixed name")
        cls = self.guards.type_of(owner)
        places = (self.guards.inherited(cls, each)[1] for each in (name, "__getattr__"))
        if self.guards.own(owner, name) is MISSING and all(it is MISSING for it in places):
            return False
        if type(self.guards.inherited(cls, name)[1]) is property:
            raise Unproved(f"asks whether the property {name} raises")
        self.attribute(owner, name)
        return True

    def _getattr(self, owner: Value, name: Value, default: Value = MISSING, /) -> Value:
        is_there = self._hasattr(owner, name)
        return self.attribute(owner, name) if is_there or default is MISSING else default

    def _extreme(self, pick: Value, /, *given: Value, key: Value = None, **more: Value) -> Value:
        if key is None:
            return self.use(pick, *given, **more)
        if more or len(given) != 1:
            raise Unproved(f"calls {pick.__name__} with a key and more than one list")
        items, how = self.use(list, *given), {"gives": Gives.PART, "passing": Passing.owner}
        return self.helper(models.extreme, items, self._mapped(key, items), Variable(pick), **how)

    def _dictionary(self, /, *given: Value, **fields: Value) -> Value:
        made = self.use(dict, *given)
        for key, value in fields.items():
            self.use(operator.setitem, made, key, value)
        return made

    def _mapped(self, function: Value, items: Value) -> Variable:
        return self.call(models.mapped, [function, items], {})  # type: ignore[no-any-return]

    def _sorted(self, items: Value, /, *, key: Value = None, reverse: Value = False) -> Value:
        if key is None:
            return self.use(sorted, items, reverse=reverse)
        items = self.use(list, items)
        keys = self._mapped(key, items)
        how = {"gives": Gives.CONTENTS, "passing": Passing.owner}
        return self.helper(models.sorted_by, items, keys, reverse, **how)

    def _loop(self, function: Value, /, *arguments: Value, **keywords: Value) -> Value:
        """`zip`, `enumerate` or `reversed`. It is unrolled if all of its lengths are known."""
        count = len(arguments) if function is zip else 1
        if all(map(is_immutable, (*arguments[count:], *keywords.values()))):
            columns = [*map(self.fixed_items, arguments[:count])]
            if None not in columns and not (
                function is reversed and type(arguments[0]) is Iteration
            ):
                make = functools.partial(function, *columns, *arguments[count:], **keywords)
                return Iteration(iter(self.attempt(lambda: tuple(make()))))
        given = (self.listed(a) if type(a) in (Iteration, Fixed) else a for a in arguments)
        return self.use(function, *given, **keywords)

    def call_with_all(self, function: Value, arguments: Value, keywords: Kwargs) -> Value:
        if (items := self.fixed_items(arguments)) is not None:
            return self.call(function, [*items], keywords)
        if function is not builtins.zip or not set(keywords) <= {"strict"}:
            raise Unproved("passes * arguments whose number depends on the sample")
        zipped = (
            functools.partial(models.zipped, **keywords)
            if all(map(is_immutable, keywords.values()))
            else None
        )
        if zipped is None:
            raise Unproved("calls zip with arguments that are not known")
        rows = self._mapped(tuple, self.listed(arguments))
        return Lazy(self.helper(zipped, rows, gives=Gives.ITEMS, passing=Passing.containers))


_LOOPS = zip, enumerate, reversed


def _fits(rule: Value, arguments: Args, keywords: Kwargs) -> bool:

    try:
        inspect.signature(rule).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True
