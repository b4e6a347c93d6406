"""Lightning saves and loads a loader's state without being asked to, and seeds its workers."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from .fallbacks import logger
from .features import expect

SAMPLER_WRAPPER = "_DatasetSamplerWrapper"
SEEDING_FUNCTIONS = {
    f"{package}.utilities.seed.pl_worker_init_function"
    for package in ("lightning.fabric", "lightning_fabric")
}
SEED_MIXER = "_generate_seed_sequence"
# All that the versions of the seeding function mention.
_SEEDING_NAMES = {
    *("rank_zero_only", "rank", "log", "debug", SEED_MIXER, "_NUMPY_AVAILABLE"),
    *("torch", "initial_seed", "manual_seed", "random", "seed", "numpy", "np", "SeedSequence"),
    *("generate_state", "spawn", "uint64", "astype", "object", "sum"),
}
_MOST_FRAMES = 10


def _caller_named(name: str) -> FrameType | None:
    frame = inspect.currentframe()
    for _ in range(_MOST_FRAMES):
        if frame is None or frame.f_code.co_name == name:
            return frame
        frame = frame.f_back
    return None


def is_loading() -> bool:
    """If so, a state that does not fit must not stop a run that would go on with stock."""
    return _caller_named("_load_combined_loader_states") is not None


def is_saving() -> bool:
    return _caller_named("_state_dicts") is not None


def goes_on_to_the_next_epoch() -> bool:
    """Whether Lightning is loading a state, and will take the next `iter()` for a new epoch.

    What is left of the saved epoch is nothing, so a whole epoch of training would be lost.
    """
    if (frame := _caller_named("_load_combined_loader_states")) is None:
        return False
    try:
        progress = frame.f_locals["self"].epoch_loop.batch_progress
        return bool(progress.is_last_batch and progress.total.completed < progress.total.processed)
    except (KeyError, AttributeError):
        return False


def report_lost_place(cause: object) -> None:
    """It is no warning, which could be set to stop the run."""
    logger.warning("The loader's place is lost, and it begins its epoch again: %s", cause)


def follow_lightning(is_ours: Callable[[object], bool]) -> None:
    """Lets a run go on with other loaders than were saved, if each saved state `is_ours`."""
    for package in ("lightning.pytorch", "pytorch_lightning"):
        module = sys.modules.get(f"{package}.utilities.combined_loader")
        combined: Any = getattr(module, "CombinedLoader", None)
        if (load := getattr(combined, "_load_state_dicts", None)) and not hasattr(load, "is_ours"):
            combined._load_state_dicts = _whatever_the_count(load, is_ours)


def _whatever_the_count(original: Callable[..., None], is_ours: Callable[[object], bool]) -> object:
    @functools.wraps(original)
    def load(self: Any, states: list[Any]) -> None:
        loaders = [loader for loader in self.flattened if hasattr(loader, "load_state_dict")]
        if states and all(map(is_ours, states)) and len(states) != len(loaders):
            report_lost_place(f"{len(states)} loaders were saved, and there are {len(loaders)}")
        else:
            original(self, states)

    load.is_ours = True  # type: ignore[attr-defined]
    return load


def seed_of(code: CodeType, mixer: object, rank: int, worker_id: int, seed: int) -> int:
    """torch's seed in a worker. It runs the seeding function among stand-ins for the generators."""
    expect(_SEEDING_NAMES.issuperset(code.co_names), "seeding function")
    seeds, ignored = [seed], list[object]()
    numpy_random = SimpleNamespace(SeedSequence=np.random.SeedSequence, seed=ignored.append)
    surroundings = {
        "__builtins__": {"object": object},
        "torch": SimpleNamespace(initial_seed=lambda: seed, manual_seed=seeds.append),
        "random": SimpleNamespace(seed=ignored.append),
        "np": SimpleNamespace(random=numpy_random, uint64=np.uint64),
        "log": SimpleNamespace(debug=ignored.append),
        SEED_MIXER: mixer,
        "_NUMPY_AVAILABLE": False,
    }
    FunctionType(code, surroundings)(worker_id, rank)
    return seeds[-1]
