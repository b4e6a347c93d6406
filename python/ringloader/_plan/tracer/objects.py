"""Reads variables and attributes of the user's objects, where doing so runs no code."""

from types import FunctionType, MemberDescriptorType, ModuleType
from typing import cast

import torch

from ringloader._compat.fallbacks import NotNative, Unproved, tolerating
from ringloader._compat.torch_settings import CHILDREN
from ringloader._plan.guards import MISSING, Guards, name_of
from ringloader._plan.patch_detection import is_library_module, require_attributes
from .symbols import Bound, Super, Value, is_class

# A variable of one of these names that holds anything else is taken as a warning sign.
_MODULES = {"torch": "torch", "np": "numpy", "numpy": "numpy", "os": "os", "Image": "PIL.Image"}
_PICKLING = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")


class Objects:
    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.needs_fork: str | None = None
        """Why a worker that is spawned might see other values than this process does."""
        self._labels: dict[int, tuple[Value, str]] = {}

    def labelled(self, value: object, label: str) -> Value:
        self._labels.setdefault(id(value), (value, label))
        return value

    def label_of(self, value: object, default: str = "") -> str:
        return self._labels.get(id(value), (value, default or f"a {name_of(value)}"))[1]

    def global_variable(self, function: FunctionType, name: str) -> Value:
        value = self.guards.entry(function.__globals__, name)
        if value is MISSING:
            value = self.guards.entry(self.guards.attribute(function, "__builtins__"), name)
        return self._shared(self._variable(name, value), name, function.__globals__.get("__name__"))

    def free_variable(self, function: FunctionType, name: str) -> object:
        cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
        with tolerating(ValueError):
            return self._variable(name, self.guards.attribute(cell, "cell_contents"))
        raise Unproved(f"reads {name} before it is set") from None

    def _variable(self, name: str, value: object) -> object:
        if value is MISSING:
            raise Unproved(f"reads {name}, which is not defined")
        if name in _MODULES and (type(value) is not ModuleType or value.__name__ != _MODULES[name]):
            raise Unproved(f"reads {name}, which is not the module {_MODULES[name]}")
        return self.labelled(value, name)

    def _shared(self, value: Value, label: str, module: Value) -> Value:
        """Of a module or a class, which a spawned worker would import anew."""
        if not (callable(value) or type(value) is ModuleType or is_library_module(str(module))):
            self.needs_fork = f"{label} may have another value in a worker that is not forked"
        return self.labelled(value, label)

    def of_module(self, module: ModuleType, name: str) -> Value:
        label = f"{module.__name__}.{name}"
        if (value := self.guards.entry(vars(module), name)) is MISSING:
            raise Unproved(f"uses {label}")
        return self._shared(value, label, module.__name__)

    def of_class(self, owner: type | Super, name: str) -> Value:
        if isinstance(owner, Super):
            cls, first = self.guards.type_of(owner.instance), (owner.instance,)
            return self._member(cls, name, first, owner.after)
        if self.guards.inherited(type(owner), name)[0] is not None:
            raise Unproved(f"reads {owner.__name__}.{name}")
        return self._member(owner, name, ())

    def of_instance(self, instance: object, name: str) -> Value:
        guards, label = self.guards, f"{name_of(instance)}.{name}"
        cls = guards.type_of(instance)
        for method in _PICKLING:
            holder = guards.inherited(cls, method)[0]
            if holder is not None and not is_library_module(holder.__module__):
                self.needs_fork = f"{cls.__name__} has a {method}, for workers that are not forked"
        value, (_, inherited) = guards.own(instance, name), guards.inherited(cls, name)
        if type(inherited) is MemberDescriptorType:
            value = guards.attribute(instance, name)
        elif hasattr(type(inherited), "__set__") or hasattr(type(inherited), "__delete__"):
            raise Unproved(f"reads {label}, which is a {name_of(inherited)}")
        elif value is not MISSING and type(inherited) is FunctionType:
            raise NotNative(f"this {cls.__name__} has its own {name}")
        is_module = guards.inherited(cls, "__getattr__")[0] is torch.nn.Module
        if value is inherited is MISSING and is_module:
            require_attributes(guards, torch.nn.Module, "__getattr__")
            value = guards.entry(guards.field(instance, CHILDREN), name)
        if value is MISSING:
            return self._member(cls, name, (instance,))
        return self.labelled(value, label)

    def special_method(self, instance: object, name: str) -> Bound:
        cls = self.guards.type_of(instance)
        if type(self.guards.inherited(cls, name)[1]) is not FunctionType:
            raise NotNative(f"{cls.__name__} has no {name} that is a plain Python function")
        return cast(Bound, self._member(cls, name, (instance,)))

    def _member(
        self, cls: type, name: str, first: tuple[object, ...], after: object = None
    ) -> Value:
        holder, value = self.guards.inherited(cls, name, after)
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
