"""Proves that a `worker_init_fn` only seeds, and tells with what it seeds torch."""

import functools
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from .._facts import Facts, NotNative, Unproved, never_fails
from .._interruptions import pass_on_interruption
from .._program.nodes import Container, Node, Position
from .._program.sources import Data
from .reader import Reader
from .symbols import is_immutable, library_name

_LIGHTNING = {
    f"{package}.utilities.seed.pl_worker_init_function"
    for package in ("lightning.fabric", "lightning_fabric")
}
# All that its versions mention.
_LIGHTNING_NAMES = {
    *("rank_zero_only", "rank", "log", "debug", "_generate_seed_sequence", "_NUMPY_AVAILABLE"),
    *("torch", "initial_seed", "manual_seed", "random", "seed", "numpy", "np", "SeedSequence"),
    *("generate_state", "spawn", "uint64", "astype", "object", "sum"),
}
_COMPILER = ("torch._compile.", "torch._dynamo.")
_DEVICE_SEEDS = ("torch.cuda.random.manual_seed", "torch.cuda.random.manual_seed_all")


@dataclass(frozen=True)
class Seeder:
    facts: Facts
    seeds: Callable[[int, int], list[int]]
    """Torch's seed in each worker, from the base seed and their number. Raises as they would."""
    may_raise: bool
    needs_fork: str | None = None


@never_fails
def read_init_function(function: Any) -> Seeder:
    """Raises NotNative if it may do more than to seed."""
    inner = function.func if type(function) is functools.partial else None
    if library_name(inner) in _LIGHTNING:
        return _lightnings(function)
    reader = _SeedReader()
    reader.call(function, [reader.worker.id], {})
    program = reader.program
    program.finish(reader.as_node((reader.torch_seed,)))
    if not isinstance(program.result, Container) or reader.sources.live().held:
        raise NotNative("it reads data")

    def seeds(base_seed: int, count: int) -> list[int]:
        workers = [(number, base_seed + number, count) for number in range(count)]
        return [values[program.result][0] for values in program.trace(workers, Data())]

    return Seeder(reader.facts, seeds, True, reader.needs_fork)


def _torch_seed(seed: Any) -> int:
    if not -(2**63) <= (seed := int(seed)) < 2**64:
        raise ValueError("torch's seed is out of range")
    return int(seed) % 2**64


def _numpy_seed(seed: Any) -> None:
    if not 0 <= operator.index(seed) < 2**32:
        raise ValueError("NumPy's seed is out of range")


def _python_seed(seed: Any) -> None:
    if type(seed) not in (int, float, str):
        raise TypeError("Python's seed is of the wrong type")


class _SeedReader(Reader):
    """Its index is a worker's id and seed, and the number of workers."""

    def __init__(self) -> None:
        position = Position((0, 2**62, 1))
        super().__init__(Facts(), position)
        fields = (self.apply(operator.itemgetter(at), position) for at in range(3))
        self.worker = SimpleNamespace(
            **dict(zip(("id", "seed", "num_workers"), fields, strict=True))
        )
        self.torch_seed: Node = self.worker.seed

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        name = library_name(function)
        if name.startswith(_COMPILER):  # Once imported, it wraps torch.manual_seed.
            name = library_name(vars(function).get("__wrapped__"))
        is_seeder = name == "torch.random.manual_seed" or _seeds_numpy(function)
        if is_seeder and not arguments and list(keywords) == ["seed"]:
            arguments, keywords = [keywords["seed"]], {}
        if not arguments and not keywords:
            if name == "torch.random.initial_seed":
                return self.torch_seed
            if name == "torch.utils.data._utils.worker.get_worker_info":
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

    def _check(self, validate: Callable[[Any], Any], seed: Any) -> None:
        if not isinstance(seed, Node) and not is_immutable(seed):
            raise Unproved("seeds with something other than a number")
        self.apply(validate, seed)


def _seeds_numpy(function: Any) -> bool:
    """It is compiled, so a patch has another type."""
    is_compiled = type(function).__name__ in (
        "cython_function_or_method",
        "builtin_function_or_method",
    )
    return is_compiled and function is np.random.mtrand.seed


def _seeds_python(function: Any) -> bool:
    return type(function) is MethodType and library_name(function.__func__) == "random.seed"


def _lightnings(partial: Any) -> Seeder:
    """Runs Lightning's own code, among stand-ins for the generators."""
    facts, function = Facts(), partial.func
    code = facts.attribute(function, "__code__")
    rank = facts.entry(partial.keywords, "rank")
    mixer = facts.entry(function.__globals__, "_generate_seed_sequence")
    is_lightnings = getattr(mixer, "__globals__", function.__globals__) is function.__globals__
    if partial.args or type(rank) is not int or not 0 <= rank < sys.maxsize:
        raise NotNative("Lightning's seeding function has no rank")
    if not _LIGHTNING_NAMES.issuperset(code.co_names) or not is_lightnings:
        raise NotNative("this version of Lightning's seeding function is unknown")

    def ignore(*arguments: Any) -> None:
        pass

    def seed_of(worker_id: int, seed: int) -> int:
        seeds = [seed]
        numpy_random = SimpleNamespace(SeedSequence=np.random.SeedSequence, seed=ignore)
        surroundings = {
            "__builtins__": {"object": object},
            "torch": SimpleNamespace(initial_seed=lambda: seed, manual_seed=seeds.append),
            "random": SimpleNamespace(seed=ignore),
            "np": SimpleNamespace(random=numpy_random, uint64=np.uint64),
            "log": SimpleNamespace(debug=ignore),
            "_generate_seed_sequence": mixer,
            "_NUMPY_AVAILABLE": False,
        }
        FunctionType(code, surroundings)(worker_id, rank)
        return _torch_seed(seeds[-1])

    try:
        seed_of(0, 0)
    except Exception as error:
        pass_on_interruption(error)
        raise NotNative("this version of Lightning's seeding function is unknown") from None
    return Seeder(facts, lambda base, count: [seed_of(n, base + n) for n in range(count)], False)
