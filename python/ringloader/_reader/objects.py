"""Reads variables and attributes of the user's objects, where doing so runs no code."""

from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import torch

from .._facts import MISSING, Facts, NotNative, Unproved, name_of
from .._interruptions import pass_on_interruption
from .._original import is_library_module, require_attributes
from .symbols import Bound, Super, is_class

# A variable of one of these names that holds anything else is taken as a warning sign.
_MODULES = {"torch": "torch", "np": "numpy", "numpy": "numpy", "os": "os", "Image": "PIL.Image"}
_PICKLING = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")


class Objects:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.needs_fork: str | None = None
        """Why a worker that is spawned might see other values than this process does."""
        self._labels: dict[int, tuple[Any, str]] = {}

    def labelled(self, value: Any, label: str) -> Any:
        self._labels.setdefault(id(value), (value, label))
        return value

    def label_of(self, value: Any, default: str = "") -> str:
        return self._labels.get(id(value), (value, default or f"a {name_of(value)}"))[1]

    def global_variable(self, function: FunctionType, name: str) -> Any:
        value = self.facts.entry(function.__globals__, name)
        if value is MISSING:
            value = self.facts.entry(self.facts.attribute(function, "__builtins__"), name)
        return self._shared(self._variable(name, value), name, function.__globals__.get("__name__"))

    def free_variable(self, function: FunctionType, name: str) -> Any:
        cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
        try:
            return self._variable(name, self.facts.attribute(cell, "cell_contents"))
        except ValueError as error:
            pass_on_interruption(error)
            raise Unproved(f"reads {name} before it is set") from None

    def _variable(self, name: str, value: Any) -> Any:
        if value is MISSING:
            raise Unproved(f"reads {name}, which is not defined")
        if name in _MODULES and (type(value) is not ModuleType or value.__name__ != _MODULES[name]):
            raise Unproved(f"reads {name}, which is not the module {_MODULES[name]}")
        return self.labelled(value, name)

    def _shared(self, value: Any, label: str, module: Any) -> Any:
        """Of a module or a class, which a spawned worker would import anew."""
        if not (callable(value) or type(value) is ModuleType or is_library_module(str(module))):
            self.needs_fork = f"{label} may have another value in a worker that is not forked"
        return self.labelled(value, label)

    def of_module(self, module: ModuleType, name: str) -> Any:
        label = f"{module.__name__}.{name}"
        if (value := self.facts.entry(vars(module), name)) is MISSING:
            raise Unproved(f"uses {label}")
        return self._shared(value, label, module.__name__)

    def of_class(self, owner: type | Super, name: str) -> Any:
        if isinstance(owner, Super):
            cls, first = self.facts.type_of(owner.instance), (owner.instance,)
            return self._member(cls, name, first, owner.after)
        if self.facts.inherited(type(owner), name)[0] is not None:
            raise Unproved(f"reads {owner.__name__}.{name}")
        return self._member(owner, name, ())

    def of_instance(self, instance: Any, name: str) -> Any:
        facts, label = self.facts, f"{name_of(instance)}.{name}"
        cls = facts.type_of(instance)
        for method in _PICKLING:
            holder = facts.inherited(cls, method)[0]
            if holder is not None and not is_library_module(holder.__module__):
                self.needs_fork = f"{cls.__name__} has a {method}, for workers that are not forked"
        value, (_, inherited) = facts.own(instance, name), facts.inherited(cls, name)
        if type(inherited) is MemberDescriptorType:
            value = facts.attribute(instance, name)
        elif hasattr(type(inherited), "__set__") or hasattr(type(inherited), "__delete__"):
            raise Unproved(f"reads {label}, which is a {name_of(inherited)}")
        elif value is not MISSING and type(inherited) is FunctionType:
            raise NotNative(f"this {cls.__name__} has its own {name}")
        if (
            value is inherited is MISSING
            and facts.inherited(cls, "__getattr__")[0] is torch.nn.Module
        ):
            require_attributes(facts, torch.nn.Module, "__getattr__")
            value = facts.entry(facts.field(instance, "_modules"), name)
        if value is MISSING:
            return self._member(cls, name, (instance,))
        return self.labelled(value, label)

    def special_method(self, instance: Any, name: str) -> Bound:
        cls = self.facts.type_of(instance)
        if type(self.facts.inherited(cls, name)[1]) is not FunctionType:
            raise NotNative(f"{cls.__name__} has no {name} that is a plain Python function")
        method: Bound = self._member(cls, name, (instance,))
        return method

    def _member(self, cls: type, name: str, first: tuple[Any, ...], after: Any = None) -> Any:
        holder, value = self.facts.inherited(cls, name, after)
        if holder is None:
            raise Unproved(f"reads {cls.__name__}.{name}, which is not a plain attribute")
        label = f"{holder.__name__}.{name}"
        if type(value) is staticmethod:
            value, first = value.__func__, ()
        if type(value) is FunctionType:
            if "__wrapped__" in vars(value) or not _written_in(holder, name, value):
                raise NotNative(f"{label} is decorated, or was set after its class was made")
            return Bound(value, holder, first)
        if hasattr(type(value), "__get__") and not is_class(value):
            raise Unproved(f"reads {label}, which is a {name_of(value)}")
        return self._shared(value, label, holder.__module__)


def _written_in(cls: type, name: str, function: FunctionType) -> bool:
    own = function.__code__.co_name
    mangled = f"_{cls.__name__.lstrip('_')}{own}"
    return name in (own, mangled) and function.__qualname__ == f"{cls.__qualname__}.{own}"
