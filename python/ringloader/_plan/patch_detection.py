"""Proves that library code has not been patched, before or after ringloader was imported."""

import builtins
import dis
import functools
import random
import sys
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

import numpy as np
import torch
from torch.utils.data import get_worker_info

from ringloader._compat.fallbacks import NotNative
from ringloader._compat.loader import MapFetcher, collate
from ringloader._compat.torch_settings import COMPILED_CALL, HOOKS, kernels_of
from .guards import MISSING, Guards, name_of

_LIBRARIES = {"torch", "torchvision", "PIL", "numpy"}
# Functions of these modules are followed into whatever they call.
_FOLLOWED = ("torch.utils.data", "torchvision.transforms", "torchvision.datasets")
_COLLATION_RULES = {
    torch.Tensor: "collate_tensor_fn",
    np.ndarray: "collate_numpy_array_fn",
    (np.bool_, np.number, np.object_): "collate_numpy_scalar_fn",
    float: "collate_float_fn",
    int: "collate_int_fn",
    str: "collate_str_fn",
    bytes: "collate_str_fn",
}
STAND_INS: dict[Any, Any] = {}
"""The hybrid path's functions, each with the library's own that it behaves as."""


@functools.cache
def _global_paths(code: CodeType) -> frozenset[tuple[str, ...]]:
    """The dotted names, such as ("F", "resize"), that the code reads from its globals."""
    paths: set[tuple[str, ...]] = set()
    path: tuple[str, ...] = ()
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            path = (instruction.argval,)
        elif path and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path = (*path, instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            path = ()
        paths.add(path)
    nested = (_global_paths(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return frozenset(paths - {()}).union(*nested)


def _is_library_code(value: object) -> bool:
    if isinstance(value, MethodType) and type(value.__self__) is random.Random:
        return value.__self__ is random.getstate.__self__ and _is_library_code(value.__func__)  # type: ignore[attr-defined]
    if isinstance(value, FunctionType):  # Not __module__, which functools.wraps copies.
        module = value.__globals__.get("__name__", "")
    elif isinstance(value, type):
        module = value.__module__
    elif isinstance(value, BuiltinFunctionType):
        return True
    else:
        package = type(value).__module__.partition(".")[0]
        return package in {*_LIBRARIES, "builtins", "typing"} and type(value) is not MethodType
    return is_library_module(module)


def is_library_module(name: str) -> bool:
    package = name.partition(".")[0]
    return package in _LIBRARIES or (package in sys.stdlib_module_names and package != "unittest")


def _is_renamed(value: object, name: str) -> bool:
    """As after `F.hflip = F.vflip`. The libraries' aliases are private, or differ by a prefix."""
    own = value.__name__ if isinstance(value, FunctionType | BuiltinFunctionType) else name
    is_alias = name in (own, f"torch_{own}") or own == f"linalg_{name}"
    return not is_alias and not name.startswith(("_", "<"))


def require_function(guards: Guards, value: object, label: str) -> None:
    """`value` is the libraries' own code, and so is everything that it goes on to call."""
    if type(value) is FunctionType:
        value = STAND_INS.get(value, value)
    if not _is_library_code(value) or _is_renamed(value, label.rpartition(".")[2]):
        raise NotNative(f"{label} has been replaced by {name_of(value)}")
    if not isinstance(value, FunctionType) or value in guards.proved:
        return
    guards.proved.add(value)
    # get_worker_info reads state, which only tells collation where to put its result.
    if not value.__globals__["__name__"].startswith(_FOLLOWED) or value is get_worker_info:
        return
    for path in _global_paths(value.__code__):
        _require_global(guards, value.__globals__, path)
    for kernel in _kernels_of(guards, value):
        require_function(guards, kernel, f"{label}.<kernel>")
    if hasattr(value, "__wrapped__"):
        require_function(guards, value.__wrapped__, label)


def _require_global(guards: Guards, namespace: dict[str, Any], path: tuple[str, ...]) -> None:
    if guards.entry(namespace, path[0]) is MISSING:
        namespace = vars(builtins)
    for name in path[:-1]:
        if not isinstance(module := guards.entry(namespace, name), ModuleType):
            return
        namespace = vars(module)
    if callable(value := guards.entry(namespace, path[-1])):
        require_function(guards, value, f"{namespace['__name__']}.{path[-1]}")


def defined_in_place(cls: type, name: str, function: FunctionType) -> bool:
    """Whether `cls.name` was written in the body of the class that now holds it."""
    holder = next(base for base in cls.__mro__ if name in vars(base))
    inside = function.__qualname__.rpartition(".")[0] == holder.__qualname__
    return inside and function.__globals__.get("__name__") == holder.__module__


def _kernels_of(guards: Guards, function: FunctionType) -> list[Any]:
    kernels = kernels_of(function)
    return [guards.entry(kernels, cls) for cls in kernels if cls.__name__ in ("Image", "Tensor")]


def require_attributes(guards: Guards, owner: type | ModuleType, *names: str) -> None:
    """Those of the named functions that `owner` has are the library's own."""
    for name in names:
        if (value := guards.attribute(owner, name)) is not MISSING:
            label = f"{owner.__name__}.{name}"
            if type(value) is FunctionType and value in STAND_INS:
                require_function(guards, STAND_INS[value], label)
                continue
            require_function(guards, value, label)
            is_method = isinstance(owner, type) and isinstance(value, FunctionType)
            if is_method and not defined_in_place(cast(type, owner), name, value):
                raise NotNative(f"{label} has been replaced by {value.__qualname__}")


def require_tensor_method(guards: Guards, name: str) -> None:
    if (method := guards.attribute(torch.Tensor, name)) is not MISSING:
        require_function(guards, method, f"Tensor.{name}")


def require_methods(guards: Guards, instance: object, *names: str) -> None:
    require_attributes(guards, guards.type_of(instance), *names)
    for name in names:
        if guards.own(instance, name) is not MISSING:
            raise NotNative(f"this {name_of(instance)} has its own {name}")


def require_no_hooks(guards: Guards, module: torch.nn.Module) -> None:
    """Calling the module only calls its `forward`."""
    shared = vars(torch.nn.modules.module)
    for name, for_all in HOOKS.items():
        if guards.contents(guards.field(module, name)) or guards.contents(shared[for_all]):
            raise NotNative(f"a forward hook is registered for {name_of(module)}")
    if guards.own(module, COMPILED_CALL) not in (None, MISSING):
        raise NotNative(f"{name_of(module)} is compiled")


def require_default_collate(guards: Guards, collate_fn: object) -> None:
    is_torchs = getattr(collate_fn, "__globals__", None) is vars(collate)
    if not is_torchs or name_of(collate_fn) != "default_collate":
        raise NotNative(f"the collate_fn {name_of(collate_fn)} is Python code")
    require_function(guards, collate_fn, "default_collate")
    require_attributes(guards, MapFetcher, "fetch")
    for function in guards.contents(collate.default_collate_fn_map.values()):
        if getattr(function, "__globals__", None) is not vars(collate):
            raise NotNative(f"default_collate_fn_map has been extended by {name_of(function)}")
        require_function(guards, function, function.__name__)
    rules = {kind: rule.__name__ for kind, rule in collate.default_collate_fn_map.items()}
    guards.contents(collate.default_collate_fn_map.keys())
    if rules != _COLLATION_RULES:
        raise NotNative("default_collate_fn_map has been changed")
