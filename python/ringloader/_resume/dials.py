"""Dials: generators, epoch counters and objects with a `state_dict`, read and set by name."""

import contextlib
import copy
import ctypes
import dis
import pickle
import random
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import data
from torch.utils.data.dataloader import _InfiniteConstantSampler

from .._original import is_library_module
from .._own_draws import own_torch_generator
from .._reach import reachable

Dials = dict[str, Any]
Values = dict[str, Any]

GLOBALS: Dials = {
    "torch": torch.default_generator,
    "python": random._inst,
    "numpy": np.random.mtrand._rand,
}
_GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)
_COUNTERS = ("epoch", "_epoch", "_passes")
_FIXED_ORDERS = (data.SequentialSampler, _InfiniteConstantSampler, range, list, tuple)
_RANDOM_ORDERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
_TORCHS_ORDERS = frozenset({*_FIXED_ORDERS, *_RANDOM_ORDERS, data.DistributedSampler})
_DEEPEST_SAMPLER = 4


class Counter(NamedTuple):
    owner: Any
    name: str


class Stateful(NamedTuple):
    owner: Any


def has_state(value: Any) -> bool:
    """The class decides, since a wrapper's `__getattr__` may give anything."""
    methods = (getattr(type(value), name, None) for name in ("state_dict", "load_state_dict"))
    return all(map(callable, methods)) and not isinstance(value, torch.nn.Module)


def _get(dial: Any) -> Any:
    if type(dial) is torch.Generator:
        return dial.get_state().numpy().tobytes()
    if type(dial) is Counter:
        return getattr(*dial)
    if type(dial) is Stateful:
        return copy.deepcopy(dial.owner.state_dict())
    if type(dial) is random.Random:
        return dial.getstate()
    return dial.bit_generator.state if type(dial) is np.random.Generator else dial.get_state(False)


def _set(dial: Any, value: Any) -> None:
    if type(dial) is torch.Generator:
        dial.set_state(torch.frombuffer(bytearray(value), dtype=torch.uint8))
    elif type(dial) is Counter:
        setattr(*dial, value)
    elif type(dial) is Stateful:
        dial.owner.load_state_dict(copy.deepcopy(value))
    elif type(dial) is random.Random:
        dial.setstate(value)
    elif type(dial) is np.random.Generator:
        dial.bit_generator.state = value
    else:
        dial.set_state(value)


def read(dials: Dials) -> Values:
    return {name: _get(dial) for name, dial in dials.items()}


def glance(dials: Dials) -> Values:
    """Cheaper than `read`, since torch's states stay tensors. `as_read` does the rest."""
    return {n: d.get_state() if type(d) is torch.Generator else _get(d) for n, d in dials.items()}


def as_read(values: Values) -> Values:
    return {n: v.numpy().tobytes() if type(v) is torch.Tensor else v for n, v in values.items()}


def write(dials: Dials, values: Values) -> None:
    for name in dials.keys() & values.keys():
        _set(dials[name], values[name])


def are_equal(first: Any, second: Any) -> bool:
    """For the values of generators and counters."""
    if type(first) is dict and type(second) is dict:
        return all(are_equal(value, second.get(key)) for key, value in first.items())
    return np.array_equal(first, second) if type(first) is np.ndarray else bool(first == second)


@contextlib.contextmanager
def put_back(dials: Dials) -> Iterator[None]:
    values = read(dials)
    try:
        yield
    finally:
        write(dials, values)


@contextlib.contextmanager
def borrowed(dials: Dials, for_torchs_code: bool) -> Iterator[None]:
    """As `put_back`. torch's samplers get a generator in place of the one that others may use."""
    if not for_torchs_code or "torch" not in dials:
        with put_back(dials):
            yield
        return
    try:
        with own_torch_generator() as dials["torch"]:
            dials["torch"].set_state(GLOBALS["torch"].get_state())
            yield
    finally:
        dials["torch"] = GLOBALS["torch"]


def load_at_end(owner: Any, state: Any) -> None:
    """Gives `owner` a state from between two passes, so that its next pass is a whole one.

    Some count to the end and skip that far once after a load, and others have gone back to 0.
    """
    owner.load_state_dict(copy.deepcopy(state))
    for _ in owner:
        owner.load_state_dict(copy.deepcopy(state))
        break


def _fingerprint(dial: Any, last: Any) -> Any:
    """Changes when the value does. To build the values of the twisters costs a small batch."""
    if type(dial) is random.Random:
        header, whole = object.__basicsize__, random.Random.__mro__[1].__basicsize__
        return ctypes.string_at(id(dial) + header, whole - header), dial.gauss_next  # type: ignore[attr-defined]
    if (
        type(dial) is np.random.RandomState
        and type(bits := dial._bit_generator) is np.random.MT19937
    ):
        spare = last and last["has_gauss"] and dial.get_state(False)["has_gauss"]
        return ctypes.string_at(bits.ctypes.state_address, 625 * 4), bool(spare)
    if type(dial) is Stateful:
        return pickle.dumps(dial.owner.state_dict())
    return _get(dial) if type(dial) is torch.Generator else pickle.dumps(_get(dial))


class Watch:
    """Tells which dials have moved."""

    def __init__(self, dials: Dials) -> None:
        self.dials = dials
        self._values = read({name: d for name, d in dials.items() if type(d) is not Stateful})
        self._prints = {name: self._print(name) for name in dials}

    def _print(self, name: str) -> Any:
        return _fingerprint(self.dials[name], self._values.get(name))

    def moved(self) -> Values:
        """Since the last call."""
        moved = {}
        for name, dial in self.dials.items():
            if self._print(name) != self._prints.get(name):
                moved[name] = self._values[name] = _get(dial)
                self._prints[name] = self._print(name)
        return moved


def _attributes(owner: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(owner, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def _is_own_generator(value: Any) -> bool:
    return type(value) in _GENERATORS and not any(value is known for known in GLOBALS.values())


def counters_of(owner: Any, prefix: str) -> Dials:
    attributes = _attributes(owner)
    names = (name for name in _COUNTERS if type(attributes.get(name)) is int)
    return {f"{prefix}.{name}": Counter(owner, name) for name in names}


def of_code(dataset: Any, collate_fn: Any) -> Dials:
    """The generators that a dataset and a collate function keep, and map-style datasets' states."""
    objects = list(reachable((dataset, collate_fn)))
    found = [value for value in objects if _is_own_generator(value)]
    dials = {
        f"{type(value).__name__} {at} of {len(found)}": value for at, value in enumerate(found, 1)
    }
    if isinstance(dataset, data.IterableDataset):
        return dials
    if has_state(dataset):
        return dials | {"dataset": Stateful(dataset)}
    inner = (value for value in objects if issubclass(type(value), data.Dataset))
    return dials | {
        f"dataset {at}": Stateful(d) for at, d in enumerate(filter(has_state, inner), 1)
    }


def uses_globals(*roots: Any) -> bool:
    """Whether the user's code assigns to a global variable, or draws from a generator in one."""
    for function in reachable(roots):
        if type(function) is not FunctionType or is_library_module(str(function.__module__)):
            continue
        code = function.__code__
        if any(_is_own_generator(function.__globals__.get(name)) for name in code.co_names):
            return True
        if any(step.opname == "STORE_GLOBAL" for step in dis.get_instructions(code)):
            return True
    return False


def innermost(sampler: Any) -> Any:
    return sampler.sampler if type(sampler) is data.BatchSampler else sampler


def is_torchs(sampler: Any) -> bool:
    """Whether its order depends only on its dials."""
    return type(innermost(sampler)) in _TORCHS_ORDERS


def samplers_in(sampler: Any, depth: int = _DEEPEST_SAMPLER) -> Iterator[tuple[str, Any]]:
    """It and the samplers that it wraps, each with the attributes that lead there."""
    yield "", sampler
    for name, value in _attributes(sampler).items() if depth else ():
        is_lightnings = type(value).__name__ == "_DatasetSamplerWrapper"
        if name.endswith("sampler") or isinstance(value, data.Sampler) or is_lightnings:
            yield from ((f".{name}{path}", inner) for path, inner in samplers_in(value, depth - 1))


def of_sampler(sampler: Any) -> Dials:
    """All that its order may depend on."""
    if (kind := type(inner := innermost(sampler))) in _FIXED_ORDERS:
        return {}
    if kind in _RANDOM_ORDERS:
        is_own = inner.generator is not None and _is_own_generator(inner.generator)
        return {"sampler": inner.generator} if is_own else {"torch": torch.default_generator}
    if kind is data.DistributedSampler:
        return {"sampler.epoch": Counter(inner, "epoch")}
    dials = dict(GLOBALS)
    for path, owner in samplers_in(sampler):
        dials |= counters_of(owner, f"sampler{path}")
        own = (item for item in _attributes(owner).items() if _is_own_generator(item[1]))
        dials |= {f"sampler{path}.{name}": value for name, value in own}
    return dials
