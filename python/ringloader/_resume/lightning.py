"""What Lightning expects of a loader whose state it saves and loads without being asked to."""

import inspect
from types import FrameType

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
