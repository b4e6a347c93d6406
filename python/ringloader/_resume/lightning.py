"""What Lightning expects of a loader whose state it saves and loads without being asked to."""

import functools
import inspect
import sys
from types import FrameType
from typing import Any

from .._log import logger
from .plain import STATE_KEY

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


def follow_lightning() -> None:
    """Lets a run go on with other loaders than were saved, as it would with stock's."""
    for package in ("lightning.pytorch", "pytorch_lightning"):
        module = sys.modules.get(f"{package}.utilities.combined_loader")
        combined: Any = getattr(module, "CombinedLoader", None)
        if (load := getattr(combined, "_load_state_dicts", None)) and not hasattr(load, "is_ours"):
            combined._load_state_dicts = _whatever_the_count(load)


def _whatever_the_count(original: Any) -> Any:
    @functools.wraps(original)
    def load(self: Any, states: list[Any]) -> None:
        loaders = [loader for loader in self.flattened if hasattr(loader, "load_state_dict")]
        are_ours = all(isinstance(state, dict) and STATE_KEY in state for state in states)
        if states and are_ours and len(states) != len(loaders):
            report_lost_place(f"{len(states)} loaders were saved, and there are {len(loaders)}")
        else:
            original(self, states)

    load.is_ours = True  # type: ignore[attr-defined]
    return load
