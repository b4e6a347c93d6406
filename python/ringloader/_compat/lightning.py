"""Lightning saves and loads a loader's state without being asked to, and seeds its workers."""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from .fallbacks import logger, tolerating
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
_MOST_FRAMES = 26
_PACKAGES = "lightning.pytorch", "pytorch_lightning"


def _callers_named(name: str) -> Iterator[FrameType]:
    """The nearest first."""
    frame = inspect.currentframe()
    for _ in range(_MOST_FRAMES):
        if frame is None:
            return
        if frame.f_code.co_name == name:
            yield frame
        frame = frame.f_back


def _caller_named(name: str) -> FrameType | None:
    return next(_callers_named(name), None)


def _is_imported() -> bool:
    return not sys.modules.keys().isdisjoint(_PACKAGES)


def is_loading() -> bool:
    """If so, a state that does not fit must not stop a run that would go on with stock."""
    return _caller_named("_load_combined_loader_states") is not None


def is_saving() -> bool:
    return _caller_named("_state_dicts") is not None


def _self_in(name: str) -> Any:
    """That of the nearest calling method with this name, or None."""
    frame = _caller_named(name) if _is_imported() else None
    return None if frame is None else frame.f_locals.get("self")


def ranks_that_save() -> int:
    """Under ModelCheckpoint all of the trainer's, unless one alone may have met an exception."""
    frame = _caller_named("_save_checkpoint") if is_saving() and not sys.exc_info()[0] else None
    return getattr(frame and frame.f_locals.get("trainer"), "world_size", 1)


def will_read_ahead() -> bool:
    """Whether Lightning is calling `iter()`, and has no length, so that it takes a batch early."""
    for frame in _callers_named("__iter__") if _is_imported() else ():
        if type(fetcher := frame.f_locals.get("self")).__name__ == "_PrefetchDataFetcher":
            with tolerating(TypeError, AttributeError):
                return math.inf in fetcher.combined_loader.limits  # type: ignore[union-attr]
            return True
    return False


def holds_an_unused_batch() -> bool:
    """While Lightning saves."""
    fetcher = getattr(_self_in("on_save_checkpoint"), "_data_fetcher", None)
    return is_saving() and bool(getattr(fetcher, "batches", None))


def _is_at_the_last_batch(loop: Any) -> bool:
    progress = loop.epoch_loop.batch_progress
    return bool(progress.is_last_batch and progress.total.completed < progress.total.processed)


def starting_epoch() -> int:
    """That of a run which Lightning is setting up. It tells samplers only after their `iter()`."""
    with tolerating(AttributeError):
        loop = _self_in("setup_data")
        epochs = loop.epoch_progress
        is_left = epochs.total.started > epochs.total.processed and _is_at_the_last_batch(loop)
        return int(epochs.current.processed + is_left)
    return 0


def count_as_done(batches: int) -> None:
    """Lightning ends an epoch by its count of batches, which is of the layout that was saved."""
    with tolerating(AttributeError):
        loop = _self_in("_load_combined_loader_states")
        current = loop.epoch_loop.batch_progress.current
        shift = batches - current.ready if len(loop._combined_loader.flattened) == 1 else 0
        for name in ("ready", "started", "processed", "completed"):
            setattr(current, name, getattr(current, name) + shift)


def goes_on_to_the_next_epoch() -> bool:
    """Whether Lightning is loading a state, and will take the next `iter()` for a new epoch.

    What is left of the saved epoch is nothing, so a whole epoch of training would be lost.
    """
    with tolerating(AttributeError):
        return _is_at_the_last_batch(_self_in("_load_combined_loader_states"))
    return False


def report_lost_place(cause: object) -> None:
    """It is no warning, which could be set to stop the run."""
    logger.warning("The loader's place is lost, and it begins its epoch again: %s", cause)


def follow_lightning(is_ours: Callable[[object], bool]) -> None:
    """Mends two ways in which it loads states, for checkpoints in which each state `is_ours`."""
    for package in _PACKAGES:
        loop: Any = getattr(sys.modules.get(f"{package}.loops.fit_loop"), "_FitLoop", None)
        if (set_up := getattr(loop, "setup_data", None)) and not hasattr(set_up, "is_ours"):
            loop.setup_data = _loading_late(set_up, is_ours)
        module = sys.modules.get(f"{package}.utilities.combined_loader")
        combined: Any = getattr(module, "CombinedLoader", None)
        if (load := getattr(combined, "_load_state_dicts", None)) and not hasattr(load, "is_ours"):
            combined._load_state_dicts = _whatever_the_count(load, is_ours)


def _loading_late(original: Callable[..., None], is_ours: Callable[[object], bool]) -> object:
    """`estimated_stepping_batches` sets the loaders up before the checkpoint's states are there."""

    @functools.wraps(original)
    def setup_data(self: Any) -> None:
        fetcher: Any = getattr(self, "_data_fetcher", None)
        original(self)
        states = getattr(self, "_combined_loader_states_to_load", None)
        if states and all(map(is_ours, states)) and hasattr(self, "_load_combined_loader_states"):
            self._load_combined_loader_states()
            # It loads none between epochs. Shards then still have to learn the epoch.
            if not self._combined_loader_states_to_load or any("shards" in s for s in states):
                self._combined_loader_states_to_load = []
                if fetcher is self._data_fetcher:
                    iter(fetcher)

    setup_data.is_ours = True  # type: ignore[attr-defined]
    return setup_data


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
