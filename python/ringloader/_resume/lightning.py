"""Lightning's reading of a checkpoint from an epoch's last batch."""

import inspect

_MOST_FRAMES = 8


def goes_on_to_the_next_epoch() -> bool:
    """Whether Lightning is loading a state, and will take the next `iter()` for a new epoch.

    What is left of the saved epoch is nothing, so a whole epoch of training would be lost.
    """
    frame = inspect.currentframe()
    for _ in range(_MOST_FRAMES):
        if frame is None:
            break
        if frame.f_code.co_name == "_load_combined_loader_states":
            try:
                progress = frame.f_locals["self"].epoch_loop.batch_progress
                return bool(
                    progress.is_last_batch and progress.total.completed < progress.total.processed
                )
            except (KeyError, AttributeError):
                break
        frame = frame.f_back
    return False
