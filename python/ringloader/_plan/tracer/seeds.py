"""Proves that a `worker_init_fn` only seeds, and tells with what it seeds torch."""

import functools
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType, SimpleNamespace

import numpy as np

from ringloader._compat import lightning
from ringloader._compat.fallbacks import NotNative, Unproved, never_fails, tolerating
from ringloader._compat.names import COMPILER_MODULES, GET_WORKER_INFO
from ringloader._plan.guards import Guards
from ringloader._plan.program.nodes import Container, Node, Position
from ringloader._plan.program.sources import SourceData
from .symbols import Value, is_immutable, library_name
from .tracer import Tracer
from .tracing import Args, Kwargs

_DEVICE_SEEDS = ("torch.cuda.random.manual_seed", "torch.cuda.random.manual_seed_all")


@dataclass(frozen=True)
class Seeder:
    guards: Guards
    seeds: Callable[[int, int], list[int]]
    """Torch's seed in each worker, from the base seed and their number. Raises as they would."""
    may_raise: bool
    needs_fork: str | None = None


@never_fails
def read_init_function(function: Value) -> Seeder:
    """Raises NotNative if it may do more than to seed."""
    inner = function.func if type(function) is functools.partial else None
    if library_name(inner) in lightning.SEEDING_FUNCTIONS:
        return _lightnings(function)
    tracer = _SeedTracer()
    tracer.call(function, [tracer.worker.id], {})
    program = tracer.program
    program.finish(tracer.as_node((tracer.torch_seed,)))
    if not isinstance(program.result, Container) or tracer.sources.live().held:
        raise NotNative("it reads data")

    def seeds(base_seed: int, count: int) -> list[int]:
        workers = [(number, base_seed + number, count) for number in range(count)]
        return [values[program.result][0] for values in program.trace(workers, SourceData())]

    return Seeder(tracer.guards, seeds, True, tracer.needs_fork)


def _torch_seed(seed: Value) -> int:
    if not -(2**63) <= (seed := int(seed)) < 2**64:
        raise ValueError("torch's seed is out of range")
    return int(seed) % 2**64


def _numpy_seed(seed: Value) -> None:
    if not 0 <= operator.index(seed) < 2**32:
        raise ValueError("NumPy's seed is out of range")


def _python_seed(seed: object) -> None:
    if type(seed) not in (int, float, str):
        raise TypeError("Python's seed is of the wrong type")


class _SeedTracer(Tracer):
    """Its index is a worker's id and seed, and the number of workers."""

    def __init__(self) -> None:
        position = Position((0, 2**62, 1))
        super().__init__(Guards(), position)
        number, seed, count = (self.apply(operator.itemgetter(at), position) for at in range(3))
        self.worker = SimpleNamespace(id=number, seed=seed, num_workers=count)
        self.torch_seed: Node = self.worker.seed

    def call(self, function: Value, arguments: Args, keywords: Kwargs) -> Value:
        name = library_name(function)
        if name.startswith(COMPILER_MODULES):  # Once imported, it wraps torch.manual_seed.
            name = library_name(vars(function).get("__wrapped__"))
        is_seeder = name == "torch.random.manual_seed" or _seeds_numpy(function)
        if is_seeder and not arguments and list(keywords) == ["seed"]:
            arguments, keywords = [keywords["seed"]], {}
        if not arguments and not keywords:
            if name == "torch.random.initial_seed":
                return self.torch_seed
            if name == GET_WORKER_INFO:
                return self.worker
        if len(arguments) == 1 and not keywords:
            if name == "torch.random.manual_seed":
                self.torch_seed = self.apply(_torch_seed, self.as_node(arguments[0]))
                return self.labelled(object(), "torch's generator")
            if name in _DEVICE_SEEDS:
                return self._check(_torch_seed, arguments[0])
            if _seeds_numpy(function):
                return self._check(_numpy_seed, arguments[0])
            if _seeds_python(function):
                return self._check(_python_seed, arguments[0])
        if not arguments and not keywords and (_seeds_numpy(function) or _seeds_python(function)):
            return None  # Seeded by the system, and no native step draws from them.
        return super().call(function, arguments, keywords)

    def _check(self, validate: Callable[[Value], Value], seed: object) -> None:
        if not isinstance(seed, Node) and not is_immutable(seed):
            raise Unproved("seeds with something other than a number")
        self.apply(validate, seed)


def _seeds_numpy(function: object) -> bool:
    """It is compiled, so a patch has another type."""
    kinds = "cython_function_or_method", "builtin_function_or_method"
    return type(function).__name__ in kinds and function is np.random.mtrand.seed


def _seeds_python(function: object) -> bool:
    return type(function) is MethodType and library_name(function.__func__) == "random.seed"


def _lightnings(partial: "functools.partial[None]") -> Seeder:
    guards, namespace = Guards(), partial.func.__globals__
    code, rank = guards.attribute(partial.func, "__code__"), guards.entry(partial.keywords, "rank")
    mixer = guards.entry(namespace, lightning.SEED_MIXER)
    if partial.args or type(rank) is not int or not 0 <= rank < sys.maxsize:
        raise NotNative("Lightning's seeding function has no rank")

    def seeds(base_seed: int, count: int) -> list[int]:
        found = (lightning.seed_of(code, mixer, rank, n, base_seed + n) for n in range(count))
        return list(map(_torch_seed, found))

    with tolerating(Exception):
        if getattr(mixer, "__globals__", namespace) is namespace and seeds(0, 1):
            return Seeder(guards, seeds, False)
    raise NotNative("this version of Lightning's seeding function is unknown")
