"""State handles: generators, epoch counters and objects with a `state_dict`, each under a name."""

import contextlib
import copy
import dis
import pickle
import random
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import data

from ringloader._compat import lightning
from ringloader._compat.generators import state_of, twister_words
from ringloader._compat.loader import CollateFn, EndlessSampler, Index
from ringloader._plan.object_walk import reachable
from ringloader._plan.patch_detection import is_library_module
from ringloader._runtime.own_draws import own_torch_generator

Handles = dict[str, Any]
Values = dict[str, Any]
GLOBALS: Handles = {
    "torch": torch.default_generator,
    "python": random.getstate.__self__,  # type: ignore[attr-defined]
    "numpy": np.random.get_state.__self__,  # type: ignore[attr-defined]
}
_GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)
_COUNTERS = ("epoch", "_epoch", "_passes")
_FIXED_ORDERS = (data.SequentialSampler, EndlessSampler, range, list, tuple)
_RANDOM_ORDERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
_TORCHS_ORDERS = frozenset({*_FIXED_ORDERS, *_RANDOM_ORDERS, data.DistributedSampler})
_DEEPEST_SAMPLER = 4


class Counter(NamedTuple):
    owner: Any
    name: str


class Stateful(NamedTuple):
    owner: Any


def has_state(value: object) -> bool:
    """The class decides, since a wrapper's `__getattr__` may give anything."""
    methods = (getattr(type(value), name, None) for name in ("state_dict", "load_state_dict"))
    return all(map(callable, methods)) and not isinstance(value, torch.nn.Module)


def _get(handle: Any) -> object:
    if type(handle) is torch.Generator:
        return state_of(handle)
    if type(handle) is Counter:
        return getattr(*handle)
    if type(handle) is Stateful:
        return copy.deepcopy(handle.owner.state_dict())
    if type(handle) is random.Random:
        return handle.getstate()
    is_new = type(handle) is np.random.Generator
    return handle.bit_generator.state if is_new else handle.get_state(False)


def _set(handle: Any, value: Any) -> None:
    if type(handle) is torch.Generator:
        handle.set_state(torch.frombuffer(bytearray(value), dtype=torch.uint8))
    elif type(handle) is Counter:
        setattr(*handle, value)
    elif type(handle) is Stateful:
        handle.owner.load_state_dict(copy.deepcopy(value))
    elif type(handle) is random.Random:
        handle.setstate(value)
    elif type(handle) is np.random.Generator:
        handle.bit_generator.state = value
    else:
        handle.set_state(value)


def read(handles: Handles) -> Values:
    return {name: _get(handle) for name, handle in handles.items()}


def glance(handles: Handles) -> Values:
    """Cheaper than `read`, since torch's states stay tensors. `as_read` does the rest."""
    return {n: d.get_state() if type(d) is torch.Generator else _get(d) for n, d in handles.items()}


def as_read(values: Values) -> Values:
    return {n: v.numpy().tobytes() if type(v) is torch.Tensor else v for n, v in values.items()}


def write(handles: Handles, values: Values) -> None:
    for name in handles.keys() & values.keys():
        _set(handles[name], values[name])


def are_equal(first: Any, second: Any) -> bool:
    """For the values of generators and counters."""
    if type(first) is dict and type(second) is dict:
        return all(are_equal(value, second.get(key)) for key, value in first.items())
    return np.array_equal(first, second) if type(first) is np.ndarray else bool(first == second)


@contextlib.contextmanager
def put_back(handles: Handles) -> Iterator[None]:
    values = read(handles)
    try:
        yield
    finally:
        write(handles, values)


@contextlib.contextmanager
def borrowed(handles: Handles, for_torchs_code: bool) -> Iterator[None]:
    """As `put_back`. torch's samplers get a generator in place of the one that others may use."""
    if not for_torchs_code or "torch" not in handles:
        with put_back(handles):
            yield
        return
    try:
        with own_torch_generator() as handles["torch"]:
            handles["torch"].set_state(GLOBALS["torch"].get_state())
            yield
    finally:
        handles["torch"] = GLOBALS["torch"]


def load_at_end(owner: Any, state: Any) -> None:
    """Gives `owner` a state from between two passes, so that its next pass is a whole one.

    Some count to the end and skip that far once after a load, and others have gone back to 0.
    """
    owner.load_state_dict(copy.deepcopy(state))
    for _ in owner:
        owner.load_state_dict(copy.deepcopy(state))
        break


def _fingerprint(handle: Any, last: Any) -> object:
    """Changes when the value does."""
    if (kind := type(handle)) is torch.Generator:
        return state_of(handle)
    if kind is random.Random:  # A draw moves the position, which comes last, or renews all words.
        _, words, spare = handle.getstate()
        return words[-4:], spare
    if kind is np.random.RandomState and (words := twister_words(handle)):
        return words, bool(last and last["has_gauss"] and handle.get_state(False)["has_gauss"])
    return pickle.dumps(handle.owner.state_dict() if kind is Stateful else _get(handle))


class Watch:
    """Tells which handles have moved."""

    def __init__(self, handles: Handles) -> None:
        self.handles = handles
        self._values = read({name: d for name, d in handles.items() if type(d) is not Stateful})
        self._prints = {n: _fingerprint(it, self._values.get(n)) for n, it in handles.items()}

    def moved(self) -> Values:
        """Since the last call."""
        moved = {}
        for name, handle in self.handles.items():
            if (now := _fingerprint(handle, self._values.get(name))) != self._prints.get(name):
                moved[name] = self._values[name] = value = _get(handle)
                self._prints[name] = _fingerprint(handle, value) if type(value) is dict else now
        return moved


def _attributes(owner: object) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(owner, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def _is_own_generator(value: object) -> bool:
    return type(value) in _GENERATORS and not any(value is known for known in GLOBALS.values())


def counters_of(owner: object, prefix: str) -> Handles:
    attributes = _attributes(owner)
    names = (name for name in _COUNTERS if type(attributes.get(name)) is int)
    return {f"{prefix}.{name}": Counter(owner, name) for name in names}


def of_code(dataset: object, collate_fn: CollateFn) -> Handles:
    """The generators that a dataset and a collate function keep, and map-style datasets' states."""
    objects = list(reachable((dataset, collate_fn)))
    found = [value for value in objects if _is_own_generator(value)]
    handles = {f"{type(it).__name__} {at} of {len(found)}": it for at, it in enumerate(found, 1)}
    if isinstance(dataset, data.IterableDataset):
        return handles
    if has_state(dataset):
        return handles | {"dataset": Stateful(dataset)}
    inner = (value for value in objects if issubclass(type(value), data.Dataset))
    stateful = enumerate(filter(has_state, inner), 1)
    return handles | {f"dataset {at}": Stateful(each) for at, each in stateful}


def uses_globals(*roots: object) -> bool:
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


def innermost(sampler: Iterable[Index]) -> Any:
    return sampler.sampler if type(sampler) is data.BatchSampler else sampler


def is_torchs(sampler: Iterable[Index]) -> bool:
    """Whether its order depends only on its handles."""
    return type(innermost(sampler)) in _TORCHS_ORDERS


def samplers_in(sampler: object, depth: int = _DEEPEST_SAMPLER) -> Iterator[tuple[str, Any]]:
    """It and the samplers that it wraps, each with the attributes that lead there."""
    yield "", sampler
    for name, value in _attributes(sampler).items() if depth else ():
        is_lightnings = type(value).__name__ == lightning.SAMPLER_WRAPPER
        if name.endswith("sampler") or isinstance(value, data.Sampler) or is_lightnings:
            yield from ((f".{name}{path}", inner) for path, inner in samplers_in(value, depth - 1))


def of_sampler(sampler: Iterable[Index]) -> Handles:
    """All that its order may depend on."""
    if (kind := type(inner := innermost(sampler))) in _FIXED_ORDERS:
        return {}
    if kind in _RANDOM_ORDERS:
        is_own = inner.generator is not None and _is_own_generator(inner.generator)
        return {"sampler": inner.generator} if is_own else {"torch": torch.default_generator}
    if kind is data.DistributedSampler:
        return {"sampler.epoch": Counter(inner, "epoch")}
    handles = dict(GLOBALS)
    for path, owner in samplers_in(sampler):
        handles |= counters_of(owner, f"sampler{path}")
        own = (item for item in _attributes(owner).items() if _is_own_generator(item[1]))
        handles |= {f"sampler{path}.{name}": value for name, value in own}
    return handles
